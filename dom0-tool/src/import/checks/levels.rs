//! Detects inputs whose overall levels differ, such as a nightly run in which every variant was
//! 30% slower.
//!
//! If such inputs were pooled, the difference would look like noise between boots, or like a
//! slowdown if the numbers of boots are unequal. Comparing within each input is correct whether
//! or not the levels differ, and only costs degrees of freedom.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use statrs::statistics::Statistics;

use crate::analysis::stats::student;
use crate::dataset::{Dataset, Warning};

/// The probability of separating inputs that have the same level, over all workloads.
const ALPHA: f64 = 0.01;
/// A smaller difference between the logarithms of two levels is treated as noise.
const MIN_GAP: f64 = 0.02;

/// The mean log value of each boot, by variant.
type BootMeans<'a> = BTreeMap<&'a str, Vec<f64>>;

pub struct LevelShift {
    pub warnings: Vec<Warning>,
    /// No input has more than one boot of a variant.
    pub inputs_are_single_rounds: bool,
}

/// Returns `None` if the inputs can be pooled. Inputs that are paired by round always can.
pub fn check(inputs: &[(&Path, &Dataset)]) -> Option<LevelShift> {
    let mut samples = inputs.iter().flat_map(|(_, input)| input.samples());
    if inputs.len() < 2 || samples.all(|it| it.run.boot.paired_round.is_some()) {
        return None;
    }
    let means_by_input = inputs.iter().map(|it| boot_means(it.1)).collect_vec();
    let keys = means_by_input
        .iter()
        .flat_map(BTreeMap::keys)
        .unique()
        .collect_vec();
    let gaps = keys.iter().filter_map(|&key @ &(_, workload)| {
        let known = (means_by_input.iter().enumerate())
            .filter_map(|(index, input)| Some((index, input.get(key)?)))
            // With a single variant, an input's level cannot be told from the variant's effect.
            .filter(|(_, variants)| variants.len() > 1);
        let (ends, gap) = gap(&known.collect_vec(), ALPHA / keys.len() as f64)?;
        Some((workload, ends, gap))
    });
    let (workload, [low, high], gap) = gaps.max_by(|a, b| a.2.total_cmp(&b.2))?;

    let mut warnings = vec![Warning::InputLevelsDiffer {
        workload: workload.into(),
        percent: gap.exp_m1() * 100.0,
        high: inputs[high].0.into(),
        low: inputs[low].0.into(),
    }];
    let one_sided =
        (means_by_input.iter()).positions(|it| it.values().all(|variants| variants.len() < 2));
    warnings.extend(one_sided.map(|index| Warning::OneSidedInput(inputs[index].0.into())));
    let mut cells = means_by_input.iter().flat_map(BTreeMap::values).flatten();
    Some(LevelShift {
        warnings,
        inputs_are_single_rounds: cells.all(|(_, boots)| boots.len() == 1),
    })
}

/// Returns the boot means of the primary metric, by host and workload.
fn boot_means(dataset: &Dataset) -> BTreeMap<(Option<&str>, &str), BootMeans<'_>> {
    let logs = (dataset.samples())
        .filter(|it| dataset.primary_of(&it.run.workload) == Some(&it.metric) && it.value > 0.0)
        .map(|it| ((&*it.run.boot, &*it.run.workload), it.value.ln()));
    let mut all = BTreeMap::<_, BootMeans>::new();
    for ((boot, workload), logs) in logs.into_group_map() {
        let variants = all.entry((boot.host.as_deref(), workload)).or_default();
        variants.entry(&boot.variant).or_default().push(logs.mean());
    }
    all
}

/// Fits each boot as its input's level plus its variant's effect. Returns the inputs with the lowest
/// and the highest level, and their difference, if it is significant at `alpha`.
fn gap(inputs: &[(usize, &BootMeans)], alpha: f64) -> Option<([usize; 2], f64)> {
    let in_all = |variant: &&str| inputs.iter().all(|(_, it)| it.contains_key(variant));
    let variants = (inputs.first()?.1.keys().copied().filter(in_all)).collect_vec();
    if variants.len() < 2 || inputs.len() < 2 {
        return None;
    }
    let cell = |input: &BootMeans, variant: &str| (&input[variant]).mean();
    let level = |input: &BootMeans| variants.iter().map(|it| cell(input, it)).mean();

    let mut squared_residuals = Vec::new();
    for (&(_, input), &variant) in inputs.iter().cartesian_product(&variants) {
        let effects = inputs.iter().map(|(_, it)| cell(it, variant) - level(it));
        let expected = level(input) + effects.mean();
        squared_residuals.extend(input[variant].iter().map(|log| (log - expected).powi(2)));
    }
    let freedom = (squared_residuals.len() + 1 - inputs.len() - variants.len()) as f64;
    let variance = squared_residuals.iter().sum::<f64>() / freedom;

    let extremes = (inputs.iter()).minmax_by(|a, b| level(a.1).total_cmp(&level(b.1)));
    let (low, high) = extremes.into_option()?;
    let weights: f64 = ([low.1, high.1].iter().cartesian_product(&variants))
        .map(|(input, variant)| (input[variant].len() as f64).recip())
        .sum();
    let standard_error = (variance * weights).sqrt() / variants.len() as f64;
    let ordered_pairs = (inputs.len() * (inputs.len() - 1)) as f64;
    let t = student::critical_value(alpha / ordered_pairs, freedom);
    let gap = level(high.1) - level(low.1);
    (gap > MIN_GAP.max(t * standard_error)).then_some(([low.0, high.0], gap))
}
