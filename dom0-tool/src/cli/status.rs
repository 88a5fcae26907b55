//! `xptibench status`: where a plan stands, boot by boot.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{Exit, Failure, OrExit, output};
use crate::experiment::{BootStatus, RunState, Status, roughly};
use crate::report::Align::{Left, Right};
use crate::report::{Table, plain_table, printable};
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
    if let Some(it) = &status.inquiry {
        let _ = write!(
            text,
            "\nCommits: {}; builds: {}; broken: {}; steps finished: {}",
            it.commits, it.built, it.broken, it.finished_steps
        );
        text.extend(
            it.commits_left
                .map(|left| format!("; commits left: {left}")),
        );
        text.extend(
            it.building
                .iter()
                .map(|commit| format!("; next build: {commit:.12}")),
        );
    }
    let reason = status.reason.iter().map(|why| format!("\n{why}"));
    let _ = writeln!(text, "{}\n", reason.collect::<String>());
    text += &boots(&status.boots);
    for warning in &status.warnings {
        let _ = writeln!(text, "\n{warning}");
    }
    let folder = as_argument(folder);
    if !matches!(state, RunState::Finished | RunState::Running) {
        let _ = writeln!(text, "\nTo go on: xptibench resume {folder}");
    } else if *state == RunState::Finished && *given_up > 0 && status.inquiry.is_none() {
        let _ = writeln!(
            text,
            "\nTo try them again: xptibench resume {folder} --retry"
        );
    }
    text
}

/// A row for each, with what went wrong in it underneath.
fn boots(boots: &[BootStatus]) -> String {
    let columns = [
        ("boot", Left),
        ("round", Right),
        ("runs", Right),
        ("state", Left),
        ("variant", Left),
    ];
    let cells = |it: &BootStatus| {
        [
            it.boot.clone(),
            it.round.to_string(),
            it.runs.to_string(),
            it.state.to_string(),
            it.variant.clone(),
        ]
    };
    let table = plain_table(&Table::new(columns, boots.iter().map(cells)));
    let details = boots.iter().map(|it| {
        let lines = it
            .reason
            .iter()
            .chain(&it.failures)
            .flat_map(|why| why.lines());
        lines
            .map(|line| format!("      {}\n", printable(line)))
            .collect()
    });
    let rows = table
        .lines()
        .zip([String::new()].into_iter().chain(details));
    rows.map(|(row, details)| format!("{row}\n{details}"))
        .collect()
}
