//! Joins the datasets of several inputs into one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::names::{Names, quote};
use crate::analysis::distinct;
use crate::dataset::{Dataset, Sample, Text};

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("the inputs name different baselines, {} and {}; choose one with --baseline", quote(.0), quote(.1))]
    Baselines(Text, Text),
    #[error("--baseline {} is not a variant of the input; choose from {}", quote(.0), .1)]
    NoSuchBaseline(String, String),
    #[error("{0} was measured with no hypervisor and {1} was not; report on them separately")]
    Hypervisors(PathBuf, PathBuf),
}

pub(super) fn merge(
    inputs: Vec<(&Path, Dataset)>,
    baseline: Option<&str>,
) -> Result<Dataset, MergeError> {
    let measured = |bare: bool| inputs.iter().find(|(_, input)| input.no_hypervisor == bare);
    if let (Some((bare, _)), Some((other, _))) = (measured(true), measured(false)) {
        return Err(MergeError::Hypervisors(bare.into(), other.into()));
    }

    let mut all = Dataset::default();
    for (number, (path, mut input)) in (1..).zip(inputs) {
        match (&all.baseline, input.baseline.take()) {
            (Some(a), Some(b)) if *a != b && baseline.is_none() => {
                return Err(MergeError::Baselines(a.clone(), b));
            }
            (None, named) => all.baseline = named,
            _ => {}
        }
        if reuses_boot_names(&all, &input) {
            rename_boots(&mut input, number);
            input.warnings.push(format!(
                "{} names its boots as an earlier input does, but has other values. They are \
                 taken as further boots.",
                path.display()
            ));
        }
        all.interim |= input.interim;
        all.no_hypervisor |= input.no_hypervisor;
        match all.samples.is_empty() {
            true => all.samples = input.samples,
            false => all.samples.extend(input.samples),
        }
        all.variants.extend(input.variants);
        all.workloads.extend(input.workloads);
        all.failures.extend(input.failures);
        all.saturations.extend(input.saturations);
        all.entry_passes.extend(input.entry_passes);
        all.boots.extend(input.boots);
        all.warnings.extend(input.warnings);
    }
    all.variants = distinct(all.variants);

    if let Some(name) = baseline {
        let Some(variant) = all.variants.iter().find(|variant| ***variant == *name) else {
            let names: Vec<_> = all
                .variants
                .iter()
                .take(20)
                .map(|name| quote(name))
                .collect();
            return Err(MergeError::NoSuchBaseline(name.into(), names.join(", ")));
        };
        all.baseline = Some(variant.clone());
    }
    Ok(all)
}

/// Two sittings may each number their boots from 1. A copy of an input does so too, but has the
/// same values, and is left for the analysis to refuse as duplicates.
fn reuses_boot_names(earlier: &Dataset, input: &Dataset) -> bool {
    fn key(sample: &Sample) -> impl Eq + std::hash::Hash {
        let Sample {
            variant,
            workload,
            metric,
            boot,
            repeat,
            ..
        } = sample;
        (
            variant,
            workload,
            metric,
            boot,
            repeat,
            &sample.conditions.host,
        )
    }
    if earlier.samples.is_empty() {
        return false;
    }
    let values: HashMap<_, _> = input
        .samples
        .iter()
        .map(|sample| (key(sample), sample.value))
        .collect();
    let (mut same, mut different) = (0, 0);
    for sample in &earlier.samples {
        match values.get(&key(sample)) {
            Some(&value) if value == sample.value => same += 1,
            Some(_) => different += 1,
            None => {}
        }
    }
    // An input that was itself renamed no longer collides, so a copy of it is looked for too.
    different > same && !repeats_renamed(earlier, input)
}

/// Whether most of `input`'s values are already among the boots that were renamed.
fn repeats_renamed(earlier: &Dataset, input: &Dataset) -> bool {
    let key = |sample: &Sample| {
        (
            sample.variant.clone(),
            sample.workload.clone(),
            sample.repeat,
            sample.value.to_bits(),
        )
    };
    let renamed = earlier
        .samples
        .iter()
        .filter(|sample| sample.boot.contains(RENAMED));
    let known: std::collections::HashSet<_> = renamed.map(key).collect();
    let repeated = input
        .samples
        .iter()
        .filter(|sample| known.contains(&key(sample)));
    2 * repeated.count() > input.samples.len()
}

const RENAMED: &str = " of input ";

fn rename_boots(input: &mut Dataset, number: usize) {
    let mut names = Names::default();
    let boots = (input.samples.iter_mut().map(|sample| &mut sample.boot))
        .chain(input.failures.iter_mut().map(|run| &mut run.boot))
        .chain(input.saturations.iter_mut().map(|run| &mut run.boot))
        .chain(input.entry_passes.iter_mut().map(|pass| &mut pass.boot))
        .chain(input.boots.iter_mut().map(|boot| &mut boot.boot));
    for boot in boots {
        *boot = names.get(&format!("{boot}{RENAMED}{number}"));
    }
}
