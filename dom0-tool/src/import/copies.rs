//! Tells an input that repeats another's boots from one that adds boots under the same names.
//!
//! A boot that a plan named is the same boot wherever it turns up, so a second sample of it is a
//! copy whatever its value. Any other name, such as `1`, means something only within its input: two
//! sittings may each number their boots from 1. There, an input is a copy if it agrees with the
//! other on every sample of some variant that both have.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Loaded, is_named_by_a_plan};
use crate::dataset::{BootId, Dataset, Sample, Text};

/// How one input stands to an earlier one.
pub(super) enum Overlap {
    None,
    /// They use the same names for different boots.
    Names,
    /// The positions of a run of the earlier input and of its copy.
    Copy([usize; 2]),
    /// One holds the means of this boot, and the other its samples or its means.
    Means(Text),
}

#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    names: [&'a str; 4],
    host: Option<&'a str>,
    repeat: u32,
}

fn keyed(dataset: &Dataset) -> impl Iterator<Item = (Key<'_>, (usize, Sample<'_>))> {
    let runs = dataset.runs.iter().enumerate();
    let samples = runs.flat_map(|(place, run)| run.samples().map(move |sample| (place, sample)));
    samples.map(|(place, sample)| {
        let BootId {
            variant,
            host,
            name,
            ..
        } = &*sample.run.boot;
        let key = Key {
            names: [
                variant,
                name,
                &sample.run.workload,
                &sample.measurement.metric,
            ],
            // A copy may have lost its `host` column.
            host: host.as_deref().filter(|_| !is_named_by_a_plan(name)),
            repeat: sample.repeat,
        };
        (key, (place, sample))
    })
}

/// An input, ready to be held against each earlier one.
pub(super) struct Index<'a> {
    input: &'a Loaded,
    samples: HashMap<Key<'a>, (usize, Sample<'a>)>,
}

impl<'a> Index<'a> {
    pub fn of(input: &'a Loaded) -> Self {
        Self {
            input,
            samples: keyed(&input.dataset).collect(),
        }
    }

    pub fn overlap(&self, earlier: &'a Loaded) -> Overlap {
        if let Some(boot) = averaged(earlier, self.input).or_else(|| averaged(self.input, earlier))
        {
            return Overlap::Means(boot.clone());
        }
        // For each variant: its first shared sample, and whether all its shared samples agree.
        let mut shared = IndexMap::new();
        for (key, (place, sample)) in keyed(&earlier.dataset) {
            let Some(&(other_place, other)) = self.samples.get(&key) else {
                continue;
            };
            let (places, boot) = ([place, other_place], &sample.run.boot);
            if is_named_by_a_plan(&boot.name) {
                return Overlap::Copy(places);
            }
            shared.entry(&boot.variant).or_insert((places, true)).1 &= sample.value == other.value;
        }
        match shared.values().find(|(_, agree)| *agree) {
            Some(&(places, _)) => Overlap::Copy(places),
            None if shared.is_empty() => Overlap::None,
            None => Overlap::Names,
        }
    }
}

/// A boot whose means are in `export`, and which `other` has too.
fn averaged<'a>(export: &Loaded, other: &'a Loaded) -> Option<&'a Text> {
    let boots: HashSet<_> = export.averaged_boots.iter().collect();
    let sampled = other.dataset.samples().map(|sample| &sample.run.boot.name);
    sampled
        .chain(&other.averaged_boots)
        .find(|name| boots.contains(name))
}

/// Keeps the boots of input `number` apart from those of the same names in other inputs.
pub(super) fn rename_boots(input: &mut Dataset, number: usize) {
    let mut renamed = HashMap::new();
    let of_runs = input.runs.iter_mut().map(|run| &mut run.boot);
    let boots = of_runs.chain(input.boots.iter_mut().map(|boot| &mut boot.id));
    for boot in boots.filter(|boot| !is_named_by_a_plan(&boot.name)) {
        let new = renamed.entry(Arc::clone(boot)).or_insert_with(|| {
            let name = format!("{} of input {number}", boot.name).into();
            Arc::new(BootId {
                name,
                paired_round: (boot.paired_round.as_ref())
                    .map(|round| format!("{round} of input {number}").into()),
                ..BootId::clone(boot)
            })
        });
        *boot = Arc::clone(new);
    }
}
