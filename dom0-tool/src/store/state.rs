//! Where a plan stands, worked out from its journals and nothing else.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use xptibench_agent::protocol::GuestFacts;

use super::journal::Reader;
use super::{BootNumber, Ending, Event, Folder, HostFacts, RunResult, Step};

/// One physical boot.
pub struct Attempt {
    pub boot: BootNumber,
    pub slot: usize,
    /// Linux's id of the boot during which this one was decided on.
    pub from: String,
    pub steps: Vec<Step>,
    pub interrupted: bool,
    pub died: Option<String>,
}

impl Attempt {
    pub fn ending(&self) -> Option<&Ending> {
        match self.steps.last()? {
            Step::Ended { ending } => Some(ending),
            _ => None,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.ending() == Some(&Ending::Complete)
    }

    /// Nothing has been concluded about it yet.
    pub fn is_open(&self) -> bool {
        !self.is_complete() && !self.interrupted && self.died.is_none()
    }

    pub fn host(&self) -> Option<&HostFacts> {
        self.steps.iter().find_map(|step| match step {
            Step::Verified { host } => Some(&**host),
            _ => None,
        })
    }

    pub fn guest(&self) -> Option<&GuestFacts> {
        self.steps.iter().find_map(|step| match step {
            Step::GuestUp { guest } => Some(guest),
            _ => None,
        })
    }

    pub fn results(&self) -> impl Iterator<Item = (usize, &RunResult)> {
        self.steps.iter().filter_map(|step| match step {
            Step::RunFinished { run, result } => Some((*run, &**result)),
            _ => None,
        })
    }
}

#[derive(Default)]
pub struct State {
    pub attempts: Vec<Attempt>,
    /// By slot, with the reason.
    pub gave_up: BTreeMap<usize, String>,
    /// Slots that are neither complete nor given up, in the plan's order.
    pub pending: Vec<usize>,
    pub last: Option<Event>,
}

impl State {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
        let mut state = Self::default();
        let slots = &folder.plan.slots;
        for event in Reader::<Event>::new(&folder.journal_file()).news()? {
            state.last = Some(event.clone());
            match event {
                Event::Attempt { boot, slot, from } => {
                    let steps = Reader::new(&folder.boot_journal(boot)).news()?;
                    let attempt = Attempt {
                        boot,
                        slot,
                        from,
                        steps,
                        interrupted: false,
                        died: None,
                    };
                    let in_plan = |runs: usize| attempt.results().all(|(run, _)| run < runs);
                    ensure!(
                        slots.get(slot).is_some_and(|slot| in_plan(slot.runs.len())),
                        "boot {boot} in {} is not of the plan beside it; restore the folder from a copy",
                        folder.root.display()
                    );
                    state.attempts.push(attempt);
                }
                Event::Interrupted { boot } => {
                    state.amend(boot, |attempt| attempt.interrupted = true)
                }
                Event::Died { boot, reason } => {
                    state.amend(boot, |attempt| attempt.died = Some(reason))
                }
                Event::GaveUp { slot, reason } if slot < slots.len() => {
                    drop(state.gave_up.insert(slot, reason))
                }
                _ => {}
            }
        }
        let settled =
            |slot: &usize| state.gave_up.contains_key(slot) || state.counted(*slot).is_some();
        state.pending = (0..slots.len()).filter(|slot| !settled(slot)).collect();
        Ok(state)
    }

    fn amend(&mut self, boot: BootNumber, change: impl FnOnce(&mut Attempt)) {
        self.attempts
            .iter_mut()
            .rfind(|attempt| attempt.boot == boot)
            .map(change);
    }

    /// The one boot of a slot whose samples go into the analysis.
    pub fn counted(&self, slot: usize) -> Option<&Attempt> {
        self.attempts
            .iter()
            .find(|attempt| attempt.slot == slot && attempt.is_complete())
    }
}
