//! Chooses what a plan does next, from the plan and its journals alone.

use crate::plan::Plan;
use crate::store::{Attempt, State};

/// A slot is given up when this many of its boots have failed, which limits a host's reboots.
pub const MAX_FAILED_BOOTS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum PlanAction {
    GiveUp {
        slot: usize,
        reason: String,
    },
    /// Attempt any one of these slots. The first is preferred.
    Attempt(Vec<usize>),
    /// Wait for an attempt in progress to end.
    Wait,
    Finish,
}

/// `under_way` lists the slots whose attempts are in progress, at most `parallel_jobs` of them.
pub fn next_action(
    plan: &Plan,
    state: &State,
    under_way: &[usize],
    parallel_jobs: usize,
) -> PlanAction {
    let pending = state.pending.iter().copied();
    let waiting: Vec<usize> = pending.filter(|slot| !under_way.contains(slot)).collect();
    if let Some(give_up) = give_up(plan, state, &waiting) {
        give_up
    } else if !waiting.is_empty() && under_way.len() < parallel_jobs {
        PlanAction::Attempt(waiting)
    } else if under_way.is_empty() {
        PlanAction::Finish
    } else {
        PlanAction::Wait
    }
}

/// Finds a waiting slot whose boots have failed too often. If a variant has never reached a
/// workload, the failures in any of its slots count against all of them.
fn give_up(plan: &Plan, state: &State, waiting: &[usize]) -> Option<PlanAction> {
    let mut failures: Vec<Vec<&Attempt>> = vec![Vec::new(); plan.variants.len()];
    let mut may_work = vec![false; plan.variants.len()];
    for attempt in &state.attempts {
        let variant = plan.slots[attempt.slot].variant;
        failures[variant].extend(attempt.counts_as_death().then_some(attempt));
        may_work[variant] |= attempt.journal.reached_a_workload || attempt.is_open();
    }
    waiting.iter().find_map(|&slot| {
        let variant = plan.slots[slot].variant;
        let last_allowed = (failures[variant].iter())
            .filter(|failure| failure.slot == slot || !may_work[variant])
            .nth(MAX_FAILED_BOOTS - 1)?;
        let reason = last_allowed.died.clone()?;
        Some(PlanAction::GiveUp { slot, reason })
    })
}
