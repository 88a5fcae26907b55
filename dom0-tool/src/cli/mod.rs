//! The command line: one file a command, each taking arguments and giving an exit code.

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
enum Command {}

pub fn main() -> ExitCode {
    let outcome: Result<Exit, Failure> = match Cli::parse().command {};
    outcome.unwrap_or_else(Failure::announce).into()
}
