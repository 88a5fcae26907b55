//! The command line: one file a command, each taking arguments and giving an exit code.

mod builtin;
mod exit;
pub mod output;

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
    /// Run a built-in benchmark on this machine
    Builtin(builtin::Args),
}

pub fn main() -> ExitCode {
    let outcome: Result<Exit, Failure> = match Cli::parse().command {
        Command::Builtin(args) => builtin::run(&args),
    };
    outcome.unwrap_or_else(Failure::announce).into()
}
