//! Finds how far an estimated slowdown moves when each event's price in cycles moves between its
//! low and its high value.
//!
//! The prices vary independently. The slowdown is greatest when the events that the variant has
//! relatively more of are expensive and all others are cheap. It is least in the opposite case.

use itertools::Itertools;

use super::stats::mean;
use super::weighted::WeightedComparison;
use super::{BootSamples, Estimate, MetricSeries, Pair};
use crate::dataset::{Sample, count};
use crate::profile::{CostMetric, PerEvent, PricedEvent};

/// The search for the extreme prices usually converges in two or three iterations.
const MAX_ITERATIONS: usize = 10;

/// The least and the greatest slowdown, each with the interval that the boots give at its prices.
#[derive(Clone, Copy, Debug)]
pub struct PriceRange {
    pub least: Estimate,
    pub greatest: Estimate,
}

impl PriceRange {
    /// Returns the least and the greatest slowdown, as ratios.
    pub fn slowdowns(self) -> [f64; 2] {
        [self.least.slowdown(), self.greatest.slowdown()]
    }
}

impl WeightedComparison<'_, '_> {
    pub fn slowdown(self) -> Option<Estimate> {
        self.estimate(|_| Some(1.0))
    }

    /// Returns `None` unless every sample is in estimated cycles and has its event counts.
    pub fn price_range(self) -> Option<PriceRange> {
        let counts = (self.weighted.iter().cartesian_product(self.pairs))
            .map(|(&(series, weight), pair)| Some((counts_per_work(series, *pair)?, weight)));
        let counts: Vec<_> = counts.collect::<Option<_>>()?;
        let typical = PerEvent::typical_prices();
        let [least, greatest] = [-1.0, 1.0].map(|direction| {
            let prices = extreme_prices(&counts, direction);
            self.estimate(|sample| {
                let counts = sample.run.counts.priced()?;
                Some(counts.cycles_at(&prices) / counts.cycles_at(&typical))
            })
        });
        Some(PriceRange {
            least: least?,
            greatest: greatest?,
        })
    }

    /// Returns the slowdown on a CPU with PCID. Returns `None` if no run had XPTI or KPTI, because
    /// PCID then changes nothing in the model.
    pub fn with_pcid(self) -> Option<Estimate> {
        let typical = PerEvent::typical_prices();
        let factor = |sample: &Sample| {
            let counts = &sample.run.counts;
            let with_pcid = counts.get(count::CYCLES_WITH_PCID).filter(|it| *it > 0.0)?;
            Some(with_pcid / counts.priced()?.cycles_at(&typical))
        };
        let cycles = self
            .weighted
            .iter()
            .filter(|(series, _)| is_in_cycles(series));
        let cells = cycles.cartesian_product(self.pairs.iter().flatten());
        let mut samples = cells.flat_map(|((series, _), &column)| &series.cells[column].samples);
        let differs =
            samples.any(|sample| factor(sample).is_some_and(|it| (it - 1.0).abs() > 1e-9));
        self.estimate(factor).filter(|_| differs)
    }

    /// Estimates the slowdown with each sample multiplied by its `factor`. Returns `None` if any
    /// sample has no factor.
    fn estimate(self, factor: impl Fn(&Sample) -> Option<f64>) -> Option<Estimate> {
        let log_cost = |series: &MetricSeries, boot: &BootSamples| {
            let samples = boot.samples.iter();
            let logs = samples
                .map(|sample| factor(sample).map_or(f64::NAN, |it| (sample.value * it).ln()));
            series.key.sign() * mean(logs).unwrap_or(f64::NAN)
        };
        let hosts = self.boot_costs(log_cost);
        let is_known = (hosts.iter().flat_map(Pair::both).flatten()).all(|cost| cost.is_finite());
        is_known.then(|| Estimate::by(self.method, &hosts, || 0.0))?
    }
}

fn is_in_cycles(series: &MetricSeries) -> bool {
    series.key.cost_metric() == Some(CostMetric::Cycles)
}

/// Returns the mean count of each priced event per unit of work, in each of the two columns.
fn counts_per_work(series: &MetricSeries, columns: [usize; 2]) -> Option<Pair<PerEvent>> {
    if !is_in_cycles(series) {
        return None;
    }
    let typical = PerEvent::typical_prices();
    let [baseline, variant] = columns.map(|column| {
        let samples = &series.cells[column].samples;
        let mut sum = PerEvent::default();
        for sample in samples {
            let counts = sample.run.counts.priced()?;
            let work = counts.cycles_at(&typical) / sample.value;
            sum += PerEvent::from_fn(|event| counts[event] / work / samples.len() as f64);
        }
        (!samples.is_empty()).then_some(sum)
    });
    Some(Pair {
        baseline: baseline?,
        variant: variant?,
    })
}

/// Moves each price to the end of its range that takes the slowdown in `direction`, until none moves.
fn extreme_prices(counts: &[(Pair<PerEvent>, f64)], direction: f64) -> PerEvent {
    let mut prices = PerEvent::typical_prices();
    for _ in 0..MAX_ITERATIONS {
        let next = PerEvent::from_fn(|event| {
            let slopes = counts
                .iter()
                .map(|(sides, weight)| weight * slope(sides, &prices, event));
            let price = event.price();
            match direction * slopes.sum::<f64>() > 0.0 {
                true => price.high,
                false => price.low,
            }
        });
        if std::mem::replace(&mut prices, next) == next {
            break;
        }
    }
    prices
}

/// Returns the derivative of the log slowdown with respect to the event's price.
fn slope(counts: &Pair<PerEvent>, prices: &PerEvent, event: PricedEvent) -> f64 {
    let shares = counts.map(|side| side[event] / side.cycles_at(prices));
    shares.variant - shares.baseline
}

/// Returns the events whose counts differ between the baseline and `column`, with the count that
/// the variant adds to each unit of work. They are sorted by how much uncertainty their price range
/// causes, with the most first.
pub(super) fn moved_events(series: &MetricSeries, column: usize) -> Vec<(PricedEvent, f64)> {
    /// An event is listed if it causes more than this share of the first event's uncertainty.
    const MIN_SHARE: f64 = 0.1;
    let Some(Pair { baseline, variant }) = counts_per_work(series, [0, column]) else {
        return Vec::new();
    };
    let uncertainty = |&(event, added): &(PricedEvent, f64)| {
        added.abs() * (event.price().high - event.price().low)
    };
    let added = variant
        .iter()
        .map(|(event, count)| (event, count - baseline[event]));
    let mut added = added
        .sorted_by(|a, b| uncertainty(b).total_cmp(&uncertainty(a)))
        .collect_vec();
    let threshold = added.first().map_or(0.0, uncertainty) * MIN_SHARE;
    added.retain(|it| uncertainty(it) > threshold);
    added
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const EVENTS: [PricedEvent; 4] = [
        PricedEvent::OrdinaryInstructions,
        PricedEvent::TlbMisses,
        PricedEvent::Cr3Writes,
        PricedEvent::StringBytes,
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_corner_of_the_price_ranges_lies_outside_the_extremes(
            numbers in prop::array::uniform2(prop::array::uniform4(1.0..1e4_f64)),
        ) {
            let [baseline, variant] = numbers.map(|side| {
                let mut counts = PerEvent::default();
                EVENTS.into_iter().zip(side).for_each(|(event, count)| counts[event] = count);
                counts
            });
            let slowdown = |prices: &PerEvent| variant.cycles_at(prices) / baseline.cycles_at(prices);
            let corners = EVENTS.into_iter().powerset().map(|expensive| {
                slowdown(&PerEvent::from_fn(|event| match expensive.contains(&event) {
                    true => event.price().high,
                    false => event.price().low,
                }))
            });
            let counts = [(Pair { baseline, variant }, 1.0)];
            let found = [-1.0, 1.0].map(|direction| slowdown(&extreme_prices(&counts, direction)));
            prop_assert_eq!(corners.minmax().into_option(), Some(found.into()));
        }
    }
}
