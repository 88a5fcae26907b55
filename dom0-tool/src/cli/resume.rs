//! `xptibench resume`: does the next steps of a plan. `run` ends here too.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::departure::Stay;
use super::{Exit, Failure, OrExit, commit_range, output, report};
use crate::experiment::commit_range::RangeRun;
use crate::experiment::{Experiment, Outcome};
use crate::host::Departure;
use crate::plan::{Plan, Site};
use crate::sys::files::as_argument;
use crate::sys::say;

#[derive(clap::Args)]
pub struct Args {
    /// The results folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Reboot without asking first
    #[arg(long, short)]
    yes: bool,
    /// Try the boots that were given up afresh
    #[arg(long)]
    retry: bool,
    /// Use this image from `xptibench image build` if the run's is gone or damaged
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    #[command(flatten)]
    stay: Stay,
    /// Given by the systemd unit
    #[arg(long, hide = true)]
    after_reboot: bool,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    if let Some(root) = RangeRun::around(&args.folder) {
        return resume_inquiry(args, &root);
    }
    let mut experiment = Experiment::open(&args.folder)?
        .with_spare_image(args.image.clone())
        .with_departure(args.stay.departure());
    if args.after_reboot {
        let root = experiment.folder().root.clone();
        return match experiment.is_resumed_by_unit() {
            true => carry_on(experiment, &root),
            false => Ok(Exit::Done),
        };
    }
    confirm(
        experiment.plan(),
        experiment.boots_left(args.retry)?,
        args.yes,
    )?;
    experiment.reopen(args.retry)?;
    carry_on(experiment, &args.folder)
}

fn resume_inquiry(args: &Args, root: &Path) -> Result<Exit, Failure> {
    if args.retry {
        let why = anyhow!(
            "--retry would change what later steps were chosen by; start the series or bisection again, which builds nothing twice"
        );
        return Err(why).or_exit(Exit::BadInput);
    }
    if args.stay.departure() == Departure::Stay {
        let why = anyhow!(
            "a series or bisection builds in the host's usual boot, so it cannot stay in a variant's; `xptibench abort --stay` ends it in one"
        );
        return Err(why).or_exit(Exit::BadInput);
    }
    let mut opened = RangeRun::open(root, args.image.clone())?;
    if args.after_reboot {
        let root = std::path::absolute(root).or_exit(Exit::Failed)?;
        return Ok(match opened.is_resumed_by_unit() {
            true => commit_range::carry_on(opened, &root),
            false => Exit::Done,
        });
    }
    commit_range::confirm(opened.will_reboot(), args.yes)?;
    opened.reopen()?;
    Ok(commit_range::carry_on(opened, root))
}

pub(super) fn confirm(plan: &Plan, boots: usize, yes: bool) -> Result<(), Failure> {
    if yes || boots == 0 || !matches!(plan.site, Site::Grub { .. }) {
        return Ok(());
    }
    ask(&format!("{} {} times", plan.host, boots + 1))
}

/// `what` is the machine, and how often.
pub(super) fn ask(what: &str) -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        let why =
            anyhow!("this would reboot {what}, and there is no terminal to ask on; give --yes");
        return Err(why).or_exit(Exit::BadInput);
    }
    write!(io::stderr(), "Reboot {what}, starting now? [y/N] ").or_exit(Exit::BadInput)?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).or_exit(Exit::BadInput)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(anyhow!("nothing was changed")).or_exit(Exit::BadInput),
    }
}

/// `root` is the folder as the user knows it.
pub(super) fn carry_on(experiment: Experiment, root: &Path) -> Result<Exit, Failure> {
    Ok(experiment.run(|outcome| present(outcome, root).unwrap_or_else(Failure::announce))?)
}

pub(super) fn present(outcome: Outcome, root: &Path) -> Result<Exit, Failure> {
    let folder = as_argument(root);
    match outcome {
        Outcome::Rebooting => say!("It goes on by itself. To follow it: xptibench status {folder}"),
        Outcome::NeedsBoot(instructions) => output::print(&instructions)?,
        Outcome::Stopped(error) => {
            let error = anyhow!(
                "{error:#}\nWhat was measured is kept. To go on: xptibench resume {folder}"
            );
            return Err(error).or_exit(Exit::Failed);
        }
        Outcome::Finished(results) => {
            report::conclude(&results.dataset, &root.join(report::PAGE))?;
            if results.dataset.failures().next().is_some() {
                let error =
                    anyhow!("some runs failed; `xptibench status {folder}` has their reasons");
                return Err(error).or_exit(Exit::Failed);
            }
        }
    }
    Ok(Exit::Done)
}
