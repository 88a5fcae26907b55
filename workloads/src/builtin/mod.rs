//! The benchmarks that xptibench carries itself, run as `xptibench builtin NAME ...`.

mod probe;
mod schbench;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{Moment, Span};

pub(crate) use schbench::LABEL as SCHBENCH_LABEL;

/// Run a built-in benchmark on this machine
#[derive(Parser)]
#[command(
    name = "xptibench builtin",
    no_binary_name = true,
    bin_name = "xptibench builtin"
)]
struct Cli {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
pub enum Benchmark {
    /// Wake-up latency, by schbench's algorithm of 2018
    Schbench(schbench::Options),
    /// The time of one small operation
    Probe(probe::Options),
}

impl Benchmark {
    /// Runs the benchmark and gives what it has to say.
    pub fn run(&self) -> io::Result<String> {
        let start = Moment::now();
        let report = match self {
            Self::Schbench(options) => schbench::run(options),
            Self::Probe(options) => probe::run(options),
        }?;
        let end = Moment::now();
        Ok(format!("{report}{}\n", Span { start, end }))
    }
}

/// Runs the benchmark that `args` name, and prints to stdout.
///
/// Exits 2 for bad arguments and 3 when the benchmark fails, as xptibench does.
pub fn main(args: &[String]) -> ExitCode {
    // With stderr gone there is nowhere left to say anything, so those errors are dropped.
    let cli = match Cli::try_parse_from(args) {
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
            ExitCode::from(3)
        }
    }
}
