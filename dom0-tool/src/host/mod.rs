//! How an attempt's boot is reached: in the lab, through a one-time GRUB entry, or by hand.
//!
//! A [`Host`] starts boots and says how they ended. Which slot is next, and what follows from an
//! ending, is `experiment`'s business.

mod by_hand;
pub mod checks;
mod here;
pub mod lab;
pub mod reboot;
mod xen_options;

use std::process::ExitStatus;

use anyhow::Result;

use crate::dataset::Clock;
use crate::measure;
use crate::plan::{Plan, Site};
use crate::store::{Attempt, AttemptId, BootEnding, BootEvent, Folder, State};
pub use here::{is_in_use, marked_boot};

pub trait Host {
    /// Linux's id of the boot in progress on the machine that decides on attempts.
    fn boot_id(&self) -> Result<String> {
        measure::boot_id()
    }

    /// Puts into the work folder what this host needs there, beside the image.
    fn equip(&self, _folder: &Folder) -> Result<()> {
        Ok(())
    }

    /// Comes first in each process, with the attempts that the last one left open.
    fn recover(
        &mut self,
        _folder: &Folder,
        open: &[&Attempt],
        _watcher: &mut dyn Watcher,
    ) -> Result<Vec<(AttemptId, AttemptEnd)>> {
        Ok(open
            .iter()
            .map(|attempt| (attempt.id(), AttemptEnd::Interrupted))
            .collect())
    }

    /// Which of the waiting slots to attempt now. There is at least one.
    fn choose(&mut self, _folder: &Folder, _state: &State, waiting: &[usize]) -> Result<Choice> {
        Ok(Choice::Slot(waiting[0]))
    }

    /// The attempt has been recorded.
    fn start(
        &mut self,
        folder: &Folder,
        attempt: AttemptId,
        watcher: &mut dyn Watcher,
    ) -> Result<()>;

    /// The next of the started attempts to end, or `None` if this machine is rebooting into it.
    fn wait(
        &mut self,
        folder: &Folder,
        watcher: &mut dyn Watcher,
    ) -> Result<Option<(AttemptId, AttemptEnd)>>;

    /// Removes all that the plan has put on the machine. Each part is tried whatever became of
    /// the others.
    fn clean_up(&mut self, folder: &Folder) -> Result<()>;

    /// After `clean_up`, gets the machine out of a variant's boot, or says why it is still in one.
    fn leave(&mut self, _folder: &Folder) -> Result<()> {
        Ok(())
    }
}

/// What becomes of a host that is in a variant's boot when its run ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Departure {
    /// It returns to its usual entry.
    #[default]
    Reboot,
    Stay,
}

pub enum Choice {
    Slot(usize),
    /// The user must reboot, as these instructions say.
    NeedsBoot(String),
}

/// How an attempt ended.
pub enum AttemptEnd {
    Of(BootEnding),
    /// The process that was in charge of it went.
    Interrupted,
    /// Something outside killed the lab's QEMU.
    Killed(ExitStatus),
}

/// Is told how attempts get on.
pub trait Watcher {
    /// The slot's boot is about to begin.
    fn booting(&mut self, slot: usize);
    fn step(&mut self, slot: usize, step: &BootEvent);
    /// Time has passed with no step.
    fn tick(&mut self);
}

/// The host that a plan is for. Making it changes nothing.
pub fn of(plan: &Plan, departure: Departure) -> Box<dyn Host> {
    match &plan.site {
        Site::Lab(lab) => Box::new(lab::Emulator::new(*lab)),
        Site::Grub { entry } => Box::new(reboot::Rebooter(reboot::WithGrub::new(entry, departure))),
        Site::ByHand => Box::new(by_hand::ByHand::default()),
    }
}

/// How many of a plan's boots go on at once.
pub fn parallel_jobs(plan: &Plan) -> usize {
    match plan.clock() {
        // That clock does not see the load on the machine outside.
        Clock::Instructions => std::thread::available_parallelism().map_or(1, usize::from),
        Clock::Wall => 1,
    }
}
