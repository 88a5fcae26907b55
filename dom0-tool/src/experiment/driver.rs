//! The one loop: asks what is next, has the host do it, and journals what came of it.

use anyhow::{Result, bail, ensure};

use super::next::{Next, next};
use super::progress::Progress;
use crate::host::{self, Choice, End, Host};
use crate::import::folder::damage;
use crate::store::{Attempt, AttemptId, Ending, Event, Held, State};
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
    held: &'a mut Held,
    progress: Progress,
    kills: u32,
}

/// `found` is the state that the last process left.
pub fn drive(
    held: &mut Held,
    host: &mut dyn Host,
    found: &State,
    tells_of_runs: bool,
) -> Result<Pause> {
    let lanes = host::lanes(&held.plan);
    let mut progress = Progress::new(&held.plan, found, lanes);
    progress.tells_of_runs = tells_of_runs;
    for attempt in found
        .attempts
        .iter()
        .filter(|attempt| found.pending.contains(&attempt.slot))
    {
        if let Some(sentence) = damage::of_attempt(&held.plan, attempt) {
            progress.say(&format!(
                "warning: {sentence} Its slot will be booted again."
            ));
        }
    }
    let mut driver = Driver {
        held,
        progress,
        kills: 0,
    };
    let open: Vec<&Attempt> = found
        .attempts
        .iter()
        .filter(|attempt| attempt.is_open())
        .collect();
    for (attempt, end) in host.recover(driver.held, &open, &mut driver.progress)? {
        driver.settle(attempt, end)?;
    }
    let mut under_way = Vec::new();
    loop {
        let state = driver.held.state()?;
        driver.progress.between_steps(driver.held, &state);
        match next(&driver.held.plan, &state, &under_way, lanes) {
            Next::Finish => return Ok(Pause::Finished),
            Next::GiveUp { slot, reason } => {
                driver.held.record(&Event::GaveUp { slot, reason })?;
                driver.progress.gave_up(slot);
            }
            Next::Attempt(waiting) => {
                interrupt::check()?;
                let slot = match host.choose(driver.held, &state, &waiting)? {
                    Choice::Slot(slot) => slot,
                    Choice::NeedsBoot(instructions) => return Ok(Pause::NeedsBoot(instructions)),
                };
                check_space(&driver.held.root)?;
                let attempt = driver.held.begin_attempt(&state, slot, host.boot_id()?)?;
                host.start(driver.held, attempt, &mut driver.progress)?;
                under_way.push(slot);
            }
            Next::Wait => {
                let Some((attempt, end)) = host.wait(driver.held, &mut driver.progress)? else {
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
    fn settle(&mut self, AttemptId { boot, slot }: AttemptId, end: End) -> Result<()> {
        match end {
            End::Of(Ending::Complete) => self.accept(AttemptId { boot, slot }),
            End::Of(Ending::Failed(reason)) => {
                // A full disk is not the variant's doing.
                check_space(&self.held.root)?;
                self.progress.died(slot, &reason);
                self.held.record(&Event::Died { boot, reason })
            }
            End::Of(Ending::Refused(reason) | Ending::Stopped(reason)) => {
                check_space(&self.held.root)?;
                bail!(reason)
            }
            End::Interrupted => self.held.record(&Event::Interrupted { boot }),
            End::Killed(status) => {
                self.held.record(&Event::Interrupted { boot })?;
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
        if let Some(damage) = self.held.damage_of(attempt)? {
            bail!(
                "boot {boot} has just ended, but {damage}; is something else writing in the folder?"
            );
        }
        self.held.record(&Event::Completed { boot })
    }
}
