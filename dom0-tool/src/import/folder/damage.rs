//! Describes the parts of a results folder that are damaged and could not be read.

use itertools::Itertools;

use crate::dataset::Warning;
use crate::plan::Plan;
use crate::store::{Attempt, State};

/// Returns the text of the warning about one boot, if that boot is damaged.
pub fn of_attempt(plan: &Plan, attempt: &Attempt) -> Option<String> {
    Some(damaged_boot(plan, attempt, false)?.to_string())
}

/// Returns the text of every warning about damage to the folder.
pub fn of_folder(plan: &Plan, state: &State) -> Vec<String> {
    warnings(plan, state).map(|it| it.to_string()).collect()
}

pub(super) fn warnings(plan: &Plan, state: &State) -> impl Iterator<Item = Warning> {
    let damaged = (state.attempts.iter())
        .filter_map(|attempt| damaged_boot(plan, attempt, state.pending.contains(&attempt.slot)));
    let unlisted = (!state.unlisted.is_empty())
        .then(|| Warning::TruncatedJournal(state.unlisted.iter().join(", ")));
    let foreign = (state.strays.iter()).map(|name| Warning::ForeignBootFolder(name.to_string()));
    damaged.chain(unlisted).chain(foreign)
}

fn damaged_boot(plan: &Plan, attempt: &Attempt, is_pending: bool) -> Option<Warning> {
    Some(Warning::DamagedBoot {
        reason: attempt.damage.as_ref()?.to_string(),
        boot: attempt.boot.to_string(),
        variant: plan.variant_of(attempt.slot).name.clone(),
        round: plan.slots[attempt.slot].round,
        is_pending,
    })
}
