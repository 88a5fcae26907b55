//! Works out a plan's progress from its journals, which are the only stored state.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::journal::Reader;
use super::{Attempt, AttemptId, BootEvent, BootNumber, Folder, PlanEvent};
use crate::sys::files::as_argument;

#[derive(Default)]
pub struct State {
    pub attempts: Vec<Attempt>,
    /// The slots that were given up, each with the reason.
    pub gave_up: BTreeMap<usize, String>,
    /// Slots that are neither complete nor given up, in the plan's order.
    pub pending: Vec<usize>,
    pub last: Option<PlanEvent>,
    /// Boots that are missing from the plan's journal, but whose boot journals show that they are
    /// valid.
    pub unlisted: Vec<BootNumber>,
    /// Folders in `boots/` whose journals do not belong to any attempt of this plan.
    pub strays: Vec<BootNumber>,
}

impl State {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
        // List the folders before reading the journal, so that a boot which starts in between is
        // not mistaken for an unlisted one.
        let mut on_disk = folder.boot_numbers()?;
        let journal = folder.journal_file();
        let events: Vec<(PlanEvent, _)> =
            Reader::new(&journal).timed().collect::<Result<_, _>>()?;
        // Format 1 could reuse a boot number. The boot's folder then belongs to the last attempt
        // with it.
        let mut last_attempt_line = BTreeMap::new();
        for (line, (event, _)) in events.iter().enumerate() {
            if let PlanEvent::Attempt { boot, .. } = event {
                last_attempt_line.insert(*boot, line);
                on_disk.remove(boot);
            }
        }
        let mut state = Self::default();
        for boot in on_disk {
            state.recover_unlisted(folder, boot)?;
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
                state.update(boot, |attempt| attempt.completed = time);
            }
            let PlanEvent::Attempt { boot, slot, from } = event else {
                state.apply(event, folder.plan.slots.len());
                continue;
            };
            ensure!(
                slot < folder.plan.slots.len(),
                "boot {boot} in {} does not belong to that folder's plan; restore the folder from a copy",
                folder.root.display()
            );
            let attempt = Attempt {
                began: time,
                ..Attempt::new(AttemptId { boot, slot }, from)
            };
            state.attempts.push(match last_attempt_line[&boot] == line {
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
        state.pending = state.pending_slots(folder.plan.slots.len());
        Ok(state)
    }

    /// Recovers an attempt from a boot folder that the plan's journal does not list, or records a
    /// stray.
    fn recover_unlisted(&mut self, folder: &Folder, boot: BootNumber) -> Result<()> {
        let attempt = match Reader::new(&folder.boot_journal(boot)).next() {
            // A boot's folder is created just before its attempt is recorded, so it can be empty.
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
            PlanEvent::Completed { boot } => self.update(boot, Attempt::expect_complete),
            PlanEvent::Interrupted { boot } => {
                self.update(boot, |attempt| attempt.interrupted = true)
            }
            PlanEvent::Died { boot, reason } => {
                self.update(boot, |attempt| attempt.died = Some(reason))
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
            // When the plan finished, every slot that had not been given up had a complete boot.
            PlanEvent::Finished => {
                for slot in self.pending_slots(slots) {
                    let last = self.attempts.iter_mut().rfind(|it| it.slot == slot);
                    last.map(Attempt::expect_complete);
                }
            }
            _ => {}
        }
    }

    fn update(&mut self, boot: BootNumber, change: impl FnOnce(&mut Attempt)) {
        let last = self.attempts.iter_mut().rfind(|it| it.boot == boot);
        last.map(change);
    }

    fn pending_slots(&self, slots: usize) -> Vec<usize> {
        let complete = self.attempts.iter().filter(|attempt| attempt.is_complete());
        let mut settled: BTreeSet<usize> = complete.map(|attempt| attempt.slot).collect();
        settled.extend(self.gave_up.keys());
        (0..slots).filter(|slot| !settled.contains(slot)).collect()
    }

    /// Returns the boot of a slot whose samples are analysed, which is its first complete one.
    pub fn analysed(&self, slot: usize) -> Option<&Attempt> {
        self.attempts
            .iter()
            .find(|attempt| attempt.slot == slot && attempt.is_complete())
    }

    /// Whether the plan is finished. A plan that once finished is unfinished again if a boot is
    /// damaged.
    pub fn is_finished(&self) -> bool {
        self.last == Some(PlanEvent::Finished) && self.pending.is_empty()
    }
}
