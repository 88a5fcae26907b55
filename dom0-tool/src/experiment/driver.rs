//! The main loop of a plan: chooses the next action, has the host do it, and journals the result.

use anyhow::{Result, bail, ensure};

use super::next::{PlanAction, next_action};
use super::outcome::ExperimentOutcome;
use super::progress::ProgressReporter;
use crate::host::{self, AttemptEnd, Choice, Host};
use crate::import::folder::damage;
use crate::store::{Attempt, AttemptId, BootEnding, LockedFolder, PlanEvent, State};
use crate::sys::files::check_space;
use crate::sys::interrupt;

/// The run stops if QEMU is killed more often than this. The cause, such as the OOM killer, is
/// unlikely to go away by itself.
const MAX_QEMU_KILLS: u32 = 4;

struct Driver<'a> {
    locked: &'a mut LockedFolder,
    progress: ProgressReporter,
    kills: u32,
}

/// Runs the plan on from `initial`, the state that the previous process left.
///
/// Returns `None` once no slot is pending, or else the reboot that the plan is waiting for.
pub fn drive(
    locked: &mut LockedFolder,
    host: &mut dyn Host,
    initial: &State,
    shows_runs: bool,
) -> Result<Option<ExperimentOutcome>> {
    let parallel_jobs = host::parallel_jobs(&locked.plan);
    let progress = ProgressReporter::new(&locked.plan, initial, parallel_jobs, shows_runs);
    let is_pending = |attempt: &&Attempt| initial.pending.contains(&attempt.slot);
    for attempt in initial.attempts.iter().filter(is_pending) {
        if let Some(damage) = damage::of_attempt(&locked.plan, attempt) {
            progress.say(&format!("warning: {damage} Its slot will be booted again."));
        }
    }
    let mut driver = Driver {
        locked,
        progress,
        kills: 0,
    };
    let open = Vec::from_iter(initial.attempts.iter().filter(|it| it.is_open()));
    for (attempt, end) in host.recover(driver.locked, &open, &mut driver.progress)? {
        driver.record_end(attempt, end)?;
    }
    let mut under_way = Vec::new();
    loop {
        let state = driver.locked.state()?;
        driver.progress.refresh(driver.locked, &state);
        match next_action(&driver.locked.plan, &state, &under_way, parallel_jobs) {
            PlanAction::Finish => return Ok(None),
            PlanAction::GiveUp { slot, reason } => {
                driver.locked.record(&PlanEvent::GaveUp { slot, reason })?;
                driver.progress.gave_up(slot);
            }
            PlanAction::Attempt(waiting) => {
                interrupt::check()?;
                let slot = match host.choose(driver.locked, &state, &waiting)? {
                    Choice::Slot(slot) => slot,
                    Choice::NeedsBoot(instructions) => {
                        return Ok(Some(ExperimentOutcome::NeedsBoot(instructions)));
                    }
                };
                check_space(&driver.locked.root)?;
                let attempt = driver.locked.begin_attempt(&state, slot, host.boot_id()?)?;
                host.start(driver.locked, attempt, &mut driver.progress)?;
                under_way.push(slot);
            }
            PlanAction::Wait => {
                let Some((attempt, end)) = host.wait(driver.locked, &mut driver.progress)? else {
                    return Ok(Some(ExperimentOutcome::Rebooting));
                };
                under_way.retain(|slot| *slot != attempt.slot);
                driver.record_end(attempt, end)?;
            }
        }
    }
}

impl Driver<'_> {
    /// Journals how an attempt ended. An error stops the run.
    fn record_end(&mut self, AttemptId { boot, slot }: AttemptId, end: AttemptEnd) -> Result<()> {
        match end {
            AttemptEnd::Of(BootEnding::Complete) => {
                self.record_completion(AttemptId { boot, slot })
            }
            AttemptEnd::Of(BootEnding::Failed(reason)) => {
                // A full disk stops the run, so that the failure does not count against the variant.
                check_space(&self.locked.root)?;
                self.progress.boot_failed(slot, &reason);
                self.locked.record(&PlanEvent::Died { boot, reason })
            }
            AttemptEnd::Of(BootEnding::Refused(reason) | BootEnding::Stopped(reason)) => {
                check_space(&self.locked.root)?;
                bail!(reason)
            }
            AttemptEnd::Interrupted => self.locked.record(&PlanEvent::Interrupted { boot }),
            AttemptEnd::Killed(status) => {
                self.locked.record(&PlanEvent::Interrupted { boot })?;
                self.kills += 1;
                ensure!(
                    self.kills <= MAX_QEMU_KILLS,
                    "QEMU keeps being killed ({status}); is this machine short of memory?"
                );
                self.progress.boot_failed(
                    slot,
                    &format!("QEMU was killed ({status}); it will be run again"),
                );
                Ok(())
            }
        }
    }

    /// Stops the run if the journal of a boot that has just completed is damaged. Its slot would
    /// otherwise be booted again for ever.
    fn record_completion(&mut self, attempt: AttemptId) -> Result<()> {
        let boot = attempt.boot;
        if let Some(damage) = self.locked.damage_of(attempt)? {
            bail!(
                "boot {boot} has just ended, but {damage}; is something else writing in the folder?"
            );
        }
        self.locked.record(&PlanEvent::Completed { boot })
    }
}
