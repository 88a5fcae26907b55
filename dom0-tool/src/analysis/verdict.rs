//! Turns an interval and a margin into a verdict: slower, faster, within the margin, or
//! inconclusive.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Estimate, Interval, PriceRange};
use crate::dataset::Method;

/// The settings that every comparison in one report shares.
#[derive(Clone, Copy)]
pub(super) struct Criteria {
    pub margin: Margin,
    pub method: Method,
}

/// The largest difference that does not matter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Margin {
    percent: f64,
}

impl Margin {
    pub fn fraction(self) -> f64 {
        self.percent / 100.0
    }

    /// Returns the largest slowdown within the margin. Its reciprocal is the smallest.
    pub fn ratio(self) -> f64 {
        1.0 + self.fraction()
    }
}

impl Default for Margin {
    fn default() -> Self {
        Self { percent: 2.0 }
    }
}

impl FromStr for Margin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A bare 0.5 could mean 0.5% or 50%, and a wrong guess would silently change a CI gate.
        let number = (text.trim().strip_suffix('%'))
            .ok_or("write the margin with a percent sign, such as 2% or 0.5%")?;
        match number.trim().replace(',', ".").parse::<f64>() {
            Ok(percent) if (0.0..=1000.0).contains(&percent) => Ok(Self {
                percent: percent.abs(),
            }),
            _ => Err("the margin must be between 0% and 1000%"),
        }
    }
}

impl fmt::Display for Margin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}%", self.percent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Slower,
    Faster,
    Within,
    Inconclusive,
}

/// How many boots of each variant a fresh run would need for a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootsNeeded {
    About(usize),
    Over(usize),
}

/// The reason why a row is inconclusive, if more boots would not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undecided {
    /// The interval gives a verdict at the typical prices, but not over their whole range.
    DependsOnCpu,
    /// The variants differ only in code that did not run.
    NotExercised,
}

/// A verdict with its qualifiers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The whole interval lies outside the margin.
    pub beyond_margin: bool,
    /// The interval is within the margin, but excludes a slowdown of 1.
    pub small_but_real: bool,
    /// The verdict that the interval gives, if it is withheld because one side had more failed
    /// runs.
    pub withheld: Option<Verdict>,
    pub undecided: Option<Undecided>,
    pub boots_needed: Option<BootsNeeded>,
    /// For a `Within` verdict, the share of boots that could be slow without any having been
    /// sampled.
    pub unseen_slow_share: Option<f64>,
}

impl Judgement {
    /// Makes the verdict inconclusive because no changed code ran. A change beyond the margin keeps
    /// its verdict, because code layout or a setting made at boot can cause one.
    pub(super) fn mark_not_exercised(&mut self) {
        if !self.beyond_margin {
            *self = Self {
                verdict: Verdict::Inconclusive,
                beyond_margin: false,
                small_but_real: false,
                withheld: None,
                undecided: Some(Undecided::NotExercised),
                boots_needed: None,
                unseen_slow_share: None,
            };
        }
    }
}

/// Judges an estimate. `boots` is the number of boots on the smaller side, and `uneven_failures`
/// says that one side failed more often. If `prices` is given, the verdict must hold over the whole
/// price range.
pub(super) fn judge(
    estimate: Option<Estimate>,
    prices: Option<PriceRange>,
    margin: Margin,
    boots: usize,
    uneven_failures: bool,
) -> Option<Judgement> {
    let interval = estimate?.interval?;
    let (bottom, top) = (margin.ratio().recip(), margin.ratio());
    let verdict_on = |low: f64, high: f64| {
        if bottom <= low && high <= top {
            Verdict::Within
        } else if low > 1.0 {
            Verdict::Slower
        } else if high < 1.0 {
            Verdict::Faster
        } else {
            Verdict::Inconclusive
        }
    };
    let least = prices.and_then(|range| range.least.interval);
    let greatest = prices.and_then(|range| range.greatest.interval);
    let low = least.map_or(interval.low, |it| it.low.min(interval.low));
    let high = greatest.map_or(interval.high, |it| it.high.max(interval.high));
    let verdict = verdict_on(low, high);
    // More boots narrow the intervals, but they do not narrow the price range.
    let prices_allow_verdict = prices.is_none_or(|range| {
        verdict_on(range.least.slowdown(), range.greatest.slowdown()) != Verdict::Inconclusive
    });
    let depends_on_cpu = verdict == Verdict::Inconclusive
        && !prices_allow_verdict
        && verdict_on(interval.low, interval.high) != Verdict::Inconclusive;
    let intervals = match prices_allow_verdict {
        true => [Some(interval), least, greatest],
        false => [Some(interval), None, None],
    };
    let intervals = Vec::from_iter(intervals.into_iter().flatten());
    // Withhold a favourable verdict, because the runs that failed may have been the slow ones.
    let withhold = uneven_failures && matches!(verdict, Verdict::Within | Verdict::Faster);
    let more_boots_help =
        verdict == Verdict::Inconclusive && !depends_on_cpu && !interval.spread.from_rounding;
    Some(Judgement {
        verdict: if withhold {
            Verdict::Inconclusive
        } else {
            verdict
        },
        beyond_margin: !withhold && (low > top || high < bottom),
        small_but_real: !withhold && verdict == Verdict::Within && (low > 1.0 || high < 1.0),
        withheld: withhold.then_some(verdict),
        undecided: depends_on_cpu.then_some(Undecided::DependsOnCpu),
        boots_needed: more_boots_help.then(|| boots_needed(&intervals, margin, boots)),
        unseen_slow_share: (!withhold && verdict == Verdict::Within).then(|| unseen_share(boots)),
    })
}

/// Returns the share of slow boots that a sample of `boots` would miss entirely 5% of the time. An
/// interval cannot allow for a kind of boot that was never sampled, such as one with an unlucky
/// memory layout.
fn unseen_share(boots: usize) -> f64 {
    1.0 - 0.05_f64.powf((boots as f64).recip())
}

/// Estimates the boots needed for one verdict on all of `intervals`, assuming the observed
/// slowdowns and variances.
fn boots_needed(intervals: &[Interval], margin: Margin, boots: usize) -> BootsNeeded {
    const MAX_BOOTS: usize = 1000;
    let too_few = |&count: &usize| {
        // `distance` gives how far a slowdown's logarithm is from the limit that it must not cross.
        let all_exclude_limit = |distance: &dyn Fn(f64) -> f64| {
            (intervals.iter()).all(|it| it.spread.detectable_with(count) <= distance(it.log))
        };
        let are_within = all_exclude_limit(&|log| margin.ratio().ln() - log.abs());
        let (are_slower, are_faster) = (
            all_exclude_limit(&|log| log),
            all_exclude_limit(&|log| -log),
        );
        !(are_within || are_slower || are_faster)
    };
    let counts: Vec<usize> = (boots + 1..=MAX_BOOTS).collect();
    match counts.get(counts.partition_point(too_few)) {
        Some(&count) => BootsNeeded::About(count),
        None => BootsNeeded::Over(MAX_BOOTS.max(boots)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Pair;

    /// Judges three boots a side that vary by 0.2%. The arguments are the slowdowns in percent at
    /// the least, the typical and the greatest prices.
    fn judged(percents: [f64; 3]) -> Judgement {
        let [least, typical, greatest] = percents.map(|percent| {
            let boots = |log: f64| vec![log - 0.002, log, log + 0.002];
            let host = Pair {
                baseline: boots(0.0),
                variant: boots((percent / 100.0).ln_1p()),
            };
            Estimate::new(&[host], || 0.0).unwrap()
        });
        let (prices, margin) = (PriceRange { least, greatest }, Margin::default());
        judge(Some(typical), Some(prices), margin, 3, false).unwrap()
    }

    #[test]
    fn noise_at_the_ends_of_the_price_range_needs_more_boots() {
        for percents in [[0.4, 1.0, 1.7], [-1.7, -1.0, -0.4], [-0.4, 0.1, 1.7]] {
            let found = judged(percents);
            assert_eq!(
                (found.verdict, found.undecided),
                (Verdict::Inconclusive, None)
            );
            assert!(
                matches!(found.boots_needed, Some(BootsNeeded::About(5..=12))),
                "{percents:?}: {found:?}"
            );
        }
    }

    #[test]
    fn a_price_range_that_spans_two_verdicts_depends_on_the_cpu() {
        let found = judged([-0.5, 1.0, 3.0]);
        assert_eq!(
            (found.undecided, found.boots_needed),
            (Some(Undecided::DependsOnCpu), None)
        );
    }
}
