//! Distinguishes an input that duplicates another's boots from one that has new boots with the same
//! names.
//!
//! A boot name that a plan generated is globally unique, so a second sample of that boot is a
//! duplicate whatever its value. Any other name, such as `1`, is unique only within its input,
//! because two experiments may each number their boots from 1. With such names, an input is a
//! duplicate if it agrees with the other input on every shared sample of some variant.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{Loaded, is_named_by_a_plan};
use crate::dataset::{BootId, Dataset, Sample, Text};

/// The relation between an input and an earlier one.
pub(super) enum Overlap {
    None,
    /// The inputs use the same names for different boots.
    Names,
    /// The input is a duplicate. These are the indices of one run in the earlier input and in this
    /// one.
    Copy([usize; 2]),
    /// One input is an export with the means of this boot, and the other input has the same boot.
    Means(Text),
}

#[derive(PartialEq, Eq, Hash)]
struct SampleKey<'a> {
    names: [&'a str; 4],
    host: Option<&'a str>,
    repeat: u32,
}

fn keyed(dataset: &Dataset) -> impl Iterator<Item = (SampleKey<'_>, (usize, Sample<'_>))> {
    let runs = dataset.runs.iter().enumerate();
    let samples =
        runs.flat_map(|(position, run)| run.samples().map(move |sample| (position, sample)));
    samples.map(|(position, sample)| {
        let (run, boot) = (sample.run, &*sample.run.boot);
        let key = SampleKey {
            names: [
                &boot.variant,
                &boot.name,
                &run.workload,
                &sample.measurement.metric,
            ],
            // A copy may have lost its `host` column.
            host: (boot.host.as_deref()).filter(|_| !is_named_by_a_plan(&boot.name)),
            repeat: sample.repeat,
        };
        (key, (position, sample))
    })
}

/// An input's samples, indexed so that they can be compared with each earlier input.
pub(super) struct SampleIndex<'a> {
    input: &'a Loaded,
    samples: HashMap<SampleKey<'a>, (usize, Sample<'a>)>,
}

impl<'a> SampleIndex<'a> {
    pub fn of(input: &'a Loaded) -> Self {
        Self {
            input,
            samples: keyed(&input.dataset).collect(),
        }
    }

    pub fn overlap(&self, earlier: &'a Loaded) -> Overlap {
        if let Some(boot) =
            boot_averaged_in(earlier, self.input).or_else(|| boot_averaged_in(self.input, earlier))
        {
            return Overlap::Means(boot.clone());
        }
        // Record each variant's first shared sample, and whether all of its shared samples agree.
        let mut shared = IndexMap::new();
        for (key, (position, sample)) in keyed(&earlier.dataset) {
            let Some(&(other_position, other)) = self.samples.get(&key) else {
                continue;
            };
            let (positions, boot) = ([position, other_position], &sample.run.boot);
            if is_named_by_a_plan(&boot.name) {
                return Overlap::Copy(positions);
            }
            shared.entry(&boot.variant).or_insert((positions, true)).1 &=
                sample.value == other.value;
        }
        match shared.values().find(|(_, agree)| *agree) {
            Some(&(positions, _)) => Overlap::Copy(positions),
            None if shared.is_empty() => Overlap::None,
            None => Overlap::Names,
        }
    }
}

/// Returns a boot whose means are in `export`, and which `other` also has.
fn boot_averaged_in<'a>(export: &Loaded, other: &'a Loaded) -> Option<&'a Text> {
    let boots: HashSet<_> = export.averaged_boots.iter().collect();
    let sampled = other.dataset.samples().map(|sample| &sample.run.boot.name);
    sampled
        .chain(&other.averaged_boots)
        .find(|name| boots.contains(name))
}

/// Renames the boots of input `number`, so that they do not collide with those of other inputs.
pub(super) fn rename_boots(input: &mut Dataset, number: usize) {
    let qualify = |name: &Text| format!("{name} of input {number}").into();
    input.rename_boots(|boot| match is_named_by_a_plan(&boot.name) {
        true => boot.clone(),
        false => BootId {
            name: qualify(&boot.name),
            paired_round: boot.paired_round.as_ref().map(qualify),
            ..boot.clone()
        },
    });
}
