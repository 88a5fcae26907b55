//! Estimates the effect of each option, when the variants are all the combinations of several lists
//! of options.
//!
//! An option is compared with the baseline's choice from the same list, once for each combination
//! of the other lists. These comparisons share no boots, so they are averaged in the same way as
//! hosts.

use itertools::Itertools;

use super::hosts::fewest_boots;
use super::verdict::{Criteria, judge};
use super::weighted::{Weighted, WeightedComparison, weights};
use super::{Cell, Estimate, Judgement, MetricSeries};
use crate::dataset::Dataset;

#[derive(Debug)]
pub struct Effect<'a> {
    /// Empty if the choice is to pass no option.
    pub option: &'a str,
    /// The baseline's choice from the same list.
    pub against: &'a str,
    /// `None` for the geometric mean over workloads.
    pub workload: Option<&'a str>,
    pub estimate: Estimate,
    pub judgement: Option<Judgement>,
    /// The option's least and greatest slowdown over the combinations of the other lists.
    pub range: [f64; 2],
}

/// Returns each option's effect on the geometric mean, followed by its effect on each workload.
/// With only one list there are no effects, because they would repeat the comparisons.
pub(super) fn effects<'a>(
    dataset: &'a Dataset,
    variants: &[&str],
    all: &[MetricSeries<'a>],
    criteria: Criteria,
) -> Vec<Effect<'a>> {
    let choices = variants.iter().map(|&variant| dataset.crossed.get(variant));
    let choices = choices.collect::<Option<Vec<_>>>().unwrap_or_default();
    let Some(baseline) = choices.first().filter(|first| {
        let varies = |&list: &usize| !choices.iter().map(|it| &it[list]).all_equal();
        choices.iter().all(|it| it.len() == first.len())
            && (0..first.len()).filter(varies).count() > 1
    }) else {
        return Vec::new();
    };
    let sampled = |series: &&MetricSeries| series.cells.iter().any(has_value);
    let primaries = all
        .iter()
        .filter(|it| it.key.decides_verdict())
        .filter(sampled);
    let mean = weights(primaries.clone().filter(|it| it.key.summarised()));
    let per_workload = primaries.map(|series| (Some(series.key.workload), vec![(series, 1.0)]));
    let rows = mean
        .map(|it| (None, it))
        .into_iter()
        .chain(per_workload)
        .collect_vec();

    let mut effects = Vec::new();
    for (list, against) in baseline.iter().enumerate() {
        for option in choices.iter().map(|it| &it[list]).unique().skip(1) {
            let without = |column: usize| {
                let mut reference = choices[column].clone();
                reference[list] = against.clone();
                Some([choices.iter().position(|it| **it == reference)?, column])
            };
            let with = choices.iter().positions(|it| it[list] == *option);
            let pairs = with.filter_map(without).collect_vec();
            effects.extend(rows.iter().filter_map(|(workload, weighted)| {
                let (estimate, judgement, range) = average(weighted, &pairs, criteria)?;
                Some(Effect {
                    option,
                    against,
                    workload: *workload,
                    estimate,
                    judgement,
                    range,
                })
            }));
        }
    }
    effects
}

fn has_value(cell: &Cell) -> bool {
    !cell.samples.is_empty() && cell.saturated_at.is_none()
}

/// Averages the slowdown over the pairs of columns in which every workload has a value. Returns the
/// estimate, its judgement, and the range of the pairs' slowdowns.
fn average(
    weighted: &[Weighted],
    all_pairs: &[[usize; 2]],
    Criteria { margin, method }: Criteria,
) -> Option<(Estimate, Option<Judgement>, [f64; 2])> {
    let is_complete = |pair: &[usize; 2]| {
        (weighted.iter().cartesian_product(pair))
            .all(|((series, _), &column)| has_value(&series.cells[column]))
    };
    let pairs = &all_pairs.iter().copied().filter(is_complete).collect_vec();
    let compared = WeightedComparison {
        weighted,
        pairs,
        method,
    };
    let slowdown_of_pair = |pairs| {
        let hosts = WeightedComparison { pairs, ..compared }.boot_costs(MetricSeries::log_cost);
        Some(Estimate::by(method, &hosts, || 0.0)?.slowdown())
    };
    let slowdowns: Option<Vec<_>> = pairs.chunks(1).map(slowdown_of_pair).collect();
    let range = slowdowns?.into_iter().minmax().into_option()?.into();

    let strata = compared.boot_costs(MetricSeries::log_cost);
    let estimate = Estimate::by(method, &strata, || compared.log_rounding())?;
    let uneven = pairs.len() < all_pairs.len()
        || (weighted.iter().cartesian_product(pairs))
            .any(|((series, _), &[a, b])| series.cells[a].failures != series.cells[b].failures);
    let boots = strata.iter().map(fewest_boots).min()?;
    let judgement = judge(
        Some(estimate),
        compared.price_range(),
        margin,
        boots,
        uneven,
    );
    Some((estimate, judgement, range))
}
