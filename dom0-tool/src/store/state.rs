//! Where a plan stands, worked out from its journals and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::journal::Reader;
use super::{Attempt, AttemptId, BootEvent, BootNumber, Folder, PlanEvent};
use crate::sys::files::as_argument;

#[derive(Default)]
pub struct State {
    pub attempts: Vec<Attempt>,
    /// By slot, with the reason.
    pub gave_up: BTreeMap<usize, String>,
    /// Slots that are neither complete nor given up, in the plan's order.
    pub pending: Vec<usize>,
    pub last: Option<PlanEvent>,
    /// Attempts that the plan's journal has lost, and that their own journals prove.
    pub unlisted: Vec<BootNumber>,
    /// Folders in `boots/` whose journals are of no attempt of this plan.
    pub strays: Vec<BootNumber>,
}

impl State {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
        // Listed first, so that a boot which begins meanwhile is not taken for unlisted.
        let mut on_disk = folder.boot_numbers()?;
        let journal = folder.journal_file();
        let events: Vec<(PlanEvent, _)> =
            Reader::new(&journal).timed().collect::<Result<_, _>>()?;
        // In format 1 a number could be given out again. The folder is then the last attempt's.
        let mut owners = BTreeMap::new();
        for (line, (event, _)) in events.iter().enumerate() {
            if let PlanEvent::Attempt { boot, .. } = event {
                owners.insert(*boot, line);
                on_disk.remove(boot);
            }
        }
        let mut state = Self::default();
        for boot in on_disk {
            state.adopt(folder, boot)?;
        }
        ensure!(
            journal.exists() || !state.attempts.is_empty(),
            "{} is missing, and no boot is left; restore the folder from a copy, or start over with `xptibench resume {}`",
            journal.display(),
            as_argument(&folder.root)
        );
        state.last = events.last().map(|(event, _)| event.clone());
        for (line, (event, time)) in events.into_iter().enumerate() {
            if let PlanEvent::Completed { boot } = event {
                state.amend(boot, |attempt| attempt.completed = time);
            }
            let PlanEvent::Attempt { boot, slot, from } = event else {
                state.apply(event, folder.plan.slots.len());
                continue;
            };
            ensure!(
                slot < folder.plan.slots.len(),
                "boot {boot} in {} is not of the plan beside it; restore the folder from a copy",
                folder.root.display()
            );
            let attempt = Attempt {
                began: time,
                ..Attempt::new(AttemptId { boot, slot }, from)
            };
            state.attempts.push(match owners[&boot] == line {
                true => attempt.read(folder)?,
                false => Attempt {
                    interrupted: true,
                    ..attempt
                },
            });
        }
        if !state.unlisted.is_empty() {
            state.attempts.sort_by_key(|attempt| attempt.boot);
        }
        state.pending = state.unsettled(folder.plan.slots.len());
        Ok(state)
    }

    /// Takes in a boot's folder that the plan's journal does not name.
    fn adopt(&mut self, folder: &Folder, boot: BootNumber) -> Result<()> {
        let attempt = match Reader::new(&folder.boot_journal(boot)).next() {
            // The folder is made just before the attempt is recorded.
            None => return Ok(()),
            Some(Ok(BootEvent::Started { slot, boot_id, .. }))
                if slot < folder.plan.slots.len() =>
            {
                Some(Attempt::new(AttemptId { boot, slot }, boot_id).read(folder)?)
            }
            Some(_) => None,
        };
        match attempt.filter(|attempt| attempt.damage.is_none()) {
            Some(attempt) => {
                self.unlisted.push(boot);
                self.attempts.push(Attempt {
                    interrupted: !attempt.is_complete(),
                    ..attempt
                });
            }
            None => self.strays.push(boot),
        }
        Ok(())
    }

    fn apply(&mut self, event: PlanEvent, slots: usize) {
        match event {
            PlanEvent::Completed { boot } => self.amend(boot, Attempt::expect_complete),
            PlanEvent::Interrupted { boot } => {
                self.amend(boot, |attempt| attempt.interrupted = true)
            }
            PlanEvent::Died { boot, reason } => {
                self.amend(boot, |attempt| attempt.died = Some(reason))
            }
            PlanEvent::GaveUp { slot, reason } if slot < slots => {
                drop(self.gave_up.insert(slot, reason))
            }
            PlanEvent::Retry => {
                self.gave_up.clear();
                for attempt in &mut self.attempts {
                    attempt.forgiven = attempt.died.is_some();
                }
            }
            // Every slot that had not been given up had a complete boot then.
            PlanEvent::Finished => {
                for slot in self.unsettled(slots) {
                    let last = self
                        .attempts
                        .iter_mut()
                        .rfind(|attempt| attempt.slot == slot);
                    last.map(Attempt::expect_complete);
                }
            }
            _ => {}
        }
    }

    fn amend(&mut self, boot: BootNumber, change: impl FnOnce(&mut Attempt)) {
        self.attempts
            .iter_mut()
            .rfind(|attempt| attempt.boot == boot)
            .map(change);
    }

    fn unsettled(&self, slots: usize) -> Vec<usize> {
        let complete = self.attempts.iter().filter(|attempt| attempt.is_complete());
        let mut settled: BTreeSet<usize> = complete.map(|attempt| attempt.slot).collect();
        settled.extend(self.gave_up.keys());
        (0..slots).filter(|slot| !settled.contains(slot)).collect()
    }

    /// The one boot of a slot whose samples go into the analysis.
    pub fn analysed(&self, slot: usize) -> Option<&Attempt> {
        self.attempts
            .iter()
            .find(|attempt| attempt.slot == slot && attempt.is_complete())
    }

    /// Damage can reopen a plan that once finished.
    pub fn is_finished(&self) -> bool {
        self.last == Some(PlanEvent::Finished) && self.pending.is_empty()
    }
}
