//! Warns about two names that are probably one name typed in two ways.

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::analysis::{MetricSeries, group_by};
use crate::dataset::Warning;

/// Checks the variants, the workloads, and the metrics of each workload.
pub fn lookalikes(variants: &[&str], all: &[MetricSeries]) -> Vec<Warning> {
    let workloads = all.iter().map(|it| it.key.workload).unique().collect();
    let metrics = (all.chunk_by(|a, b| a.key.workload == b.key.workload))
        .map(|siblings| siblings.iter().map(|series| series.key.metric).collect());
    let mut warnings = Vec::new();
    for names in [variants.to_vec(), workloads].into_iter().chain(metrics) {
        for (_, alike) in group_by(names, |name| normalise(name)) {
            if let [a, b, ..] = alike[..] {
                warnings.push(Warning::SimilarNames(a.into(), b.into()));
            }
        }
    }
    warnings
}

/// Removes differences of letter case, of Unicode form, and of a trailing full stop.
fn normalise(name: &str) -> String {
    let normalised = name.trim_end_matches('.').nfkc();
    normalised.flat_map(char::to_lowercase).collect()
}
