//! "What next?", answered from the plan and its journals alone.

use crate::plan::Plan;
use crate::store::{Attempt, State};

/// How often a slot's boot may die before the slot is given up.
pub const TRIES: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Next {
    GiveUp {
        slot: usize,
        reason: String,
    },
    /// Any of these slots, best the first.
    Attempt(Vec<usize>),
    /// For an attempt that is under way.
    Wait,
    Finish,
}

/// `under_way` are the slots of the open attempts, of which there may be `lanes`.
/// A slot gets no more than [`TRIES`] attempts that end by
/// themselves, which is what bounds a host's reboots.
pub fn next(plan: &Plan, state: &State, under_way: &[usize], parallel_jobs: usize) -> Next {
    let pending = state.pending.iter().copied();
    let waiting: Vec<usize> = pending.filter(|slot| !under_way.contains(slot)).collect();
    if let Some(give_up) = give_up(plan, state, &waiting) {
        give_up
    } else if !waiting.is_empty() && under_way.len() < parallel_jobs {
        Next::Attempt(waiting)
    } else if under_way.is_empty() {
        Next::Finish
    } else {
        Next::Wait
    }
}

/// A variant that has died [`TRIES`] times without ever reaching a workload loses all its slots.
fn give_up(plan: &Plan, state: &State, waiting: &[usize]) -> Option<Next> {
    let mut deaths: Vec<Vec<&Attempt>> = vec![Vec::new(); plan.variants.len()];
    let mut has_hope = vec![false; plan.variants.len()];
    for attempt in &state.attempts {
        let variant = plan.slots[attempt.slot].variant;
        deaths[variant].extend(attempt.counts_as_death().then_some(attempt));
        has_hope[variant] |= attempt.journal.reached_a_workload || attempt.is_open();
    }
    waiting.iter().find_map(|&slot| {
        let variant = plan.slots[slot].variant;
        let against = |death: &&&Attempt| death.slot == slot || !has_hope[variant];
        let mut fatal = deaths[variant].iter().filter(against).skip(TRIES - 1);
        let reason = fatal.next()?.died.clone()?;
        Some(Next::GiveUp { slot, reason })
    })
}
