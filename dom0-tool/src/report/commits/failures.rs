//! Describes the commits that did not build or run, and the runs that gave no sample.

use itertools::Itertools;

use crate::dataset::{Dataset, MeasuredRun};
use crate::report::numbers::count;

/// A run that failed or saturated, with the reason.
pub type FailedRun<'a> = (&'a MeasuredRun, String);

pub fn does_not_build(error: &str) -> String {
    format!("does not build: {}", first_line(error))
}

/// Gives the reason why `variant` has no sample at all, or returns `None` if it has one.
pub fn does_not_run(dataset: &Dataset, variant: &str) -> Option<String> {
    let is_of_variant = |run: &MeasuredRun| *run.boot.variant == *variant;
    if dataset.samples().any(|sample| is_of_variant(sample.run)) {
        return None;
    }
    let failure = dataset.failures().find(|(run, _)| is_of_variant(run));
    let reason = failure.map_or("it gave no sample", |(_, reason)| reason);
    Some(format!("does not run: {reason:.140}"))
}

pub fn failed_runs<'a>(dataset: &'a Dataset, variant: &str) -> Vec<FailedRun<'a>> {
    let failed =
        (dataset.failures()).map(|(run, reason)| (run, format!("{:.140}", first_line(reason))));
    let saturated =
        (dataset.saturations()).map(|(run, _)| (run, "it could not keep up with its rate".into()));
    let all = failed.chain(saturated);
    all.filter(|(run, _)| *run.boot.variant == *variant)
        .collect()
}

/// Counts the failed runs, names their workloads, and gives the first reason.
pub fn describe_failed_runs(runs: &[FailedRun]) -> Option<String> {
    let (_, reason) = runs.first()?;
    let workloads = runs
        .iter()
        .map(|(run, _)| &run.workload)
        .unique()
        .join(", ");
    let runs = count(runs.len(), "run");
    Some(format!("no figure from {runs} of {workloads}: {reason}"))
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
