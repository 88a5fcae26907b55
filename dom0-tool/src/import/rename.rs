//! Implements `NAME=INPUT`, which makes all of an input's samples one variant.
//!
//! An input with several variants cannot be pooled into one. Its variant names are appended to its
//! workload names instead, so that `hackbench (xpti-on)` in one input is compared with `hackbench
//! (xpti-on)` in another.

use itertools::Itertools;
use xptibench_workloads::Role;

use super::names::{Names, quote};
use super::{Input, InputError, Loaded, is_named_by_a_plan};
use crate::dataset::{BootId, Text};

pub(super) fn rename(inputs: &mut [(&Input, Loaded)]) -> Result<(), InputError> {
    let named = || inputs.iter().filter(|(input, _)| input.name.is_some());
    let several = named().filter(|(_, loaded)| loaded.dataset.variants.len() > 1);
    for (input, loaded) in several.clone() {
        let variants = &loaded.dataset.variants;
        let others = named().filter(|(other, _)| other.name != input.name);
        let mut other_variants = others.flat_map(|(_, other)| &other.dataset.variants);
        if !other_variants.any(|variant| variants.contains(variant)) {
            let list = variants.iter().take(5).map(|name| quote(name)).join(", ");
            return Err(InputError::SeveralVariants(input.path.clone(), list));
        }
    }
    let has_several_variants = several.count() > 0;
    for (input, loaded) in inputs {
        if let Some(name) = &input.name {
            if has_several_variants {
                move_variants_into_workload_names(loaded);
            }
            make_one_variant(loaded, name.as_str().into(), has_several_variants);
        }
    }
    Ok(())
}

fn make_one_variant(loaded: &mut Loaded, variant: Text, had_several: bool) {
    let dataset = &mut loaded.dataset;
    dataset.rename_boots(|boot| BootId {
        variant: variant.clone(),
        host: boot.host.clone(),
        name: match had_several && !is_named_by_a_plan(&boot.name) {
            true => format!("{} of {}", boot.name, boot.variant).into(),
            false => boot.name.clone(),
        },
        // Boots from different inputs are never in the same round.
        paired_round: None,
    });
    (dataset.baseline, dataset.variants) = (None, vec![variant]);
    dataset.left_out.clear();
    dataset.not_exercised.clear();
    dataset.crossed.clear();
    loaded.is_named = true;
}

fn move_variants_into_workload_names(loaded: &mut Loaded) {
    let (dataset, assumed) = (&mut loaded.dataset, &mut loaded.assumed);
    let mut names = Names::default();
    let mut under = |name: &str, variant: &str| names.get(&format!("{name} ({variant})"));
    for run in &mut dataset.runs {
        run.workload = under(&run.workload, &run.boot.variant);
    }
    for (name, declaration) in std::mem::take(&mut dataset.workloads) {
        for variant in &dataset.variants {
            let (new, mut declaration) = (under(&name, variant), declaration.clone());
            // Costs need exactly one probe of each kind, so these copies cannot be used for them.
            if declaration.role.is_probe() {
                declaration.role = Role::Probe;
            }
            if let Some(sweep) = &mut declaration.sweep {
                sweep.family = under(&sweep.family, variant);
            }
            assumed.insert(new.clone(), assumed.get(&name).copied().unwrap_or_default());
            dataset.workloads.insert(new, declaration);
        }
    }
}
