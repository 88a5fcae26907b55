//! Built-in versions of lmbench's latency and bandwidth tests.
//!
//! The operations are those in lmbench's tables. The code is different, so the results are not
//! comparable with lmbench's. No overhead is subtracted, so a time is never negative.

mod calls;
mod files;
mod memory;
mod messages;
mod rpc;
mod signals;

use std::io;
use std::path::Path;
use std::time::Duration;

use clap::Args;

use super::Meter;
use super::options::ParameterArg;
use super::supervise::ScratchOptions;
use super::timing;
use crate::Parameter;
use crate::parameter::Defaults;

/// The options and scratch folder that each test receives.
struct TestInput<'a> {
    folder: &'a Path,
    length: Duration,
    /// The size of the test's file, buffer or working set.
    bytes: usize,
    processes: usize,
}

impl TestInput<'_> {
    /// Returns the median time of `operation` in nanoseconds.
    fn time(&self, operation: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
        Ok(timing::measure(self.length, operation)?.median_ns)
    }

    /// Returns the requested size, or `default` if the requested size is zero.
    fn bytes_or(&self, default: usize) -> usize {
        if self.bytes == 0 { default } else { self.bytes }
    }
}

/// A latency test returns nanoseconds, and a bandwidth test returns bytes per nanosecond.
type TestFunction = fn(&TestInput) -> io::Result<f64>;

const LATENCIES: [(&str, TestFunction); 24] = [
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
    ("file-create", |input| files::create_or_delete(input, 0)),
    ("file-delete", |input| files::create_or_delete(input, 1)),
    ("mmap", files::mmap),
    ("page-fault", files::page_fault),
];
const BANDWIDTHS: [(&str, TestFunction); 9] = [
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

pub const LATENCY_TEST: Parameter =
    Parameter::choice("test", "the operation to time", &names(&LATENCIES));
pub const BANDWIDTH_TEST: Parameter =
    Parameter::choice("test", "the way to move data", &names(&BANDWIDTHS));
pub const MILLISECONDS: Parameter = Parameter::milliseconds("length of the run", 300);
pub const KIBIBYTES: Parameter = Parameter::integer(
    "kibibytes",
    "size of the file, buffer or working set; 0 is the test's default",
    Defaults { full: 0, lab: 0 },
    0..=1 << 22,
);
pub const PROCESSES: Parameter = Parameter::integer(
    "processes",
    "processes in the ring of context-switch",
    Defaults { full: 2, lab: 2 },
    2..=256,
);

const fn names<const N: usize>(tests: &[(&'static str, TestFunction); N]) -> [&'static str; N] {
    let (mut names, mut index) = ([""; N], 0);
    while index < N {
        names[index] = tests[index].0;
        index += 1;
    }
    names
}

#[derive(Args)]
struct CommonOptions {
    #[arg(long, parameter = MILLISECONDS)]
    milliseconds: u64,
    #[arg(long, parameter = KIBIBYTES)]
    kibibytes: u64,
    #[command(flatten)]
    storage: ScratchOptions,
}

#[derive(Args)]
pub struct LatencyOptions {
    #[arg(long, values_of = LATENCY_TEST)]
    test: String,
    #[arg(long, parameter = PROCESSES)]
    processes: u64,
    #[command(flatten)]
    common: CommonOptions,
}

#[derive(Args)]
pub struct BandwidthOptions {
    #[arg(long, values_of = BANDWIDTH_TEST)]
    test: String,
    #[command(flatten)]
    common: CommonOptions,
}

pub fn latency(options: &LatencyOptions, meter: &mut Meter) -> io::Result<String> {
    let nanoseconds = options
        .common
        .run(&LATENCIES, &options.test, options.processes, meter)?;
    Ok(format!(
        "os-latency {} (built into xptibench)\nlatency: {:.6} us\n",
        options.test,
        nanoseconds / 1e3
    ))
}

pub fn bandwidth(options: &BandwidthOptions, meter: &mut Meter) -> io::Result<String> {
    let gigabytes = options.common.run(&BANDWIDTHS, &options.test, 0, meter)?;
    Ok(format!(
        "os-bandwidth {} (built into xptibench)\nthroughput: {:.3} MB/s\n",
        options.test,
        gigabytes * 1e3
    ))
}

impl CommonOptions {
    fn run(
        &self,
        tests: &[(&str, TestFunction)],
        name: &str,
        processes: u64,
        meter: &mut Meter,
    ) -> io::Result<f64> {
        let (_, test) = tests
            .iter()
            .find(|(known, _)| *known == name)
            .ok_or(io::ErrorKind::InvalidInput)?;
        let scratch = self.storage.scratch()?;
        let input = TestInput {
            folder: scratch.path(),
            length: Duration::from_millis(self.milliseconds),
            bytes: (self.kibibytes as usize) << 10,
            processes: processes as usize,
        };
        meter.measure(|| test(&input))
    }
}
