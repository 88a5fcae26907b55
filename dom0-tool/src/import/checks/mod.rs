//! Checks that turn what was recorded into warnings. The readers beside this module only read.
//!
//! These checks need a plan, a journal or the separate inputs, none of which a dataset keeps. The
//! checks that need only a dataset are in `analysis::checks`.

pub(super) mod environment;
pub(super) mod levels;
mod mitigations;
pub(super) mod runs;
pub mod variants;

use crate::dataset::Warning;
use crate::plan::Plan;
use crate::store::Attempt;

/// Runs every check that compares the analysed boots of one results folder.
pub(super) fn boots(plan: &Plan, boots: &[&Attempt]) -> Vec<Warning> {
    let checks = [variants::check, environment::check, mitigations::check];
    checks.iter().flat_map(|check| check(plan, boots)).collect()
}
