//! A plan's life, from its matrix to its results.
//!
//! [`Preflight`] resolves a matrix and checks the machine, and changes nothing. [`Experiment::create`]
//! makes its folder, and [`Experiment::run`] does whatever the journals say is next. A reboot, a crash
//! and Ctrl-C are one event: the process ends, and another opens the folder and calls `run` again.

mod abort;
mod bar;
pub mod commit_range;
mod driver;
mod next;
mod pace;
mod preflight;
mod progress;
mod revisions;
mod status;
mod stock;
#[cfg(test)]
mod tests;
mod try_run;

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::analysis::{Analysis, Margin, Refusal, analyse};
use crate::dataset::Dataset;
use crate::host::reboot::unit;
use crate::host::{self, Departure, Host};
use crate::import;
use crate::plan::Plan;
use crate::store::{Folder, LockedFolder, PlanEvent};
use crate::sys::interrupt;
pub use abort::{Aborted, abort, abort_after_exit};
use driver::Pause;
pub use preflight::{Preflight, Request};
pub use progress::{interim_table, roughly};
pub use revisions::Revisions;
pub use status::{BootState, BootStatus, RunState, Status};
pub use try_run::TryRun;

/// Whose doing a failure is.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The matrix, a flag or a folder that the user named.
    #[error(transparent)]
    Input(anyhow::Error),
    /// The machine, or a measurement.
    #[error(transparent)]
    Host(anyhow::Error),
}

/// A results folder that this process has to itself, and the host that its plan is for.
pub struct Experiment {
    locked: LockedFolder,
    host: Box<dyn Host>,
    /// To take the place of a lost or damaged image.
    spare_image: Option<PathBuf>,
    /// Whether each run's figure or failure is shown as it comes.
    tells_of_runs: bool,
}

/// Where [`Experiment::run`] left the plan.
pub enum Outcome {
    Finished(Box<Results>),
    /// This machine is going down, and will go on by itself.
    Rebooting,
    /// What the user must boot next.
    NeedsBoot(String),
    /// What was measured is kept, and the plan can be resumed.
    Stopped(anyhow::Error),
}

pub struct Results {
    pub dataset: Dataset,
}

impl Results {
    pub fn analysis(&self, margin: Margin) -> Result<Analysis<'_>, Refusal> {
        analyse(&self.dataset, margin)
    }
}

impl Experiment {
    pub fn open(root: &Path) -> Result<Self, Error> {
        Folder::open(root)
            .and_then(Folder::lock)
            .map(Self::holding)
            .map_err(Error::Input)
    }

    fn holding(locked: LockedFolder) -> Self {
        Self {
            host: host::of(&locked.plan, Departure::Reboot),
            locked,
            spare_image: None,
            tells_of_runs: true,
        }
    }

    pub fn folder(&self) -> &Folder {
        &self.locked
    }

    pub fn plan(&self) -> &Plan {
        &self.locked.plan
    }

    pub fn with_spare_image(self, spare_image: Option<PathBuf>) -> Self {
        Self {
            spare_image,
            ..self
        }
    }

    pub fn with_departure(self, departure: Departure) -> Self {
        Self {
            host: host::of(&self.locked.plan, departure),
            ..self
        }
    }

    /// systemd still starts a unit that `abort` removed while the host was coming up.
    pub fn is_resumed_by_unit(&self) -> bool {
        unit::resumes(&self.locked)
    }

    /// How many boots [`Self::reopen`] would leave to make.
    pub fn boots_left(&self, retry: bool) -> Result<usize, Error> {
        let state = self.locked.state().map_err(Error::Input)?;
        Ok(state.pending.len() + if retry { state.gave_up.len() } else { 0 })
    }

    /// Records that the user wants the plan to go on; with `retry`, in the slots given up too.
    pub fn reopen(&mut self, retry: bool) -> Result<(), Error> {
        let state = self.locked.state().map_err(Error::Input)?;
        if retry && !state.gave_up.is_empty() {
            self.locked.record(&PlanEvent::Retry).map_err(Error::Host)?;
        } else if state.is_finished() {
            return Ok(());
        }
        self.locked.record(&PlanEvent::Resumed).map_err(Error::Host)
    }

    /// Takes the plan as far as this process can. `tell` gets the outcome before the host is sent
    /// back to its usual entry, which may end the process. An error means that the host is not as
    /// it was.
    pub fn run<T>(mut self, tell: impl FnOnce(Outcome) -> T) -> Result<T, Error> {
        if self.locked.state().is_ok_and(|state| state.is_finished()) {
            return Ok(tell(self.results().unwrap_or_else(Outcome::Stopped)));
        }
        let pause = self.advance();
        if let Ok(Pause::Rebooting) = pause {
            return Ok(tell(Outcome::Rebooting));
        }
        let cleaned = self.host.clean_up(&self.locked);
        let outcome = pause.and_then(|pause| match pause {
            Pause::NeedsBoot(instructions) => Ok(Outcome::NeedsBoot(instructions)),
            Pause::Rebooting | Pause::Finished => self.finish(cleaned.is_ok()),
        });
        let told = tell(outcome.unwrap_or_else(|error| self.stop(error)));
        let left = match abort::has_taken_over(&self.locked) {
            true => Ok(()),
            false => self.host.leave(&self.locked),
        };
        cleaned
            .context("the host is not as it was; see `xptibench abort`")
            .and(left)
            .map_err(Error::Host)?;
        Ok(told)
    }

    fn advance(&mut self) -> anyhow::Result<Pause> {
        let state = self.locked.state()?;
        if !state.pending.is_empty() {
            stock::replenish(&self.locked, self.spare_image.as_deref())?;
            self.host.equip(&self.locked)?;
        }
        interrupt::catch()?;
        driver::drive(
            &mut self.locked,
            &mut *self.host,
            &state,
            self.tells_of_runs,
        )
    }

    fn finish(&mut self, host_is_clean: bool) -> anyhow::Result<Outcome> {
        // The report needs the room more than the image does.
        if self.locked.work().exists() {
            fs_err::remove_dir_all(self.locked.work())?;
        }
        let results = self.results()?;
        if host_is_clean {
            self.locked.record(&PlanEvent::Finished)?;
        }
        Ok(results)
    }

    fn results(&self) -> anyhow::Result<Outcome> {
        let dataset = import::folder::dataset(&self.locked)?;
        Ok(Outcome::Finished(Box::new(Results { dataset })))
    }

    fn stop(&mut self, error: anyhow::Error) -> Outcome {
        // With the disk full not even this can be written, and the next process sees to it.
        let _ = close_open_attempts(&mut self.locked);
        let _ = self.locked.record(&PlanEvent::Stopped {
            reason: format!("{error:#}"),
        });
        Outcome::Stopped(error)
    }
}

/// For boots that were cut off through no fault of their variant.
fn close_open_attempts(locked: &mut LockedFolder) -> anyhow::Result<()> {
    let state = locked.state()?;
    let mut open = state.attempts.iter().filter(|attempt| attempt.is_open());
    open.try_for_each(|attempt| locked.record(&PlanEvent::Interrupted { boot: attempt.boot }))
}
