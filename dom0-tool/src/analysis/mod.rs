//! Samples to comparisons, correlations, costs and the CI gate. The method is in `docs/statistics.md`.

pub mod bisection;
mod compare;
mod correlation;
mod costs;
mod effects;
mod estimate;
mod exercise;
mod gate;
mod geomean;
mod grouping;
pub mod history;
mod inside;
mod level;
mod outliers;
mod pairing;
mod pooling;
mod prediction;
mod price_range;
mod profile;
mod ranking;
mod refusal;
mod series;
mod switches;
mod verdict;
mod welch;

use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

pub use compare::{Comparison, OnHost, Side};
pub use correlation::{Correlation, CorrelationFinding, Point, RankTest};
pub use costs::{Cost, CostDriver, Costs, NoSwitchCost};
pub use effects::Effect;
pub use estimate::{Estimate, Interval};
pub use gate::{Gate, GateOutcome, GatedRow, Rules};
pub use geomean::Geomean;
pub use inside::{Count, Inside, Spot};
pub use outliers::Outlier;
pub use prediction::{EntryRates, Prediction};
pub use price_range::PriceRange;
pub use profile::{Change, FunctionChange, ProfileChange};
pub use ranking::{Ranking, Saving};
pub use refusal::{Aspect, Cause, Limit, MetricFault, Refusal};
pub use series::{BootSamples, Cell, MetricKey, MetricSeries};
pub use switches::{SwitchKind, Switches};
pub use verdict::{BootsNeeded, Judgement, Margin, Undecided, Verdict};
pub use welch::{Difference, Spread};

use crate::dataset::{Clock, Dataset, Method};
use crate::profile::CostMetric;

/// One figure for each side of a comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Pair<T> {
    pub baseline: T,
    pub variant: T,
}

impl<T> Pair<T> {
    pub fn map<'s, U>(&'s self, mut convert: impl FnMut(&'s T) -> U) -> Pair<U> {
        Pair {
            baseline: convert(&self.baseline),
            variant: convert(&self.variant),
        }
    }

    pub fn both(&self) -> [&T; 2] {
        [&self.baseline, &self.variant]
    }
}

/// Everything that a report can say.
#[derive(Debug)]
pub struct Analysis<'a> {
    pub dataset: &'a Dataset,
    pub baseline: &'a str,
    pub margin: Margin,
    pub method: Method,
    pub emulated: bool,
    pub clock: Option<Clock>,
    /// Every variant, the baseline first: the order of each series' cells.
    pub variants: Vec<&'a str>,
    pub series: Vec<MetricSeries<'a>>,
    /// The informational metrics, which are shown and never judged.
    pub unjudged: Vec<MetricSeries<'a>>,
    /// One for each variant but the baseline.
    pub variant_comparisons: Vec<VariantComparison<'a>>,
    /// Empty unless variants leave mitigations out.
    pub rankings: Vec<Ranking<'a>>,
    /// Empty unless the variants cross several lists of options.
    pub effects: Vec<Effect<'a>>,
    pub outliers: Vec<Outlier<'a>>,
    /// The input's warnings, then those of the analysis.
    pub warnings: Vec<String>,
}

/// One variant against the baseline.
#[derive(Debug)]
pub struct VariantComparison<'a> {
    pub variant: &'a str,
    /// One for each series, in the same order.
    pub comparisons: Vec<Comparison<'a>>,
    pub geomean: Option<Geomean>,
    /// Absent when no switches were counted.
    pub correlation: Option<Correlation<'a>>,
    /// Absent without the probes.
    pub costs: Option<Costs<'a>>,
    /// One for each workload that was profiled on both sides.
    pub profiles: Vec<ProfileChange<'a>>,
    /// Where the two differ only in their build of Xen: the workloads in which changed code ran.
    pub exercised_by: Option<Vec<&'a str>>,
}

impl Analysis<'_> {
    /// What the profiled workloads are judged on, if there are any.
    pub fn cost_metric(&self) -> Option<CostMetric> {
        let primaries = self.series.iter().filter(|series| series.key.primary);
        primaries
            .filter_map(|series| series.key.cost_metric())
            .next()
    }

    pub fn estimates_cycles(&self) -> bool {
        self.cost_metric() == Some(CostMetric::Cycles)
    }
}

impl<'a> VariantComparison<'a> {
    /// The comparison of each workload's primary metric.
    pub fn primaries(&self) -> impl Iterator<Item = &Comparison<'a>> + Clone {
        self.comparisons.iter().filter(|row| row.key.primary)
    }

    /// Whether the variant differs from the baseline only in code that no workload ran.
    pub fn is_not_exercised(&self) -> bool {
        self.exercised_by.as_ref().is_some_and(Vec::is_empty)
    }
}

/// Compares every variant with the dataset's baseline, or else with its first variant.
pub fn analyse(dataset: &Dataset, margin: Margin) -> Result<Analysis<'_>, Refusal> {
    let variants = grouping::variants(dataset)?;
    let (unjudged, series): (Vec<_>, Vec<_>) = grouping::group(dataset, &variants)?
        .into_iter()
        .partition(|series| series.key.informational);
    let (emulated, clock) = pooling::timing(dataset)?;
    let mut warnings = dataset.warnings.clone();
    warnings.extend(pooling::check(dataset, &series)?);
    warnings.extend(grouping::lookalikes(&variants, &series));
    let (method, unpaired) = pairing::method(dataset);
    warnings.extend(unpaired);

    let baseline = variants.first().copied().unwrap_or_default();
    let comparison = |(index, &variant): (usize, &_)| {
        let compare = |series| compare::compare(series, variant, index, margin, method);
        let mut comparisons: Vec<_> = series.iter().map(compare).collect();
        let mut geomean = geomean::geomean(&series, &comparisons, index, margin, method);
        let profiles: Vec<_> = (series.iter().filter(|series| series.key.primary))
            .filter_map(|series| ProfileChange::new(series, index))
            .collect();
        let exercised_by =
            exercise::workloads_that_ran_changed_code(dataset, [baseline, variant], &profiles);
        if exercised_by.as_ref().is_some_and(Vec::is_empty) {
            let rows = comparisons.iter_mut().map(|row| &mut row.judgement);
            let all = rows.chain(geomean.iter_mut().map(|mean| &mut mean.judgement));
            all.flatten().for_each(Judgement::mark_not_exercised);
        }
        VariantComparison {
            variant,
            geomean,
            correlation: correlation::correlate(&comparisons, dataset.no_hypervisor),
            costs: costs::costs(dataset, &series, &comparisons, index, margin, method),
            profiles,
            exercised_by,
            comparisons,
        }
    };
    let variant_comparisons: Vec<_> = variants
        .iter()
        .enumerate()
        .skip(1)
        .map(comparison)
        .collect();
    warnings.extend(
        variant_comparisons
            .iter()
            .filter_map(profile::unlike_spinning),
    );
    // An exported table brings along the warnings of its first analysis.
    let warnings = warnings.into_iter().unique().collect();
    Ok(Analysis {
        dataset,
        baseline,
        rankings: ranking::rank(dataset, baseline, &series, (&variant_comparisons, method)),
        margin,
        method,
        emulated,
        clock,
        variant_comparisons,
        effects: effects::effects(dataset, &variants, &series, (margin, method)),
        outliers: outliers::flag(&series),
        variants,
        series,
        unjudged,
        warnings,
    })
}

/// The arithmetic mean, of anything but nothing.
fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let add = |(sum, count), value| (sum + value, count + 1.0);
    let (sum, count) = values.into_iter().fold((0.0, 0.0), add);
    (count > 0.0).then(|| sum / count)
}

/// Splits items by key, keeping the order in which the keys first appear.
pub fn group_by<K: Eq + Hash, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups = IndexMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
