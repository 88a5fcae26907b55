//! The geometric mean of the slowdowns over workloads.

use std::collections::BTreeMap;

use super::compare::{by_host, counted_hosts, fewest_boots, log_rounding};
use super::verdict::judge;
use super::{Comparison, Estimate, Judgement, Margin, Series, group_by};
use crate::dataset::Method;

#[derive(Debug)]
pub struct Geomean {
    /// How many workloads it covers; a sweep counts once.
    pub workloads: usize,
    pub estimate: Estimate,
    pub judgement: Option<Judgement>,
    /// Boots that lack a workload, and so are not behind the interval.
    pub partial_boots: usize,
}

pub(super) fn geomean(
    all: &[Series],
    comparisons: &[Comparison],
    column: usize,
    margin: Margin,
    method: Method,
) -> Option<Geomean> {
    let rows = (all.iter().zip(comparisons))
        .filter(|(series, _)| series.subject.summarised())
        .filter_map(|(series, row)| Some((series, row.estimate?.log)));
    let families = group_by(rows, |(series, _)| series.subject.family());
    if families.len() < 2 {
        return None;
    }
    let mut weighted = Vec::new();
    let mut log = 0.0;
    for (_, points) in &families {
        let weight = ((points.len() * families.len()) as f64).recip();
        weighted.extend(points.iter().map(|&(series, _)| (series, weight)));
        log += points.iter().map(|point| weight * point.1).sum::<f64>();
    }

    // Workloads share their boot's luck, so they are averaged within each boot first.
    let mut partial_boots = 0;
    let sides = [0, column].map(|column| {
        let mut boots: BTreeMap<_, (usize, f64)> = BTreeMap::new();
        for (series, weight) in &weighted {
            for boot in series.cells[column].boots() {
                let (count, cost) = boots.entry((boot.host, boot.boot, boot.round)).or_default();
                *count += 1;
                *cost += weight * series.subject.sign() * boot.log_mean();
            }
        }
        let total = boots.len();
        boots.retain(|_, (count, _)| *count == weighted.len());
        partial_boots += total - boots.len();
        boots
            .into_iter()
            .map(|((host, _, round), (_, cost))| (host, round, cost))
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
    let uneven = (comparisons.iter()).any(|row| row.subject.summarised() && row.uneven_failures());
    Some(Geomean {
        workloads: families.len(),
        estimate,
        judgement: judge(Some(estimate), margin, boots.unwrap_or(0), uneven),
        partial_boots,
    })
}
