//! Counts for one measured run: the part of a trace between two time stamps.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use super::detail::{Merger, Steps};
use super::record::{Event, Runstate, decode};
use super::window::{Batch, Reader};
use super::{Cycles, DomId, Entries, Loads, Mhz, Pcpu, TraceError};

/// The names under which a run's record keeps what [`SpanSummary::named`] gives.
pub mod count {
    pub const HOST_SWITCHES: &str = "host_switches";
    pub const GUEST_SWITCHES: &str = "guest_switches";
    pub const NEIGHBOUR_SWITCHES: &str = "neighbour_switches";
    pub const DOM0_SWITCHES: &str = "dom0_switches";
    /// Host switches that load a vCPU's state, and those that do not.
    pub const FULL_SWITCHES: &str = "full_switches";
    pub const LAZY_SWITCHES: &str = "lazy_switches";
    pub const SCHEDULER_RUNS: &str = "scheduler_runs";
    /// The CPU time of our guests.
    pub const GUEST_SECONDS: &str = "guest_seconds";
    /// The CPU time of dom0.
    pub const DOM0_SECONDS: &str = "dom0_seconds";
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpanSummary {
    /// Switches into any vCPU, dom0's and the idle domain's included.
    pub host_switches: u64,
    pub guest_switches: u64,
    pub dom0_switches: u64,
    /// Switches into each domain but the guests.
    pub other_switches: BTreeMap<DomId, u64>,
    /// Of the host switches, where the trace can tell.
    pub loads: Option<Loads>,
    /// The time that they ran. Not to be trusted under `core_scheduling`.
    pub guest_time: Cycles,
    pub dom0_time: Cycles,
    /// Only a rough figure under `core_scheduling`.
    pub scheduler_runs: u64,
    /// Guest switches in each of the span's equal parts.
    pub timeline: Vec<u64>,
    /// Records lost in gaps that overlap the span.
    pub lost_records: u64,
    /// The trace ends inside a window.
    pub truncated: bool,
    /// The first and last time stamps of the whole trace.
    pub extent: Option<Range<Cycles>>,
    /// The bytes in the largest of the pCPUs' last windows. Loss at the very end of a trace leaves
    /// no mark, so a last window that fills its buffer is the only sign of it.
    pub fullest_last_window: usize,
    /// The guests' entries to Xen. Left empty under `core_scheduling`, where a pCPU's own records
    /// do not say what it is running.
    pub entries: Entries,
    /// Some pCPU was seen to schedule for its sibling.
    pub core_scheduling: bool,
}

#[derive(Default)]
struct PcpuState {
    runs_guest: bool,
    /// What it runs and since when, once a record has said.
    running: Option<(DomId, Cycles)>,
    last_window: usize,
}

/// Counts the records whose time is in `span`, in one pass and in bounded memory.
/// The trace's mask must include 0x21000.
pub fn count_span(
    input: impl Read,
    span: Range<Cycles>,
    guests: &[DomId],
    bins: usize,
) -> Result<SpanSummary, TraceError> {
    let mut counts = SpanSummary {
        timeline: vec![0; bins],
        ..SpanSummary::default()
    };
    let mut pcpus = BTreeMap::<Pcpu, PcpuState>::new();
    let (mut first, mut last) = (Cycles(u64::MAX), Cycles(0));
    let (mut reader, mut batch) = (Reader::new(input), Batch::default());
    let (mut merger, mut steps) = (Merger::new(None, span.clone()), Steps::default());
    while reader.read(&mut batch)? {
        steps.clear();
        for piece in batch.pieces() {
            let pcpu = pcpus.entry(piece.pcpu).or_default();
            pcpu.last_window = piece.window_bytes;
            decode(&piece, |tsc, event| {
                (first, last) = (first.min(tsc), last.max(tsc));
                let inside = span.contains(&tsc);
                steps.push(tsc, event, true);
                match event {
                    Event::Runstate {
                        vcpu,
                        new: Runstate::Running,
                        ..
                    } => {
                        pcpu.runs_guest = guests.contains(&vcpu.domain());
                        pcpu.running = Some((vcpu.domain(), tsc));
                        counts.core_scheduling |= vcpu.is_idle_of_another(piece.pcpu);
                        if inside {
                            counts.host_switches += 1;
                            counts.scheduler_runs += 1;
                            counts.dom0_switches += u64::from(vcpu.domain() == DomId::DOM0);
                            if pcpu.runs_guest {
                                counts.guest_switch(tsc, &span);
                            } else {
                                *counts.other_switches.entry(vcpu.domain()).or_default() += 1;
                            }
                        }
                    }
                    Event::Runstate {
                        vcpu,
                        old: Runstate::Running,
                        ..
                    } => {
                        let since = pcpu.running.take().map_or(span.start, |(_, since)| since);
                        counts.ran(vcpu.domain(), since..tsc, &span, guests);
                    }
                    Event::Continue(vcpu) => {
                        pcpu.running.get_or_insert((vcpu.domain(), span.start));
                        pcpu.runs_guest = guests.contains(&vcpu.domain());
                        counts.scheduler_runs += u64::from(inside);
                    }
                    Event::Entry(kind) if inside && pcpu.runs_guest => counts.entries.count(kind),
                    Event::Lost { records, since } => {
                        pcpu.runs_guest = false;
                        if since < span.end && tsc >= span.start {
                            counts.lost_records += u64::from(records);
                        }
                    }
                    _ => {}
                }
            })?;
            steps.end_piece(&piece);
        }
        merger.add(&steps)?;
    }
    let (lives, _) = merger.finish(last, false)?;
    counts.loads = lives.loads(&lives.all());
    for (domain, since) in pcpus.values().filter_map(|pcpu| pcpu.running) {
        counts.ran(domain, since..span.end, &span, guests);
    }
    counts.truncated = reader.cut_at().is_some();
    counts.extent = (first <= last).then_some(first..last);
    counts.fullest_last_window = pcpus
        .values()
        .map(|pcpu| pcpu.last_window)
        .max()
        .unwrap_or(0);
    if counts.core_scheduling {
        counts.entries = Entries::default();
    }
    Ok(counts)
}

/// When the vCPUs of one domain were switched in, in order. For a short trace only.
pub fn switches_into(input: impl Read, domain: DomId) -> Result<Vec<Cycles>, TraceError> {
    let (mut reader, mut batch, mut times) = (Reader::new(input), Batch::default(), Vec::new());
    while reader.read(&mut batch)? {
        for piece in batch.pieces() {
            decode(&piece, |tsc, event| {
                if matches!(event, Event::Runstate { vcpu, new: Runstate::Running, .. } if vcpu.domain() == domain)
                {
                    times.push(tsc);
                }
            })?;
        }
    }
    times.sort_unstable();
    Ok(times)
}

impl SpanSummary {
    /// The counts that can be trusted. With `sched-gran=core` or `socket`, one pCPU logs for its
    /// siblings, and only the switches can.
    pub fn named(&self, cpu_mhz: Mhz) -> Vec<(&'static str, f64)> {
        let seconds = |time: Cycles| cpu_mhz.seconds(time.0 as f64);
        let mut named = vec![
            (count::HOST_SWITCHES, self.host_switches as f64),
            (count::GUEST_SWITCHES, self.guest_switches as f64),
            (count::DOM0_SWITCHES, self.dom0_switches as f64),
        ];
        if !self.core_scheduling {
            named.extend([
                (count::SCHEDULER_RUNS, self.scheduler_runs as f64),
                (count::GUEST_SECONDS, seconds(self.guest_time)),
                (count::DOM0_SECONDS, seconds(self.dom0_time)),
            ]);
            named.extend(self.loads.iter().flat_map(|loads| {
                [
                    (count::FULL_SWITCHES, loads.full as f64),
                    (count::LAZY_SWITCHES, loads.lazy as f64),
                ]
            }));
        }
        named
    }

    fn ran(&mut self, domain: DomId, time: Range<Cycles>, span: &Range<Cycles>, guests: &[DomId]) {
        let inside = (time.end.min(span.end).0).saturating_sub(time.start.max(span.start).0);
        // dom0 is both where it is what is measured.
        let totals = [
            (domain == DomId::DOM0, &mut self.dom0_time),
            (guests.contains(&domain), &mut self.guest_time),
        ];
        for (_, total) in totals.into_iter().filter(|(is_its, _)| *is_its) {
            total.0 = total.0.saturating_add(inside);
        }
    }

    fn guest_switch(&mut self, tsc: Cycles, span: &Range<Cycles>) {
        self.guest_switches += 1;
        let elapsed = u128::from(tsc.0 - span.start.0);
        let bin = elapsed * self.timeline.len() as u128 / u128::from(span.end.0 - span.start.0);
        if let Some(bin) = self.timeline.get_mut(bin as usize) {
            *bin += 1;
        }
    }
}
