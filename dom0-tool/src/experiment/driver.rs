//! The one loop: asks what is next, has the host do it, and journals what came of it.

use anyhow::{Result, bail, ensure};

use super::next::{Next, next};
use super::progress::Progress;
use crate::host::{self, AttemptEnd, Choice, Host};
use crate::import::folder::damage;
use crate::store::{Attempt, AttemptId, BootEnding, LockedFolder, PlanEvent, State};
use crate::sys::files::check_space;
use crate::sys::interrupt;

/// Something that keeps killing QEMU, such as a lack of memory, will not stop by itself.
const MOST_KILLS: u32 = 4;

/// Why this process has no more to do.
pub enum Pause {
    Finished,
    Rebooting,
    NeedsBoot(String),
}

struct Driver<'a> {
    locked: &'a mut LockedFolder,
    progress: Progress,
    kills: u32,
}

/// `found` is the state that the last process left.
pub fn drive(
    locked: &mut LockedFolder,
    host: &mut dyn Host,
    found: &State,
    tells_of_runs: bool,
) -> Result<Pause> {
    let parallel_jobs = host::parallel_jobs(&locked.plan);
    let mut progress = Progress::new(&locked.plan, found, parallel_jobs);
    progress.tells_of_runs = tells_of_runs;
    for attempt in found
        .attempts
        .iter()
        .filter(|attempt| found.pending.contains(&attempt.slot))
    {
        if let Some(sentence) = damage::of_attempt(&locked.plan, attempt) {
            progress.say(&format!(
                "warning: {sentence} Its slot will be booted again."
            ));
        }
    }
    let mut driver = Driver {
        locked,
        progress,
        kills: 0,
    };
    let open: Vec<&Attempt> = found
        .attempts
        .iter()
        .filter(|attempt| attempt.is_open())
        .collect();
    for (attempt, end) in host.recover(driver.locked, &open, &mut driver.progress)? {
        driver.settle(attempt, end)?;
    }
    let mut under_way = Vec::new();
    loop {
        let state = driver.locked.state()?;
        driver.progress.between_steps(driver.locked, &state);
        match next(&driver.locked.plan, &state, &under_way, parallel_jobs) {
            Next::Finish => return Ok(Pause::Finished),
            Next::GiveUp { slot, reason } => {
                driver.locked.record(&PlanEvent::GaveUp { slot, reason })?;
                driver.progress.gave_up(slot);
            }
            Next::Attempt(waiting) => {
                interrupt::check()?;
                let slot = match host.choose(driver.locked, &state, &waiting)? {
                    Choice::Slot(slot) => slot,
                    Choice::NeedsBoot(instructions) => return Ok(Pause::NeedsBoot(instructions)),
                };
                check_space(&driver.locked.root)?;
                let attempt = driver.locked.begin_attempt(&state, slot, host.boot_id()?)?;
                host.start(driver.locked, attempt, &mut driver.progress)?;
                under_way.push(slot);
            }
            Next::Wait => {
                let Some((attempt, end)) = host.wait(driver.locked, &mut driver.progress)? else {
                    return Ok(Pause::Rebooting);
                };
                under_way.retain(|slot| *slot != attempt.slot);
                driver.settle(attempt, end)?;
            }
        }
    }
}

impl Driver<'_> {
    /// Records what follows from an attempt's end. An error stops the run.
    fn settle(&mut self, AttemptId { boot, slot }: AttemptId, end: AttemptEnd) -> Result<()> {
        match end {
            AttemptEnd::Of(BootEnding::Complete) => self.accept(AttemptId { boot, slot }),
            AttemptEnd::Of(BootEnding::Failed(reason)) => {
                // A full disk is not the variant's doing.
                check_space(&self.locked.root)?;
                self.progress.died(slot, &reason);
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
                    self.kills <= MOST_KILLS,
                    "QEMU keeps being killed ({status}); is this machine short of memory?"
                );
                self.progress.died(
                    slot,
                    &format!("QEMU was killed ({status}); it will be run again"),
                );
                Ok(())
            }
        }
    }

    /// A boot that says it is complete and cannot prove it would be made again without end.
    fn accept(&mut self, attempt: AttemptId) -> Result<()> {
        let boot = attempt.boot;
        if let Some(damage) = self.locked.damage_of(attempt)? {
            bail!(
                "boot {boot} has just ended, but {damage}; is something else writing in the folder?"
            );
        }
        self.locked.record(&PlanEvent::Completed { boot })
    }
}
