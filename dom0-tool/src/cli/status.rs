//! `xptibench status`: where a plan stands, boot by boot.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{Exit, Failure, OrExit, output};
use crate::experiment::{BootStatus, RunState, Status, roughly};
use crate::sys::files::as_argument;

#[derive(clap::Args)]
pub struct Args {
    /// The results folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let status = Status::read(&args.folder)?;
    output::print(&match args.format {
        Format::Json => serde_json::to_string_pretty(&status).or_exit(Exit::Failed)? + "\n",
        Format::Table => table(&status, &args.folder),
    })?;
    Ok(Exit::Done)
}

fn table(status: &Status, folder: &Path) -> String {
    let Status {
        state,
        planned,
        complete,
        given_up,
        ..
    } = status;
    let mut text = format!("{state}: {complete} of {planned} boots complete");
    if *given_up > 0 {
        let _ = write!(text, ", {given_up} given up");
    }
    if status.seconds_left > 0 {
        let _ = write!(
            text,
            ", about {} left",
            roughly(std::time::Duration::from_secs(status.seconds_left))
        );
    }
    let _ = writeln!(
        text,
        "{}\n\nboot  round  runs  state        variant",
        status
            .reason
            .as_ref()
            .map(|why| format!("\n{why}"))
            .unwrap_or_default()
    );
    for BootStatus {
        boot,
        round,
        variant,
        state,
        reason,
        runs,
        failures,
    } in &status.boots
    {
        let _ = writeln!(
            text,
            "{boot}  {round:>5}  {runs:>4}  {:<11}  {variant}",
            state.to_string()
        );
        for line in reason.iter().chain(failures).flat_map(|why| why.lines()) {
            let _ = writeln!(text, "      {line}");
        }
    }
    for warning in &status.warnings {
        let _ = writeln!(text, "\n{warning}");
    }
    let folder = as_argument(folder);
    if !matches!(state, RunState::Finished | RunState::Running) {
        let _ = writeln!(text, "\nTo go on: xptibench resume {folder}");
    } else if *state == RunState::Finished && *given_up > 0 {
        let _ = writeln!(
            text,
            "\nTo try them again: xptibench resume {folder} --retry"
        );
    }
    text
}
