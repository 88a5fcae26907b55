//! Whether boots are paired by round. That follows from what the input states, never from its values.

use std::collections::HashMap;

use crate::dataset::{Dataset, Method};

/// The method for the whole report, and a warning if rounds were stated but cannot be used.
pub(super) fn method(dataset: &Dataset) -> (Method, Option<String>) {
    let boots = || dataset.samples().map(|sample| &*sample.run.boot);
    if boots().all(|boot| boot.paired_round.is_none()) {
        return (Method::Welch, None);
    }
    let mut seen = HashMap::new();
    let obstacle = boots().find_map(|boot| {
        let (variant, name) = (&boot.variant, &boot.name);
        let Some(round) = &boot.paired_round else {
            return Some(format!(
                "boot {name} of {variant} has no round. Report on paired inputs by themselves"
            ));
        };
        (*seen.entry((variant, &boot.host, round)).or_insert(name) != name).then(|| {
            format!("round {round} has two boots of {variant}. Give each round a name of its own")
        })
    });
    match obstacle {
        None => (Method::Paired, None),
        Some(obstacle) => (
            Method::Welch,
            Some(format!("No boots are paired by round, because {obstacle}.")),
        ),
    }
}
