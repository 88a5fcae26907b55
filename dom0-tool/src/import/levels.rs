//! Keeps inputs apart whose levels differ, such as a night on which both sides were 30% slower.
//!
//! Pooled, that difference would pass for noise between boots, or with unequal numbers of boots for
//! a slowdown. Comparing within each input is right whether levels differ or not, and only costs
//! degrees of freedom.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::Loaded;
use crate::dataset::{BootId, Dataset, Text};

/// The chance of keeping inputs apart that are alike, over all workloads.
const FALSE_ALARMS: f64 = 0.01;
/// A smaller difference is left in the noise.
const LEAST: f64 = 0.02;

/// The mean logarithm of each boot, by variant.
type Boots<'a> = BTreeMap<&'a str, Vec<f64>>;

pub(super) fn keep_apart(inputs: &mut [(&Path, Loaded)]) {
    let is_paired = |(_, input): &(&Path, Loaded)| {
        input
            .dataset
            .samples()
            .all(|it| it.run.boot.paired_round.is_some())
    };
    if inputs.len() < 2 || inputs.iter().all(is_paired) {
        return;
    }
    let each = inputs
        .iter()
        .map(|(_, input)| boots(&input.dataset))
        .collect_vec();
    let subjects = each.iter().flat_map(BTreeMap::keys).unique().collect_vec();
    let gaps = subjects.iter().filter_map(|&subject| {
        let known = each
            .iter()
            .enumerate()
            .filter_map(|(index, input)| Some((index, input.get(subject)?)))
            // An input with one side only has no level of its own.
            .filter(|(_, boots)| boots.len() > 1);
        Some((
            subject.1,
            gap(&known.collect_vec(), FALSE_ALARMS / subjects.len() as f64)?,
        ))
    });
    let Some((workload, (ends, gap))) = gaps.max_by(|a, b| a.1.1.total_cmp(&b.1.1)) else {
        return;
    };
    let mut warning = format!(
        "The inputs' levels differ: on all sides, {workload} reads {:.0}% higher in {} than in {}. Variants are compared within each input.",
        gap.exp_m1() * 100.0,
        inputs[ends[1]].0.display(),
        inputs[ends[0]].0.display()
    );
    let one_sided =
        (inputs.iter().zip(&each)).filter(|(_, it)| it.values().all(|boots| boots.len() < 2));
    warning.extend(one_sided.map(|((path, _), _)| {
        format!(
            " {} has one side only, and so is in no comparison.",
            path.display()
        )
    }));
    let are_single_rounds = each
        .iter()
        .flat_map(BTreeMap::values)
        .flat_map(Boots::values)
        .all(|boots| boots.len() == 1);
    for ((_, input), number) in inputs.iter_mut().zip(1..) {
        let own = |boot: &BootId| match are_single_rounds {
            true => BootId {
                paired_round: Some(format!("input {number}").into()),
                ..boot.clone()
            },
            false => BootId {
                host: Some(
                    boot.host
                        .iter()
                        .map(Text::to_string)
                        .chain([format!("input {number}")])
                        .join(", ")
                        .into(),
                ),
                ..boot.clone()
            },
        };
        input.dataset.rename_boots(own);
    }
    inputs[0].1.dataset.warnings.push(warning);
}

/// By host and workload, for the primary metric.
fn boots(dataset: &Dataset) -> BTreeMap<(Option<&str>, &str), Boots<'_>> {
    let primaries = dataset.samples().filter(|sample| {
        let primary = dataset
            .workloads
            .get(&sample.run.workload)
            .and_then(|it| it.primary.as_ref());
        primary == Some(&sample.metric) && sample.value > 0.0
    });
    let mut all = BTreeMap::<_, Boots>::new();
    for ((boot, workload), logs) in primaries
        .map(|it| ((&*it.run.boot, &*it.run.workload), it.value.ln()))
        .into_group_map()
    {
        let of_workload = all.entry((boot.host.as_deref(), workload)).or_default();
        of_workload
            .entry(&boot.variant)
            .or_default()
            .push(logs.mean());
    }
    all
}

/// The inputs with the lowest and the highest level, and the difference, if that is beyond chance.
fn gap(inputs: &[(usize, &Boots)], chance: f64) -> Option<([usize; 2], f64)> {
    let in_all = |variant: &&&str| {
        inputs
            .iter()
            .all(|(_, boots)| boots.contains_key(**variant))
    };
    let variants = inputs.first()?.1.keys().filter(in_all).collect_vec();
    (variants.len() > 1 && inputs.len() > 1).then_some(())?;
    let level = |boots: &Boots| {
        variants
            .iter()
            .map(|&variant| (&boots[variant]).mean())
            .mean()
    };
    let effect = |variant: &str| {
        inputs
            .iter()
            .map(|(_, boots)| (&boots[variant]).mean() - level(boots))
            .mean()
    };
    // What is left of each boot beside its input's level and its variant's effect.
    let residuals =
        inputs
            .iter()
            .cartesian_product(&variants)
            .flat_map(|((_, boots), &variant)| {
                let expected = level(boots) + effect(variant);
                boots[variant]
                    .iter()
                    .map(move |log| (log - expected).powi(2))
            });
    let squares = residuals.collect_vec();
    let freedom = (squares.len() + 1 - inputs.len() - variants.len()) as f64;
    let variance = squares.iter().sum::<f64>() / freedom;
    let (low, high) = inputs
        .iter()
        .minmax_by(|a, b| level(a.1).total_cmp(&level(b.1)))
        .into_option()?;
    let weights: f64 = [low, high]
        .iter()
        .flat_map(|(_, boots)| {
            variants
                .iter()
                .map(|&variant| (boots[variant].len() as f64).recip())
        })
        .sum();
    let error = (variance * weights).sqrt() / variants.len() as f64;
    let ordered_pairs = (inputs.len() * (inputs.len() - 1)) as f64;
    let t = -StudentsT::new(0.0, 1.0, freedom)
        .ok()?
        .inverse_cdf(chance / ordered_pairs);
    let gap = level(high.1) - level(low.1);
    (gap > LEAST.max(t * error)).then_some(([low.0, high.0], gap))
}
