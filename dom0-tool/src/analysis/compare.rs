//! Compares one variant with the baseline on one metric.

use strum::VariantArray;

use super::hosts::{boots_to_count, by_host, counted_hosts, fewest_boots};
use super::price_range::moved_events;
use super::stats::{mean, pooled_sd};
use super::verdict::{Criteria, judge};
use super::weighted::WeightedComparison;
use super::{
    BootSamples, Cell, Estimate, Interval, Judgement, MetricKey, MetricSeries, Pair, PriceRange,
    SwitchKind, Switches,
};
use crate::profile::PricedEvent;

/// One row of a report.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub variant: &'a str,
    pub key: MetricKey<'a>,
    /// Absent when no host has samples of both sides, or when a run saturated.
    pub estimate: Option<Estimate>,
    pub judgement: Option<Judgement>,
    /// This field and the next two are set only for estimated cycles.
    pub price_range: Option<PriceRange>,
    pub with_pcid: Option<Estimate>,
    /// The priced events whose counts changed, with the count that the variant adds to each unit of
    /// work.
    pub moved_events: Vec<(PricedEvent, f64)>,
    pub sides: Pair<Side>,
    /// The result on each host. This is empty if there is only one host.
    pub hosts: Vec<OnHost<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct OnHost<'a> {
    pub host: Option<&'a str>,
    /// Absent when the host has boots of only one side.
    pub estimate: Option<Estimate>,
    /// Whether the host has enough boots to count in the overall estimate.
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
    /// The standard deviation of the repeats' logarithms around the mean of their boot.
    pub repeat_sd: Option<f64>,
    /// dom0's share of the host's switches.
    pub dom0_share: Option<f64>,
    switches: [Switches; SwitchKind::VARIANTS.len()],
}

impl Side {
    pub fn switches(&self, kind: SwitchKind) -> Switches {
        self.switches[kind as usize]
    }

    /// Summarises the boots in `hosts`, which are those of `cell` that the comparison uses.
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
            boot_sd: pooled_sd(means.iter()).map(|(sd, _)| sd),
            repeat_sd: pooled_sd(boots.map(|boot| Vec::from_iter(boot.logs()))).map(|(sd, _)| sd),
            dom0_share: super::switches::dom0_share(samples.clone()),
            switches: std::array::from_fn(|index| {
                Switches::new(SwitchKind::VARIANTS[index], key, samples.clone())
            }),
        }
    }

    /// Summarises every boot of `cell`.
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

    /// Returns the intervals at the prices that give the least and the greatest slowdown. For a
    /// metric other than estimated cycles, both are the ordinary interval.
    pub fn extreme_intervals(&self) -> Option<[Interval; 2]> {
        match self.price_range {
            Some(range) => Some([range.least.interval?, range.greatest.interval?]),
            None => Some([self.interval()?; 2]),
        }
    }

    /// Whether the two sides had different numbers of failed runs.
    pub fn uneven_failures(&self) -> bool {
        self.sides.baseline.failures != self.sides.variant.failures
    }

    /// The lowest request rate at which either side saturated.
    pub fn saturated_at(&self) -> Option<f64> {
        let rates = self.sides.both().map(|side| side.saturated_at);
        rates.into_iter().flatten().reduce(f64::min)
    }
}

pub(super) fn compare<'a>(
    series: &MetricSeries<'a>,
    variant: &'a str,
    column: usize,
    Criteria { margin, method }: Criteria,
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
        host.map(|boots| (boots.iter().map(|boot| series.log_cost(boot))).collect())
    };
    // If any run saturated, the remaining runs are a biased sample, so give no estimate.
    let comparable = cells.both().iter().all(|cell| cell.saturated_at.is_none());
    let known_rounding = std::cell::LazyCell::new(|| series.log_rounding(column));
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
    let compared = WeightedComparison {
        weighted: &[(series, 1.0)],
        pairs: &[[0, column]],
        method,
    };
    let compared = (key.primary && overall.is_some()).then_some(compared);
    let price_range = compared.and_then(WeightedComparison::price_range);
    Comparison {
        variant,
        key,
        estimate: overall,
        judgement: judge(overall, price_range, margin, boots, uneven_failures)
            .filter(|_| !key.artefact),
        price_range,
        with_pcid: compared.and_then(WeightedComparison::with_pcid),
        moved_events: moved_events(series, column),
        sides: Pair {
            baseline,
            variant: variant_side,
        },
        hosts: each_host,
    }
}
