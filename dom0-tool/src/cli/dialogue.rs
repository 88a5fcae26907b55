//! What the commands that run an experiment tell and ask the user, from its start to its outcome.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::options::StartArgs;
use super::{Exit, Failure, OrExit, output, report};
use crate::experiment::{
    CommitsToBuild, Experiment, ExperimentOutcome, Preflight, RealBackend, Reboots,
};
use crate::host::Departure;
use crate::host::checks::Severity;
use crate::import::checks::variants;
use crate::store;
use crate::sys::files::as_argument;
use crate::sys::say;

/// This folder holds the results folders that the user does not name.
const DEFAULT_PARENT: &str = "xptibench-runs";

/// Returns `--out`, or else a default that starts with `name`. Refuses a folder that is in use.
pub fn choose_out(args: &StartArgs, name: impl Display) -> Result<PathBuf, Failure> {
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let default_out = || format!("{DEFAULT_PARENT}/{name}-{time}").into();
    let out = args.out.clone().unwrap_or_else(default_out);
    store::check_unused(&out).or_exit(Exit::BadInput)?;
    Ok(out)
}

/// Starts a run, series or bisection in the new folder `out`. It shows the preflight's findings and
/// `summary`, and asks before any reboot.
pub fn start(
    preflight: Preflight,
    commits: CommitsToBuild,
    summary: &str,
    out: &Path,
    args: &StartArgs,
    departure: Departure,
) -> Result<Exit, Failure> {
    warn(&preflight);
    preflight.check(Severity::Warning)?;
    say!("{summary}");
    confirm(Reboots::of_new(&preflight, &commits), args.confirmation.yes)?;
    let experiment = Experiment::create(&RealBackend, preflight, commits, out, departure)?;
    announce(out);
    if let Experiment::Plan(runner) = &experiment {
        for warning in variants::before_running(runner.plan()) {
            say!("warning: {warning}");
        }
    }
    run_and_present(experiment, out)
}

/// Prints the notes on the matrix, and the warnings and problems that the host check found.
pub fn warn(preflight: &Preflight) {
    for note in &preflight.resolved.notes {
        say!("{note}");
    }
    let findings = preflight.host_check.findings.iter();
    for finding in findings.filter(|finding| finding.level != Severity::Fine) {
        say!("{finding}");
    }
}

/// Says where the results go. The default parent folder may be inside a git clone, so it is given a
/// `.gitignore`.
fn announce(out: &Path) {
    let ignore = Path::new(DEFAULT_PARENT).join(".gitignore");
    if out.starts_with(DEFAULT_PARENT) && !ignore.exists() {
        // A failure to write this file is no reason to stop the run.
        let _ = std::fs::write(ignore, "*\n");
    }
    say!("Results go to {}", out.display());
}

/// Asks on the terminal whether the host may be rebooted, unless `--yes` was given.
pub fn confirm(reboots: Option<Reboots>, yes: bool) -> Result<(), Failure> {
    let what = match reboots.filter(|_| !yes) {
        None => return Ok(()),
        Some(Reboots::Counted { host, count }) => format!("{host} {count} times"),
        Some(Reboots::ForEachCommit) => {
            "this host for every boot of every commit that is measured".into()
        }
    };
    ask_to_reboot(&what).or_exit(Exit::BadInput)
}

/// `what` names the machine and says how often it will reboot.
fn ask_to_reboot(what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        io::stdin().is_terminal(),
        "this would reboot {what}, and there is no terminal to ask on; give --yes"
    );
    write!(io::stderr(), "Reboot {what}, starting now? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(anyhow!("nothing was changed")),
    }
}

/// Runs the experiment and presents its outcome. `root` is its folder, spelled as the user gave it.
pub fn run_and_present(experiment: Experiment, root: &Path) -> Result<Exit, Failure> {
    Ok(experiment.run(|outcome| present(outcome, root).unwrap_or_else(Failure::print))?)
}

fn present(outcome: ExperimentOutcome, root: &Path) -> Result<Exit, Failure> {
    let folder = as_argument(root);
    let failure = match outcome {
        ExperimentOutcome::Rebooting => {
            say!("The run continues after the reboot. To follow it: xptibench status {folder}");
            None
        }
        ExperimentOutcome::NeedsBoot(instructions) => {
            output::print(&instructions)?;
            None
        }
        ExperimentOutcome::Stopped(error) => Some(format!(
            "{error:#}\nWhat was measured is kept. To go on: xptibench resume {folder}"
        )),
        ExperimentOutcome::Finished(dataset) => {
            report::conclude(&dataset, &root.join(report::PAGE))?;
            (dataset.failures().next())
                .map(|_| format!("some runs failed; `xptibench status {folder}` gives the reasons"))
        }
        ExperimentOutcome::Concluded {
            conclusion,
            as_json,
        } => {
            let json = conclusion.json.as_ref().filter(|_| as_json);
            output::print(json.unwrap_or(&conclusion.text))?;
            if let Some(step) = &conclusion.details {
                let step = as_argument(&root.join(step));
                say!("\nFor every figure: xptibench report {step}");
            }
            conclusion.failure
        }
    };
    match failure {
        Some(why) => Err(anyhow!(why)).or_exit(Exit::Failed),
        None => Ok(Exit::Done),
    }
}
