//! Writes a timeline in the JSON Trace Event Format, which Perfetto opens.
//!
//! The host is a process with a thread for each pCPU, whose slices are the vCPUs that it ran. Each
//! domain is a process with a thread for each vCPU, whose slices are its states. Times are the
//! time-stamp counter's, in microseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::io::{self, Write};

use crate::trace::record::Runstate;
use crate::trace::{Cycles, DomId, Mhz, Pcpu, Summary, TraceError, Vcpu};

/// Perfetto takes thread 0 for Linux's idle task, and a thread that shares a process's number for
/// its main thread. So no id is 0, and no two are the same.
const HOST: u32 = 1;
const FIRST_PCPU: u32 = 100_000;
const FIRST_DOMAIN: u32 = 200_000;
const FIRST_VCPU: u32 = 300_000;

pub(in crate::trace) struct Export<'a> {
    out: &'a mut (dyn Write + Send),
    mhz: Mhz,
    pcpus: BTreeSet<Pcpu>,
    vcpus: BTreeMap<Vcpu, u32>,
    /// The first failure, kept for `check` so that the merge's loop has no error path.
    written: io::Result<()>,
}

impl<'a> Export<'a> {
    pub fn new(out: &'a mut (dyn Write + Send), mhz: Mhz) -> Self {
        let written = write!(
            out,
            r#"{{"displayTimeUnit":"ns","traceEvents":[{{"ph":"M","pid":{HOST},"name":"process_name","args":{{"name":"Xen"}}}}"#
        );
        Self {
            out,
            mhz,
            pcpus: BTreeSet::new(),
            vcpus: BTreeMap::new(),
            written,
        }
    }

    /// Blocked and idle time are left blank.
    #[inline(never)]
    pub(super) fn slice(
        &mut self,
        vcpu: Vcpu,
        state: Runstate,
        pcpu: Option<Pcpu>,
        since: Cycles,
        cycles: u64,
    ) {
        let name = match state {
            _ if vcpu.is_idle() || cycles == 0 => return,
            Runstate::Running => "running",
            Runstate::Runnable => "runnable",
            Runstate::Blocked | Runstate::Offline => return,
        };
        // Rounding the two ends, and not the length, keeps neighbours from overlapping.
        let start = self.nanoseconds(since.0);
        let length = self.nanoseconds(since.0 + cycles) - start;
        let (ts, dur) = (Microseconds(start), Microseconds(length));
        let next = FIRST_VCPU + self.vcpus.len() as u32;
        let (pid, tid) = (
            process(vcpu.domain()),
            *self.vcpus.entry(vcpu).or_insert(next),
        );
        self.event(format_args!(
            r#""ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"name":"{name}""#
        ));
        if let (Runstate::Running, Some(pcpu)) = (state, pcpu) {
            self.pcpus.insert(pcpu);
            let tid = FIRST_PCPU + u32::from(pcpu.0);
            self.event(format_args!(
                r#""ph":"X","pid":{HOST},"tid":{tid},"ts":{ts},"dur":{dur},"name":"{vcpu}""#
            ));
        }
    }

    pub(super) fn check(&mut self) -> Result<(), TraceError> {
        std::mem::replace(&mut self.written, Ok(())).map_err(TraceError::Export)
    }

    /// Names the tracks and adds the switch rate. `start` is the trace's first time stamp.
    pub fn finish(mut self, summary: &Summary, start: Cycles) -> Result<(), TraceError> {
        for pcpu in std::mem::take(&mut self.pcpus) {
            self.name_thread(
                HOST,
                FIRST_PCPU + u32::from(pcpu.0),
                format_args!("pCPU {pcpu}"),
            );
        }
        let vcpus = std::mem::take(&mut self.vcpus);
        for (vcpu, &tid) in &vcpus {
            self.name_thread(process(vcpu.domain()), tid, format_args!("{vcpu}"));
        }
        for domain in BTreeSet::from_iter(vcpus.keys().map(|vcpu| vcpu.domain())) {
            let pid = process(domain);
            self.event(format_args!(
                r#""ph":"M","pid":{pid},"name":"process_name","args":{{"name":"domain {domain}"}}"#
            ));
        }
        for bin in &summary.timeline {
            let ts = Microseconds(self.nanoseconds(start.0 + bin.start_cycles.0));
            // Perfetto joins the name and the key to label the track.
            let mut counter = |name: &str, key: &str, value: f64| {
                self.event(format_args!(r#""ph":"C","pid":{HOST},"ts":{ts},"name":"{name}","args":{{"{key}":{value:.0}}}"#));
            };
            counter("host switches", "a second", bin.switch_rate.unwrap_or(0.0));
            if summary.lost_records > 0 || summary.truncated {
                counter("records", "missing", f64::from(!bin.complete));
            }
        }
        self.check()?;
        let ended = self.out.write_all(b"]}\n").and_then(|()| self.out.flush());
        ended.map_err(TraceError::Export)
    }

    fn name_thread(&mut self, pid: u32, tid: u32, name: Arguments<'_>) {
        self.event(format_args!(
            r#""ph":"M","pid":{pid},"tid":{tid},"name":"thread_name","args":{{"name":"{name}"}}"#
        ));
    }

    fn event(&mut self, fields: Arguments<'_>) {
        if self.written.is_ok() {
            self.written = write!(self.out, ",\n{{{fields}}}");
        }
    }

    fn nanoseconds(&self, cycles: u64) -> u64 {
        (self.mhz.microseconds(cycles as f64) * 1e3) as u64
    }
}

fn process(domain: DomId) -> u32 {
    FIRST_DOMAIN + u32::from(domain.0)
}

/// Nanoseconds, shown as microseconds.
struct Microseconds(u64);

impl std::fmt::Display for Microseconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
