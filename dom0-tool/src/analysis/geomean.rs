//! The geometric mean of the slowdowns over workloads.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::compare::{by_host, counted_hosts, fewest_boots, log_rounding};
use super::price_range::Compared;
use super::verdict::judge;
use super::{
    BootSamples, Comparison, Estimate, Judgement, Margin, MetricSeries, PriceRange, group_by,
};
use crate::dataset::Method;

#[derive(Debug)]
pub struct Geomean {
    /// How many workloads it covers; a sweep counts once.
    pub workloads: usize,
    pub estimate: Estimate,
    pub judgement: Option<Judgement>,
    pub price_range: Option<PriceRange>,
    pub with_pcid: Option<Estimate>,
    /// Boots that lack a workload, and so are not behind the interval.
    pub partial_boots: usize,
}

/// A boot's host, its round, and the logarithm of its cost.
type BootCost<'a> = (Option<&'a str>, Option<&'a str>, f64);

/// Each workload has one weight, which the points of a sweep share. One workload has no mean.
pub(super) fn weights<'s, 'a>(
    all: impl Iterator<Item = &'s MetricSeries<'a>>,
) -> Option<Vec<(&'s MetricSeries<'a>, f64)>> {
    let families = group_by(all, |series| series.key.family());
    let weighted = families.values().flat_map(|points| {
        let weight = ((points.len() * families.len()) as f64).recip();
        points.iter().map(move |&series| (series, weight))
    });
    (families.len() > 1).then(|| weighted.collect())
}

/// Workloads share their boot's luck, so they are averaged within each boot first. Gives the boots
/// that have every workload, and the number of the others.
pub(super) fn boot_costs<'a>(
    weighted: &[(&MetricSeries<'a>, f64)],
    column: usize,
) -> (Vec<BootCost<'a>>, usize) {
    boot_costs_by(weighted, column, |series, boot| {
        series.key.sign() * boot.log_mean()
    })
}

/// The same, with `log_cost` giving the logarithm of one workload's cost in one boot.
pub(super) fn boot_costs_by<'a>(
    weighted: &[(&MetricSeries<'a>, f64)],
    column: usize,
    log_cost: impl Fn(&MetricSeries, &BootSamples) -> f64,
) -> (Vec<BootCost<'a>>, usize) {
    let mut boots: BTreeMap<_, (usize, f64)> = BTreeMap::new();
    for (series, weight) in weighted {
        for boot in series.cells[column].boots() {
            let (count, cost) = boots.entry((boot.host, boot.boot, boot.round)).or_default();
            *count += 1;
            *cost += weight * log_cost(series, &boot);
        }
    }
    let total = boots.len();
    boots.retain(|_, (count, _)| *count == weighted.len());
    let partial = total - boots.len();
    let costs = boots
        .into_iter()
        .map(|((host, _, round), (_, cost))| (host, round, cost));
    (costs.collect(), partial)
}

pub(super) fn geomean(
    all: &[MetricSeries],
    comparisons: &[Comparison],
    column: usize,
    margin: Margin,
    method: Method,
) -> Option<Geomean> {
    let rows = (all.iter().zip(comparisons))
        .filter(|(series, _)| series.key.summarised())
        .filter_map(|(series, row)| Some((series, row.estimate?.log)));
    let weighted = weights(rows.clone().map(|(series, _)| series))?;
    let logs: HashMap<_, _> = rows.map(|(it, log)| (it.key.workload, log)).collect();
    let log = (weighted.iter())
        .map(|(it, weight)| weight * logs[it.key.workload])
        .sum();

    let mut partial_boots = 0;
    let sides = [0, column].map(|column| {
        let (costs, partial) = boot_costs(&weighted, column);
        partial_boots += partial;
        costs.into_iter()
    });
    let hosts = counted_hosts(by_host(sides, method));
    let rounding = || {
        let each = weighted.iter();
        each.map(|(series, weight)| weight * log_rounding(series, column))
            .sum()
    };
    let estimate = Estimate::by(method, &hosts, rounding)
        .filter(|estimate| estimate.interval.is_some())
        .unwrap_or(Estimate {
            log,
            interval: None,
        });

    let boots = hosts.iter().map(fewest_boots).min();
    let saturates_once = |row: &Comparison| {
        let [baseline, variant] = row.sides.both().map(|side| side.saturated_at.is_some());
        baseline != variant
    };
    let uneven = (comparisons.iter())
        .any(|row| row.key.summarised() && (row.uneven_failures() || saturates_once(row)));
    let compared = Compared {
        weighted: &weighted,
        pairs: &[[0, column]],
        method,
    };
    let price_range = compared.price_range();
    Some(Geomean {
        price_range,
        with_pcid: compared.with_pcid(),
        workloads: weighted.iter().unique_by(|(it, _)| it.key.family()).count(),
        estimate,
        judgement: judge(
            Some(estimate),
            price_range,
            margin,
            boots.unwrap_or(0),
            uneven,
        ),
        partial_boots,
    })
}
