//! Decides whether boots are paired by round. The decision depends on what the input states, and
//! never on its values.

use std::collections::HashMap;

use crate::dataset::{Dataset, Method, Warning};

/// Returns the method for the whole report, and a warning if the input states rounds that cannot be
/// used.
pub fn method(dataset: &Dataset) -> (Method, Option<Warning>) {
    let boots = || dataset.samples().map(|sample| &*sample.run.boot);
    if boots().all(|boot| boot.paired_round.is_none()) {
        return (Method::Welch, None);
    }
    let mut seen = HashMap::new();
    let obstacle = boots().find_map(|boot| {
        let (variant, name) = (&boot.variant, &boot.name);
        let Some(round) = &boot.paired_round else {
            return Some(Warning::BootWithoutRound(name.clone(), variant.clone()));
        };
        (*seen.entry((variant, &boot.host, round)).or_insert(name) != name)
            .then(|| Warning::RoundWithTwoBoots(round.clone(), variant.clone()))
    });
    match obstacle {
        None => (Method::Paired, None),
        warning => (Method::Welch, warning),
    }
}
