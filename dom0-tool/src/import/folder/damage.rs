//! Sentences on what is wrong with a results folder itself.

use itertools::Itertools;

use crate::plan::Plan;
use crate::store::{Attempt, State};

pub fn of_attempt(plan: &Plan, attempt: &Attempt) -> Option<String> {
    Some(format!(
        "Boot {} ({}, round {}) is damaged and left out: {}.",
        attempt.boot,
        plan.variant_of(attempt.slot).name,
        plan.slots[attempt.slot].round,
        attempt.damage.as_ref()?
    ))
}

pub fn of_folder(plan: &Plan, state: &State) -> Vec<String> {
    let damaged = state.attempts.iter().filter_map(|attempt| {
        let sequel = match state.pending.contains(&attempt.slot) {
            true => " `xptibench resume` boots it again.",
            false => "",
        };
        Some(of_attempt(plan, attempt)? + sequel)
    });
    let unlisted = (!state.unlisted.is_empty()).then(|| {
        format!(
            "The folder's journal.jsonl is missing or cut short. These boots were found by their own journals, but any record of failed boots is lost: {}.",
            state.unlisted.iter().join(", ")
        )
    });
    let strays = (state.strays.iter())
        .map(|boot| format!("boots/{boot} holds no boot of this plan, and is left out."));
    damaged.chain(unlisted).chain(strays).collect()
}
