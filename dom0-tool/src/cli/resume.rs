//! `xptibench resume`: does the next steps of a plan. `run` ends here too.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::{Exit, Failure, OrExit, output, report};
use crate::host::{self, Standing, grub};
use crate::plan::{Plan, Site};
use crate::store::{Event, Folder, Held};
use crate::sys::interrupt::{self, Interrupted};
use crate::sys::say;

#[derive(clap::Args)]
pub struct Args {
    /// The results folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Reboot without asking first
    #[arg(long, short)]
    yes: bool,
    /// Given by the systemd unit
    #[arg(long, hide = true)]
    after_reboot: bool,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let mut held = Folder::open(&args.folder)
        .and_then(Folder::hold)
        .or_exit(Exit::BadInput)?;
    // systemd still starts a unit that `abort` removed while the host was coming up.
    if args.after_reboot && !grub::unit::resumes(&held.folder) {
        return Ok(Exit::Done);
    }
    if !args.after_reboot {
        let state = held.folder.state().or_exit(Exit::BadInput)?;
        if state.last == Some(Event::Finished) {
            return conclude(&held.folder);
        }
        confirm(&held.folder.plan, state.pending.len(), args.yes)?;
        held.record(&Event::Resumed).or_exit(Exit::Failed)?;
    }
    let shown = if args.after_reboot {
        held.folder.root.clone()
    } else {
        args.folder.clone()
    };
    carry_on(held, &shown)
}

pub(super) fn confirm(plan: &Plan, boots: usize, yes: bool) -> Result<(), Failure> {
    if yes || !matches!(plan.site, Site::Grub { .. }) {
        return Ok(());
    }
    let (host, reboots) = (&plan.host, boots + 1);
    if !io::stdin().is_terminal() {
        let why = anyhow!(
            "this would reboot {host} {reboots} times, and there is no terminal to ask on; give --yes"
        );
        return Err(why).or_exit(Exit::BadInput);
    }
    eprint!("Reboot {host} {reboots} times, starting now? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).or_exit(Exit::BadInput)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(anyhow!("nothing was changed")).or_exit(Exit::BadInput),
    }
}

pub(super) fn carry_on(mut held: Held, shown: &Path) -> Result<Exit, Failure> {
    interrupt::catch().or_exit(Exit::Failed)?;
    let mut first_round = |folder: &Folder| match crate::import::folder::dataset(folder) {
        Ok(dataset) => format!("\n{}", report::interim_table(&dataset)),
        Err(error) => format!("warning: {error:#}"),
    };
    let standing = host::carry_on(&mut held, &mut first_round);
    if matches!(standing, Ok(Standing::Rebooting)) {
        say!(
            "It goes on by itself. To follow it: xptibench status {}",
            held.folder.root.display()
        );
        return Ok(Exit::Done);
    }
    let cleaned =
        host::clean_up(&held.folder).context("the host is not as it was; see `xptibench abort`");
    let by_request = standing
        .as_ref()
        .is_err_and(|error| error.is::<Interrupted>());
    let exit = match standing {
        Ok(Standing::NeedsBoot(instructions)) => output::print(&instructions).map(|()| Exit::Done),
        Ok(_) => finish(&mut held, cleaned.is_ok()),
        Err(error) => {
            // With the disk full, even this cannot be written.
            let _ = held.record(&Event::Stopped {
                reason: format!("{error:#}"),
            });
            let next = format!(
                "What was measured is kept. To go on: xptibench resume {}",
                shown.display()
            );
            Err(anyhow!("{error:#}\n{next}")).or_exit(Exit::Failed)
        }
    };
    let exit = exit.unwrap_or_else(Failure::announce);
    cleaned.or_exit(Exit::Failed)?;
    return_to_usual_entry(&held.folder, !by_request).or_exit(Exit::Failed)?;
    Ok(exit)
}

fn finish(held: &mut Held, host_is_clean: bool) -> Result<Exit, Failure> {
    // The report needs the room more than the image does.
    if held.folder.work().exists() {
        fs::remove_dir_all(held.folder.work()).or_exit(Exit::Failed)?;
    }
    let exit = conclude(&held.folder)?;
    if host_is_clean {
        held.record(&Event::Finished).or_exit(Exit::Failed)?;
    }
    Ok(exit)
}

fn conclude(folder: &Folder) -> Result<Exit, Failure> {
    let dataset = crate::import::folder::dataset(folder).or_exit(Exit::Failed)?;
    report::conclude(&dataset, &folder.root.join("report.html"))?;
    if !dataset.failures.is_empty() {
        say!(
            "error: some runs failed; `xptibench status {}` has their reasons",
            folder.root.display()
        );
        return Ok(Exit::Failed);
    }
    Ok(Exit::Done)
}

/// A host left in one of our boots may have a mitigation off.
pub(super) fn return_to_usual_entry(folder: &Folder, reboot: bool) -> Result<()> {
    if !matches!(folder.plan.site, Site::Grub { .. }) || host::marked_boot(&folder.plan).is_none() {
        return Ok(());
    }
    if reboot && grub::check_no_guests(folder).is_ok() {
        say!("Rebooting into the host's usual entry");
        return grub::unit::reboot();
    }
    say!(
        "warning: the host is still in a variant's boot, where a mitigation may be off; reboot it before starting guests"
    );
    Ok(())
}
