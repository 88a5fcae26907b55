//! Each option's own effect, where the variants are every combination of some lists of options.
//!
//! An option is set against the baseline's choice from its list once for each combination of the
//! other lists, and those comparisons are averaged as hosts are. They share no boot.

use itertools::Itertools;

use super::compare::{by_host, counted_hosts, fewest_boots, log_rounding};
use super::geomean::{boot_costs, weights};
use super::price_range::Compared;
use super::verdict::judge;
use super::{Cell, Estimate, Judgement, Margin, MetricSeries};
use crate::dataset::{Dataset, Method};

#[derive(Debug)]
pub struct Effect<'a> {
    /// Empty for a list's choice of no option.
    pub option: &'a str,
    /// The baseline's choice from the same list.
    pub against: &'a str,
    /// `None` for the geometric mean over workloads.
    pub workload: Option<&'a str>,
    pub estimate: Estimate,
    pub judgement: Option<Judgement>,
    /// Its least and its greatest slowdown, over the combinations of the other lists.
    pub range: [f64; 2],
}

/// For each option, the geometric mean's and then each workload's. With one list there are none,
/// since they would repeat the comparisons.
pub(super) fn effects<'a>(
    dataset: &'a Dataset,
    variants: &[&str],
    all: &[MetricSeries<'a>],
    (margin, method): (Margin, Method),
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
    let sampled = |series: &&MetricSeries| series.cells.iter().any(has_figure);
    let primaries = all
        .iter()
        .filter(|it| it.key.primary && !it.key.artefact)
        .filter(sampled);
    let mean = weights(primaries.clone().filter(|it| it.key.summarised()));
    let each = primaries.map(|series| (Some(series.key.workload), vec![(series, 1.0)]));
    let subjects = mean
        .map(|it| (None, it))
        .into_iter()
        .chain(each)
        .collect_vec();

    let mut effects = Vec::new();
    for (list, against) in baseline.iter().enumerate() {
        for option in choices.iter().map(|it| &it[list]).unique().skip(1) {
            let without = |column: usize| {
                let mut twin = choices[column].clone();
                twin[list] = against.clone();
                Some([choices.iter().position(|it| **it == twin)?, column])
            };
            let with = choices.iter().positions(|it| it[list] == *option);
            let pairs = with.filter_map(without).collect_vec();
            effects.extend(subjects.iter().filter_map(|(workload, weighted)| {
                let (estimate, judgement, range) = average(weighted, &pairs, margin, method)?;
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

fn has_figure(cell: &Cell) -> bool {
    !cell.samples.is_empty() && cell.saturated_at.is_none()
}

/// Over those of the pairs of columns that have every figure.
fn average(
    weighted: &[(&MetricSeries, f64)],
    all_pairs: &[[usize; 2]],
    margin: Margin,
    method: Method,
) -> Option<(Estimate, Option<Judgement>, [f64; 2])> {
    let is_whole = |pair: &[usize; 2]| {
        (weighted.iter().cartesian_product(pair))
            .all(|((series, _), &column)| has_figure(&series.cells[column]))
    };
    let pairs = &all_pairs.iter().copied().filter(is_whole).collect_vec();
    let hosts = |pair: &[usize; 2]| {
        let sides = pair.map(|column| boot_costs(weighted, column).0.into_iter());
        counted_hosts(by_host(sides, method))
    };
    let each = pairs.iter().map(hosts).collect_vec();
    let alone = |hosts: &Vec<_>| Some(Estimate::by(method, hosts, || 0.0)?.slowdown());
    let alone: Vec<_> = each.iter().map(alone).collect::<Option<_>>()?;
    let range = alone.into_iter().minmax().into_option()?.into();

    let strata = each.concat();
    let rounding = || {
        let of_column = |column| {
            weighted
                .iter()
                .map(|(series, weight)| weight * log_rounding(series, column))
                .sum()
        };
        pairs
            .iter()
            .map(|pair| of_column(pair[1]))
            .fold(0.0, f64::max)
    };
    let estimate = Estimate::by(method, &strata, rounding)?;
    let uneven = pairs.len() < all_pairs.len()
        || (weighted.iter().cartesian_product(pairs))
            .any(|((series, _), &[a, b])| series.cells[a].failures != series.cells[b].failures);
    let boots = strata.iter().map(fewest_boots).min()?;
    let price_range = Compared {
        weighted,
        pairs,
        method,
    }
    .price_range();
    Some((
        estimate,
        judge(Some(estimate), price_range, margin, boots, uneven),
        range,
    ))
}
