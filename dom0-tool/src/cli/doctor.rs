//! `xptibench doctor`: can this host run a matrix, and what would spoil the measurement?

use std::path::PathBuf;

use super::{Exit, Failure, OrExit, matrix, output};
use crate::host::checks::{Intent, Survey};

#[derive(clap::Args)]
pub struct Args {
    /// A matrix file, or the name of a ready one
    #[arg(default_value = "xpti")]
    matrix: PathBuf,
    /// Check for `run --lab`
    #[arg(long)]
    lab: bool,
    /// Check for `run --no-reboot`
    #[arg(long, conflicts_with = "lab")]
    no_reboot: bool,
    /// Check for `run --allow-domains`
    #[arg(long)]
    allow_domains: bool,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let matrix = matrix::load(&args.matrix, args.lab)
        .or_exit(Exit::BadInput)?
        .matrix;
    let intent = Intent {
        reboot: !args.no_reboot,
        allow_domains: args.allow_domains,
    };
    let survey = if args.lab {
        Survey::of_lab(&matrix)
    } else {
        Survey::of_host(&matrix, intent)
    };
    let lines: Vec<String> = survey
        .findings
        .iter()
        .map(|finding| format!("{finding}\n"))
        .collect();
    output::print(&lines.concat())?;
    Ok(if survey.has_problem() {
        Exit::Failed
    } else {
        Exit::Done
    })
}
