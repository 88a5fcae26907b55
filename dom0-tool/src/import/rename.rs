//! Makes each input that was given a name that one variant.
//!
//! An input of several variants cannot be pooled into one. Its own variants move into the names of
//! its workloads instead, so that last week's `hackbench (xpti-on)` meets tonight's.

use std::collections::HashMap;
use std::sync::Arc;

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
        let mut theirs = others.flat_map(|(_, other)| &other.dataset.variants);
        if !theirs.any(|variant| variants.contains(variant)) {
            let list = variants.iter().take(5).map(|name| quote(name)).join(", ");
            return Err(InputError::SeveralVariants(input.path.clone(), list));
        }
    }
    let like_with_like = several.count() > 0;
    for (input, loaded) in inputs {
        if let Some(name) = &input.name {
            if like_with_like {
                move_into_workloads(loaded);
            }
            make_one_variant(loaded, name.as_str().into(), like_with_like);
        }
    }
    Ok(())
}

fn make_one_variant(loaded: &mut Loaded, variant: Text, had_several: bool) {
    let dataset = &mut loaded.dataset;
    let mut renamed = HashMap::new();
    let of_runs = dataset.runs.iter_mut().map(|run| &mut run.boot);
    for boot in of_runs.chain(dataset.boots.iter_mut().map(|boot| &mut boot.id)) {
        let new = renamed.entry(Arc::clone(boot)).or_insert_with(|| {
            let name = match had_several && !is_named_by_a_plan(&boot.name) {
                true => format!("{} of {}", boot.name, boot.variant).into(),
                false => boot.name.clone(),
            };
            Arc::new(BootId {
                variant: variant.clone(),
                host: boot.host.clone(),
                // Two inputs share no round.
                paired_round: None,
                name,
            })
        });
        *boot = Arc::clone(new);
    }
    (dataset.baseline, dataset.variants) = (None, vec![variant]);
    dataset.left_out.clear();
    dataset.not_exercised.clear();
    dataset.crossed.clear();
    loaded.is_named = true;
}

fn move_into_workloads(loaded: &mut Loaded) {
    let Loaded {
        dataset, assumed, ..
    } = loaded;
    let mut names = Names::default();
    let mut under = |name: &str, variant: &str| names.get(&format!("{name} ({variant})"));
    for run in &mut dataset.runs {
        run.workload = under(&run.workload, &run.boot.variant);
    }
    for (name, declaration) in std::mem::take(&mut dataset.workloads) {
        for variant in &dataset.variants {
            let (new, mut declaration) = (under(&name, variant), declaration.clone());
            // A cost is worked out from one probe of each kind.
            if declaration.role.is_probe() {
                declaration.role = Role::Probe;
            }
            if let Some(sweep) = &mut declaration.sweep {
                sweep.family = under(&sweep.family, variant);
            }
            for set in [&mut assumed.role, &mut assumed.sweep, &mut assumed.primary] {
                if set.contains(&name) {
                    set.insert(new.clone());
                }
            }
            dataset.workloads.insert(new, declaration);
        }
    }
}
