//! The command line: one file a command, each taking arguments and giving an exit code.

mod builtin;
mod exit;
mod list;
pub mod output;
mod parse;
pub mod report;
mod trace;
mod trace_table;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use exit::{Exit, Failure, OrExit};

/// Measure what a Xen mitigation, boot option or patch costs your guests
#[derive(Parser)]
#[command(name = "xptibench", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the workloads, or the parameters of one
    List(list::Args),
    /// Compare variants, from results folders, CSV tables or Phoronix files
    Report(report::Args),
    /// Read the figures in a benchmark's saved output
    Parse(parse::Args),
    /// Count the switches, wake-ups and entries to Xen in a xentrace file
    Trace(trace::Args),
    /// Run a built-in benchmark on this machine
    Builtin(builtin::Args),
}

pub fn main() -> ExitCode {
    let outcome: Result<Exit, Failure> = match Cli::parse().command {
        Command::List(args) => list::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Parse(args) => parse::run(&args),
        Command::Trace(args) => trace::run(&args),
        Command::Builtin(args) => builtin::run(&args),
    };
    outcome.unwrap_or_else(Failure::announce).into()
}
