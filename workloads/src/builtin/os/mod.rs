//! Latencies and bandwidths of the kernel's services, in the manner of lmbench.
//!
//! The operations are those of lmbench's tables. The code is not lmbench's, so neither are the
//! results. Nothing is subtracted from a time, so none can come out negative.

mod calls;
mod files;
mod memory;
mod messages;
mod rpc;
mod signals;

use std::io;
use std::path::Path;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};

use super::Meter;
use super::supervise::Place;
use super::timing;

/// What a test is given.
struct Setting<'a> {
    folder: &'a Path,
    length: Duration,
    /// Its meaning is the test's.
    bytes: usize,
    processes: usize,
}

impl Setting<'_> {
    /// The median time of an operation, in nanoseconds.
    fn time(&self, operation: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
        Ok(timing::measure(self.length, operation)?.median_ns)
    }

    /// The size that was asked for, or the test's own where that is zero.
    fn bytes_or(&self, default: usize) -> usize {
        if self.bytes == 0 { default } else { self.bytes }
    }
}

/// Gives nanoseconds for a latency, and bytes a nanosecond for a bandwidth.
type Test = fn(&Setting) -> io::Result<f64>;

const LATENCIES: [(&str, Test); 24] = [
    ("null-call", calls::null_call),
    ("null-io", calls::null_io),
    ("stat", files::stat),
    ("open-close", files::open_close),
    ("select-file", calls::select_file),
    ("select-tcp", calls::select_tcp),
    ("signal-install", signals::install),
    ("signal-catch", signals::catch),
    ("protection-fault", signals::protection_fault),
    ("fork", calls::fork),
    ("exec", calls::exec),
    ("shell", calls::shell),
    ("context-switch", messages::context_switch),
    ("pipe", messages::pipe),
    ("unix", messages::unix),
    ("udp", messages::udp),
    ("tcp", messages::tcp),
    ("rpc-udp", rpc::udp),
    ("rpc-tcp", rpc::tcp),
    ("tcp-connect", messages::tcp_connect),
    ("file-create", |setting| files::create_or_delete(setting, 0)),
    ("file-delete", |setting| files::create_or_delete(setting, 1)),
    ("mmap", files::mmap),
    ("page-fault", files::page_fault),
];
const BANDWIDTHS: [(&str, Test); 9] = [
    ("pipe", messages::pipe_bandwidth),
    ("unix", messages::unix_bandwidth),
    ("tcp", messages::tcp_bandwidth),
    ("file-reread", files::reread),
    ("mmap-reread", files::mmap_reread),
    ("copy-libc", memory::copy_libc),
    ("copy-loop", memory::copy_loop),
    ("memory-read", memory::read),
    ("memory-write", memory::write),
];

pub const LATENCY_TESTS: &[&str] = &names(&LATENCIES);
pub const BANDWIDTH_TESTS: &[&str] = &names(&BANDWIDTHS);

const fn names<const N: usize>(tests: &[(&'static str, Test); N]) -> [&'static str; N] {
    let (mut names, mut index) = ([""; N], 0);
    while index < N {
        names[index] = tests[index].0;
        index += 1;
    }
    names
}

#[derive(Args)]
struct Shared {
    /// Length of the run
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u64).range(10..=3_600_000))]
    milliseconds: u64,
    /// The size of a file, a mapping, a buffer or a working set; 0 is the test's own
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=1 << 22))]
    kibibytes: u32,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct LatencyOptions {
    /// The operation to time
    #[arg(long, value_parser = PossibleValuesParser::new(LATENCY_TESTS))]
    test: String,
    /// Processes in the ring of context-switch
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(2..=256))]
    processes: u16,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Args)]
pub struct BandwidthOptions {
    /// The way to move data
    #[arg(long, value_parser = PossibleValuesParser::new(BANDWIDTH_TESTS))]
    test: String,
    #[command(flatten)]
    shared: Shared,
}

pub fn latency(options: &LatencyOptions, meter: &mut Meter) -> io::Result<String> {
    let nanoseconds = options
        .shared
        .run(&LATENCIES, &options.test, options.processes, meter)?;
    Ok(format!(
        "os-latency {} (built into xptibench)\nlatency: {:.6} us\n",
        options.test,
        nanoseconds / 1e3
    ))
}

pub fn bandwidth(options: &BandwidthOptions, meter: &mut Meter) -> io::Result<String> {
    let gigabytes = options.shared.run(&BANDWIDTHS, &options.test, 0, meter)?;
    Ok(format!(
        "os-bandwidth {} (built into xptibench)\nthroughput: {:.3} MB/s\n",
        options.test,
        gigabytes * 1e3
    ))
}

impl Shared {
    fn run(
        &self,
        tests: &[(&str, Test)],
        name: &str,
        processes: u16,
        meter: &mut Meter,
    ) -> io::Result<f64> {
        let (_, test) = tests
            .iter()
            .find(|(known, _)| *known == name)
            .ok_or(io::ErrorKind::InvalidInput)?;
        let scratch = self.place.scratch()?;
        let setting = Setting {
            folder: scratch.path(),
            length: Duration::from_millis(self.milliseconds),
            bytes: (self.kibibytes as usize) << 10,
            processes: processes.into(),
        };
        meter.measure(|| test(&setting))
    }
}
