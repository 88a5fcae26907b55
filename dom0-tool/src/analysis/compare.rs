//! One variant against the baseline on one metric, within each host.

use std::collections::BTreeMap;

use super::price_range::{Compared, moved_events};
use super::verdict::judge;
use super::welch::variance;
use super::{
    BootSamples, Cell, Estimate, Interval, Judgement, Margin, MetricKey, MetricSeries, Pair,
    PriceRange, SwitchKind, Switches, mean,
};
use crate::dataset::Method;
use crate::profile::PricedEvent;

/// One row of a report.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub variant: &'a str,
    pub key: MetricKey<'a>,
    /// Absent when no host has samples of both sides, or when a run saturated.
    pub estimate: Option<Estimate>,
    pub judgement: Option<Judgement>,
    /// This and the next two fields are for estimated cycles only.
    pub price_range: Option<PriceRange>,
    pub with_pcid: Option<Estimate>,
    /// With the count that the variant adds to each unit of work.
    pub moved_events: Vec<(PricedEvent, f64)>,
    pub sides: Pair<Side>,
    /// Each host's own figure, when there are several.
    pub hosts: Vec<OnHost<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct OnHost<'a> {
    pub host: Option<&'a str>,
    /// Absent when the host lacks a side.
    pub estimate: Option<Estimate>,
    /// Whether it has enough boots to count in the overall figure.
    pub counted: bool,
}

/// What one side of a comparison measured.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    /// The geometric mean over boots, then over hosts.
    pub value: Option<f64>,
    pub boots: usize,
    pub failures: usize,
    /// The lowest request rate at which a run saturated.
    pub saturated_at: Option<f64>,
    /// The standard deviation of the boots' log means: 0.01 is about 1%.
    pub boot_sd: Option<f64>,
    /// The same of the repeats around their own boot's mean.
    pub repeat_sd: Option<f64>,
    /// dom0's share of the host's switches.
    pub dom0_share: Option<f64>,
    switches: [Switches; SwitchKind::ALL.len()],
}

impl Side {
    pub fn switches(&self, kind: SwitchKind) -> Switches {
        self.switches[kind as usize]
    }

    /// From the boots of `cell` that count, host by host.
    fn new(hosts: &[&[BootSamples]], cell: &Cell, key: &MetricKey) -> Self {
        let boots = hosts.iter().copied().flatten();
        let means: Vec<Vec<f64>> = (hosts.iter())
            .map(|boots| boots.iter().map(BootSamples::log_mean).collect())
            .collect();
        let samples = boots.clone().flat_map(|boot| boot.samples.iter().copied());
        Self {
            value: mean(means.iter().filter_map(|host| mean(host.iter().copied()))).map(f64::exp),
            boots: boots.clone().count(),
            failures: cell.failures,
            saturated_at: cell.saturated_at,
            boot_sd: pooled_sd(means.into_iter()),
            repeat_sd: pooled_sd(boots.map(|boot| boot.logs().collect())),
            dom0_share: super::switches::dom0_share(samples.clone()),
            switches: SwitchKind::ALL.map(|kind| Switches::new(kind, key, samples.clone())),
        }
    }

    /// From every boot of `cell`.
    pub fn of(cell: &Cell, key: &MetricKey) -> Self {
        let boots: Vec<_> = cell.boots().collect();
        let hosts: Vec<_> = boots.chunk_by(|a, b| a.host == b.host).collect();
        Self::new(&hosts, cell, key)
    }
}

impl Comparison<'_> {
    pub fn slowdown(&self) -> Option<f64> {
        self.estimate.map(|estimate| estimate.slowdown())
    }

    pub fn interval(&self) -> Option<Interval> {
        self.estimate?.interval
    }

    /// The intervals at the prices that give the least and the greatest slowdown. Both are the one
    /// interval where the figure is not priced.
    pub fn extreme_intervals(&self) -> Option<[Interval; 2]> {
        match self.price_range {
            Some(range) => Some([range.least.interval?, range.greatest.interval?]),
            None => Some([self.interval()?; 2]),
        }
    }

    /// One side had failed runs that the other did not.
    pub fn uneven_failures(&self) -> bool {
        self.sides.baseline.failures != self.sides.variant.failures
    }

    /// The lowest request rate at which either side saturated.
    pub fn saturated_at(&self) -> Option<f64> {
        let rates = self.sides.both().map(|side| side.saturated_at);
        rates.into_iter().flatten().reduce(f64::min)
    }
}

pub(super) type Hosts<'a, T> = BTreeMap<Option<&'a str>, Pair<Vec<T>>>;

/// Sorts both sides' boots, each given with its host and round, by host. Paired sides keep the
/// rounds that both have, in the same order.
pub(super) fn by_host<'a, T>(
    [baseline, variant]: [impl Iterator<Item = (Option<&'a str>, Option<&'a str>, T)>; 2],
    method: Method,
) -> Hosts<'a, T> {
    let mut hosts = Hosts::new();
    let mut unmatched = BTreeMap::new();
    for (host, round, boot) in baseline {
        let sides = hosts.entry(host).or_default();
        match method {
            Method::Welch => sides.baseline.push(boot),
            Method::Paired => drop(unmatched.insert((host, round), boot)),
        }
    }
    for (host, round, boot) in variant {
        let sides = hosts.entry(host).or_default();
        let partner = unmatched.remove(&(host, round));
        if method == Method::Welch || partner.is_some() {
            sides.baseline.extend(partner);
            sides.variant.push(boot);
        }
    }
    hosts
}

/// The boots of a host's smaller side.
pub(super) fn fewest_boots<T>(host: &Pair<Vec<T>>) -> usize {
    host.baseline.len().min(host.variant.len())
}

/// How many boots a side a host needs to count. One that died after its first round must not
/// take the interval away from the others.
fn boots_to_count<T>(hosts: &Hosts<T>) -> usize {
    hosts.values().map(fewest_boots).max().unwrap_or(0).min(2)
}

pub(super) fn counted_hosts<T>(hosts: Hosts<T>) -> Vec<Pair<Vec<T>>> {
    let needed = boots_to_count(&hosts);
    let hosts = hosts.into_values();
    hosts.filter(|host| fewest_boots(host) >= needed).collect()
}

pub(super) fn compare<'a>(
    series: &MetricSeries<'a>,
    variant: &'a str,
    column: usize,
    margin: Margin,
    method: Method,
) -> Comparison<'a> {
    let key = series.key;
    let cells = series.pair(column);
    let hosts = by_host(
        cells
            .both()
            .map(|cell| cell.boots().map(|boot| (boot.host, boot.round, boot))),
        method,
    );
    let costs = |host: &Pair<Vec<BootSamples>>| {
        host.map(|boots| (boots.iter().map(|boot| key.sign() * boot.log_mean())).collect())
    };
    // The runs that kept up are the lucky ones, so they do not speak for their variant.
    let comparable = cells.both().iter().all(|cell| cell.saturated_at.is_none());
    let known_rounding = std::cell::LazyCell::new(|| log_rounding(series, column));
    let estimate = |costs: &[Pair<Vec<f64>>]| {
        Estimate::by(method, costs, || *known_rounding).filter(|_| comparable)
    };

    let needed = boots_to_count(&hosts);
    let on_host = |(&host, boots): (&Option<&'a str>, _)| OnHost {
        host,
        estimate: estimate(&[costs(boots)]),
        counted: fewest_boots(boots) >= needed.max(1),
    };
    let each_host = (hosts.iter().filter(|_| hosts.len() > 1).map(on_host)).collect();

    let used = counted_hosts(hosts);
    let overall = estimate(&used.iter().map(costs).collect::<Vec<_>>());
    let [baseline, variant_side] = [0, 1].map(|side| {
        let boots: Vec<_> = used.iter().map(|host| &host.both()[side][..]).collect();
        Side::new(&boots, cells.both()[side], &key)
    });
    let boots = used.iter().map(fewest_boots).min().unwrap_or(0);
    let uneven_failures = baseline.failures != variant_side.failures;
    let compared = overall
        .filter(|_| key.primary)
        .map(|_| ([(series, 1.0)], [[0, column]]));
    let compared = compared.as_ref().map(|(weighted, pairs)| Compared {
        weighted,
        pairs,
        method,
    });
    let price_range = compared.and_then(Compared::price_range);
    Comparison {
        variant,
        key,
        estimate: overall,
        judgement: judge(overall, price_range, margin, boots, uneven_failures)
            .filter(|_| !key.artefact),
        price_range,
        with_pcid: compared.and_then(Compared::with_pcid),
        moved_events: moved_events(series, column),
        sides: Pair {
            baseline,
            variant: variant_side,
        },
        hosts: each_host,
    }
}

/// The standard deviation of values around their own group's mean.
fn pooled_sd(groups: impl Iterator<Item = Vec<f64>>) -> Option<f64> {
    let (mut squares, mut freedom) = (0.0, 0.0);
    for group in groups {
        if let Some(variance) = variance(&group) {
            squares += variance * (group.len() - 1) as f64;
            freedom += (group.len() - 1) as f64;
        }
    }
    (freedom > 0.0).then(|| (squares / freedom).sqrt())
}

/// One in the last decimal that both sides' values are written with.
pub(super) fn last_digit(series: &MetricSeries, column: usize) -> f64 {
    let decimals = |value: f64| {
        value
            .to_string()
            .split_once('.')
            .map_or(0, |(_, d)| d.len())
    };
    let cells = series.pair(column);
    let samples = cells.both().into_iter().flat_map(|cell| &cell.samples);
    let most = samples.map(|sample| decimals(sample.value)).max();
    0.1_f64.powf(most.unwrap_or(0) as f64)
}

/// How far rounding can have moved the log slowdown: half a step on each side. Two latencies
/// that both print as 0.24 can be 4% apart.
pub(super) fn log_rounding(series: &MetricSeries, column: usize) -> f64 {
    let (step, cells) = (last_digit(series, column), series.pair(column));
    let values = cells.both().into_iter().filter_map(|cell| cell.value());
    values.map(|value| step / 2.0 / value).sum()
}
