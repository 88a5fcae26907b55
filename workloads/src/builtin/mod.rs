//! The code that runs inside a guest as `xptibench builtin NAME ...`: the built-in benchmarks, and
//! the internal commands that supervise other programs.
//!
//! A benchmark declares its parameters here, and its workload under `tools/` refers to them.

pub(crate) mod build;
pub(crate) mod compress;
mod corpus;
mod mapping;
mod meter;
mod options;
pub(crate) mod os;
mod partner;
pub(crate) mod probe;
mod random;
mod remote;
mod run;
pub(crate) mod schbench;
pub(crate) mod serve;
mod steady;
mod supervise;
mod timing;
pub(crate) mod unix;
pub(crate) mod unix_index;
mod user;

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::labels::BUILTIN_FAILED;
use meter::Meter;

/// Run a built-in benchmark on this machine
#[derive(Parser)]
#[command(
    name = "xptibench builtin",
    no_binary_name = true,
    bin_name = "xptibench builtin"
)]
struct BuiltInCli {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
pub enum Benchmark {
    /// Wake-up latency, by schbench's algorithm of 2018
    Schbench(schbench::SchbenchOptions),
    /// Wake-up and request latency, by schbench's algorithm since 2023
    #[command(name = "schbench-2023")]
    Schbench2023(schbench::modern::ModernSchbenchOptions),
    /// The time of one small operation
    Probe(probe::ProbeOptions),
    /// Rates of processes, pipes, files and system calls, and an index of them
    Unix(unix::UnixOptions),
    /// The latency of one service of the kernel
    OsLatency(os::LatencyOptions),
    /// The bandwidth of one way to move data
    OsBandwidth(os::BandwidthOptions),
    /// Time a compressor
    Compress(compress::CompressOptions),
    /// Time the build of a C library
    Build(build::BuildOptions),
    /// Start a server, run a client against it, and stop it
    #[command(hide = true)]
    Serve(serve::ServeOptions),
    /// Run the client for a `serve` in another guest
    #[command(hide = true)]
    Client(serve::ClientOptions),
    /// Run a user-defined workload in a new folder, with its set-up and server
    #[command(name = "own", hide = true)]
    User(Box<user::UserOptions>),
    /// Run a program in a scratch folder
    #[command(hide = true)]
    Run(run::RunOptions),
    /// Run a program, and measure from when it has made its workers
    #[command(hide = true)]
    Steady(steady::SteadyOptions),
    /// Run a program or another built-in under perf stat
    #[command(hide = true)]
    Perf(run::PerfOptions),
}

impl Benchmark {
    /// Runs the benchmark, and returns the text to print.
    pub fn run(&self) -> io::Result<String> {
        let mut meter = Meter::default();
        let mut report = self.run_with(&mut meter)?;
        if !report.ends_with('\n') {
            report.push('\n');
        }
        Ok(report + &meter.finish()?)
    }

    fn run_with(&self, meter: &mut Meter) -> io::Result<String> {
        match self {
            Self::Schbench(options) => schbench::run(options, meter),
            Self::Schbench2023(options) => meter.measure(|| schbench::modern::run(options)),
            Self::Probe(options) => meter.measure(|| probe::run(options)),
            Self::Unix(options) => unix::run(options, meter),
            Self::OsLatency(options) => os::latency(options, meter),
            Self::OsBandwidth(options) => os::bandwidth(options, meter),
            Self::Compress(options) => compress::run(options, meter),
            Self::Build(options) => build::run(options, meter),
            Self::Serve(options) => serve::run(options, meter),
            Self::Client(options) => serve::client(options),
            Self::User(options) => user::run(options, meter),
            Self::Run(options) => run::run(options, meter),
            Self::Steady(options) => steady::run(options, meter),
            Self::Perf(options) => run::under_perf(options, meter),
        }
    }
}

/// Runs the benchmark that `args` name, and prints to stdout.
///
/// Exits 2 for bad arguments and 3 when the benchmark fails, as xptibench does.
pub fn main(args: &[String]) -> ExitCode {
    // Errors in writing to stderr are ignored, because there is nowhere left to report them.
    let cli = match BuiltInCli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    match cli
        .benchmark
        .run()
        .and_then(|report| io::stdout().write_all(report.as_bytes()))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::from(BUILTIN_FAILED)
        }
    }
}

/// Converts the result of a system call that returns -1 and sets `errno` on failure.
fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Waits until a socket has data or a pending connection. Returns false on a timeout.
fn readable_within(socket: &impl AsRawFd, limit: Duration) -> io::Result<bool> {
    let mut watched = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: poll writes only to the one entry that it is given.
    Ok(checked(unsafe { libc::poll(&raw mut watched, 1, limit.as_millis() as i32) })? != 0)
}

/// Adds "cannot WHAT: " to an I/O error, where WHAT names the action that failed.
trait IoContext<T> {
    fn context(self, what: impl std::fmt::Display) -> io::Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, what: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(|error| io::Error::new(error.kind(), format!("cannot {what}: {error}")))
    }
}
