//! The CI gate. It tests each row for "slower by more than the margin", with Holm's correction for
//! multiple tests.

use serde::Serialize;

use super::stats::{TAIL, ratio_from_log};
use super::{Analysis, Comparison, Undecided, VariantComparison};

/// What the user asked the gate to enforce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Rules {
    pub fail_on_regression: bool,
    pub require_within: bool,
    pub allow_inconclusive: bool,
}

impl Rules {
    pub fn fails_if_inconclusive(self) -> bool {
        self.fail_on_regression && !self.allow_inconclusive
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GateOutcome {
    Passed,
    Regression,
    NotWithin,
    /// An estimate is beyond the margin, but the test of its row is not significant.
    Inconclusive,
    /// The plan is unfinished, or a row has no interval.
    Undecided,
}

/// One variant's primary metric of one workload.
#[derive(Debug)]
pub struct GatedRow<'a> {
    pub comparison: &'a Comparison<'a>,
    /// The one-sided p-value, before Holm's correction.
    pub p: Option<f64>,
    pub adjusted_p: Option<f64>,
    /// The smallest true slowdown that would fail this row with 80% probability. For estimated
    /// cycles, it applies to the low end of the price range.
    pub detectable: Option<f64>,
    /// Whether the variant is shown to be slower by at most the margin.
    pub no_slower: bool,
    /// Whether the slowdown exceeds the margin at some prices and not at others, in which case more
    /// boots cannot settle the row.
    pub price_range_spans_margin: bool,
    estimate_is_past_margin: bool,
}

impl GatedRow<'_> {
    /// The significance level matches one end of the printed interval, so a row that fails the gate
    /// always has the verdict "slower by more than the margin".
    pub fn regressed(&self) -> bool {
        self.adjusted_p.is_some_and(|p| p < TAIL)
    }

    /// Whether the estimate suggests a regression that the test does not confirm.
    pub fn is_inconclusive(&self) -> bool {
        self.estimate_is_past_margin && !self.regressed()
    }
}

#[derive(Debug)]
pub struct Gate<'a> {
    pub rules: Rules,
    pub rows: Vec<GatedRow<'a>>,
    interim: bool,
}

impl<'a> Gate<'a> {
    pub fn new(analysis: &'a Analysis<'a>, rules: Rules) -> Self {
        let comparisons = analysis
            .variant_comparisons
            .iter()
            .flat_map(VariantComparison::primaries);
        let tests = comparisons.clone().count() as f64;
        let threshold = analysis.margin.ratio();
        let row = |comparison: &'a Comparison<'a>| {
            // A row fails only if it regresses even at the most favourable prices, and passes only
            // if it is within the margin even at the least favourable.
            let intervals = comparison
                .extreme_intervals()
                .filter(|_| !comparison.key.artefact);
            let interval = intervals.map(|[least, _]| least);
            let undecided = comparison
                .judgement
                .and_then(|judgement| judgement.undecided);
            // A single regression has the smallest p-value, so it is tested at Holm's strictest
            // level.
            let excess = interval.map(|interval| interval.spread.detectable(TAIL / tests));
            let detectable = excess.map(|excess| ratio_from_log(threshold.ln() + excess));
            GatedRow {
                comparison,
                p: interval.map(|interval| interval.p_above(threshold)),
                adjusted_p: None,
                detectable,
                price_range_spans_margin: comparison.price_range.is_some_and(|range| {
                    let [least, greatest] = range.slowdowns();
                    least <= threshold && threshold < greatest
                }),
                estimate_is_past_margin: comparison.slowdown().is_some_and(|it| it > threshold),
                no_slower: intervals.is_some_and(|[_, greatest]| greatest.high <= threshold)
                    && undecided != Some(Undecided::NotExercised)
                    && !comparison.uneven_failures(),
            }
        };
        let mut rows: Vec<_> = comparisons.map(row).collect();

        let tested = rows.iter_mut().filter_map(|row| Some((row.p?, row)));
        let mut tested: Vec<_> = tested.collect();
        tested.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut adjusted: f64 = 0.0;
        for (step, (p, row)) in tested.into_iter().enumerate() {
            adjusted = adjusted.max(p * (tests - step as f64)).min(1.0);
            row.adjusted_p = Some(adjusted);
        }
        Self {
            rules,
            rows,
            interim: analysis.dataset.interim,
        }
    }

    /// Returns `None` if the user did not ask for a gate.
    pub fn outcome(&self) -> Option<GateOutcome> {
        let any = |test: fn(&GatedRow<'a>) -> bool| self.rows.iter().any(test);
        (self.rules != Rules::default()).then(|| {
            if self.interim || self.rows.is_empty() || any(|row| row.p.is_none()) {
                GateOutcome::Undecided
            } else if self.rules.fail_on_regression && any(GatedRow::regressed) {
                GateOutcome::Regression
            } else if self.rules.require_within && any(|row| !row.no_slower) {
                GateOutcome::NotWithin
            } else if self.rules.fails_if_inconclusive() && any(GatedRow::is_inconclusive) {
                GateOutcome::Inconclusive
            } else {
                GateOutcome::Passed
            }
        })
    }
}
