//! `xptibench status`: where a plan stands, boot by boot.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Exit, Failure, OrExit, output};
use crate::host::progress::roughly;
use crate::host::{grub, marked_boot};
use crate::plan::Site;
use crate::store::{Attempt, Ending, Event, Folder, State};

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

#[derive(Serialize)]
struct Status {
    /// `running`, `waiting`, `stopped`, `aborted` or `finished`.
    state: &'static str,
    reason: Option<String>,
    /// This machine is in one of the plan's boots.
    in_variant: bool,
    planned: usize,
    complete: usize,
    given_up: usize,
    seconds_left: u64,
    boots: Vec<BootStatus>,
}

#[derive(Serialize)]
struct BootStatus {
    boot: String,
    round: u32,
    variant: String,
    state: &'static str,
    reason: Option<String>,
    runs: usize,
    failures: Vec<String>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let folder = Folder::open(&args.folder).or_exit(Exit::BadInput)?;
    let status = status(&folder, &folder.state().or_exit(Exit::BadInput)?);
    output::print(&match args.format {
        Format::Json => serde_json::to_string_pretty(&status).or_exit(Exit::Failed)? + "\n",
        Format::Table => table(&status, &args.folder),
    })?;
    Ok(Exit::Done)
}

fn status(folder: &Folder, state: &State) -> Status {
    let plan = &folder.plan;
    let running = folder.holder().is_some() || grub::unit::resumes(folder);
    let (word, reason) = match &state.last {
        Some(Event::Finished) => ("finished", None),
        _ if running => ("running", None),
        Some(Event::Aborted) => ("aborted", None),
        Some(Event::Stopped { reason }) => ("stopped", Some(reason.clone())),
        _ if plan.site == Site::ByHand => ("waiting", None),
        _ => ("stopped", None),
    };
    Status {
        state: word,
        reason,
        in_variant: marked_boot(plan).is_some(),
        planned: plan.slots.len(),
        complete: state
            .attempts
            .iter()
            .filter(|attempt| attempt.is_complete())
            .count(),
        given_up: state.gave_up.len(),
        seconds_left: plan.time_for(&state.pending).as_secs(),
        boots: state
            .attempts
            .iter()
            .map(|attempt| boot(folder, attempt, running))
            .collect(),
    }
}

fn boot(folder: &Folder, attempt: &Attempt, running: bool) -> BootStatus {
    let (plan, slot) = (&folder.plan, &folder.plan.slots[attempt.slot]);
    let (state, reason) = match (attempt.ending(), &attempt.died) {
        (Some(Ending::Complete), _) => ("complete", None),
        (Some(Ending::Refused(why)), _) => ("refused", Some(why.clone())),
        (_, Some(why)) => ("failed", Some(why.clone())),
        _ if attempt.is_open() && running => ("running", None),
        _ => ("interrupted", None),
    };
    let failures = attempt.results().filter_map(|(run, result)| {
        let workload = &plan.workloads[slot.runs[run].workload];
        Some(format!(
            "{}: {}",
            workload.name,
            crate::import::folder::reading::metrics(result, &workload.job).err()?
        ))
    });
    BootStatus {
        boot: attempt.boot.to_string(),
        round: slot.round,
        variant: plan.variants[slot.variant].name.clone(),
        state,
        reason,
        runs: attempt.results().count(),
        failures: failures.collect(),
    }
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
            "{boot}  {round:>5}  {runs:>4}  {state:<11}  {variant}"
        );
        for line in reason.iter().chain(failures).flat_map(|why| why.lines()) {
            let _ = writeln!(text, "      {line}");
        }
    }
    if !matches!(*state, "finished" | "running") {
        let _ = writeln!(text, "\nTo go on: xptibench resume {}", folder.display());
    }
    text
}
