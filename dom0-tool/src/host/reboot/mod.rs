//! Unattended reboots. For each attempt, the boot loader is armed to boot one entry once.
//!
//! The loader clears its one-time entry before it boots that entry. Whatever goes wrong, the next
//! reset therefore boots the default entry, where a systemd unit resumes the plan. [`Rebooter`] is
//! the state machine, and [`Mechanism`] is its interface to the machine.

pub mod grub;
pub mod unit;
mod with_grub;

use anyhow::{Result, bail};

use super::{AttemptEnd, Choice, Departure, Host, Watcher};
use crate::store::{Attempt, AttemptId, BootEnding, BootNumber, Folder, State};
use crate::sys::{interrupt, say};
pub use with_grub::WithGrub;

pub trait Mechanism {
    /// Linux's id of the boot in progress.
    fn boot_id(&self) -> Result<String>;
    /// The attempt that the kernel's command line names.
    fn marked_boot(&self, folder: &Folder) -> Option<BootNumber>;
    fn is_armed(&self, folder: &Folder) -> Result<bool>;
    /// Arms the attempt's entry for the next boot only, and installs the unit that resumes the plan
    /// in every boot.
    fn arm(&mut self, folder: &Folder, attempt: AttemptId) -> Result<()>;
    /// Undoes `arm`, and removes any guests and tracing that `measure` left behind.
    fn disarm(&mut self, folder: &Folder) -> Result<()>;
    /// Fails if a reboot would take down something that is not ours.
    fn check_may_reboot(&self, folder: &Folder) -> Result<()>;
    /// Returns whether this process should reboot out of a variant's boot, and keeps other
    /// processes from doing so.
    fn decide_departure(&mut self) -> Result<Departure>;
    /// Starts a reboot, and returns without waiting for it.
    fn reboot(&mut self) -> Result<()>;
    fn measure(
        &mut self,
        folder: &Folder,
        attempt: AttemptId,
        watcher: &mut dyn Watcher,
    ) -> Result<BootEnding>;
    /// As [`Host::prepare`].
    fn prepare(&self, folder: &Folder) -> Result<()>;
}

pub struct Rebooter<M>(pub M);

impl<M: Mechanism> Rebooter<M> {
    /// Handles an attempt that an earlier process armed. If the machine is in that boot, it is
    /// measured. Otherwise the boot has either ended or never began.
    fn continue_attempt(
        &mut self,
        folder: &Folder,
        attempt: &Attempt,
        watcher: &mut dyn Watcher,
    ) -> Result<AttemptEnd> {
        let is_current_boot = self.0.marked_boot(folder) == Some(attempt.boot);
        let rebooted = attempt.from != self.0.boot_id()?;
        // If the entry stayed armed, a variant that crashes would be booted again and again.
        if rebooted && self.0.is_armed(folder)? {
            bail!(
                "the host has rebooted, and our entry is still armed: GRUB cannot write its grubenv, or is not what boots this host; start again with --no-reboot"
            );
        }
        if is_current_boot && !attempt.journal.started {
            return self
                .0
                .measure(folder, attempt.id(), watcher)
                .map(AttemptEnd::Of);
        }
        // The reboot never happened, or only this program died.
        if is_current_boot || !rebooted {
            return Ok(AttemptEnd::Interrupted);
        }
        Ok(AttemptEnd::Of(
            attempt.journal.ending.clone().unwrap_or_else(|| {
                BootEnding::Failed(match attempt.journal.started {
                    false => {
                        "the host came back on another entry: Xen or Linux did not boot".into()
                    }
                    true => "the host went down in mid-run".into(),
                })
            }),
        ))
    }
}

impl<M: Mechanism> Host for Rebooter<M> {
    fn boot_id(&self) -> Result<String> {
        self.0.boot_id()
    }

    fn prepare(&self, folder: &Folder) -> Result<()> {
        self.0.prepare(folder)
    }

    fn recover(
        &mut self,
        folder: &Folder,
        open: &[&Attempt],
        watcher: &mut dyn Watcher,
    ) -> Result<Vec<(AttemptId, AttemptEnd)>> {
        let ends = open.iter().map(|attempt| {
            Ok((
                attempt.id(),
                self.continue_attempt(folder, attempt, watcher)?,
            ))
        });
        ends.collect()
    }

    fn choose(&mut self, folder: &Folder, _: &State, waiting: &[usize]) -> Result<Choice> {
        self.0.check_may_reboot(folder)?;
        Ok(Choice::Slot(waiting[0]))
    }

    fn start(
        &mut self,
        folder: &Folder,
        attempt: AttemptId,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        self.0.arm(folder, attempt)?;
        interrupt::check()?;
        watcher.booting(attempt.slot);
        Ok(())
    }

    fn wait(&mut self, _: &Folder, _: &mut dyn Watcher) -> Result<Option<(AttemptId, AttemptEnd)>> {
        self.0.reboot().map(|()| None)
    }

    fn clean_up(&mut self, folder: &Folder) -> Result<()> {
        self.0.disarm(folder)
    }

    fn leave(&mut self, folder: &Folder) -> Result<()> {
        if self.0.marked_boot(folder).is_none() {
            return Ok(());
        }
        let is_armed = self.0.is_armed(folder)?;
        let obstacle = match self.0.decide_departure()? {
            Departure::Stay => String::new(),
            Departure::Reboot if is_armed => {
                "GRUB would boot a variant again, so the host will not be rebooted. ".into()
            }
            Departure::Reboot => match self.0.check_may_reboot(folder) {
                Err(why) => format!("{why:#}. "),
                Ok(()) => {
                    say!("Rebooting into the host's usual entry");
                    return self.0.reboot();
                }
            },
        };
        say!(
            "warning: {obstacle}The host is still in a variant's boot, where a mitigation may be off; reboot it before starting guests"
        );
        Ok(())
    }
}
