//! Sorts samples by metric, variant, host and boot, and refuses those that cannot be compared.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use xptibench_workloads::Better;

use super::series::boot_key;
use super::{Cause, Cell, Limit, MetricFault, MetricKey, MetricSeries, Refusal};
use crate::dataset::{Dataset, Declaration, Incident, MeasuredRun, Sample};

/// Within this range no sum or ratio of values can overflow.
const VALID_VALUES: std::ops::RangeInclusive<f64> = 1e-30..=1e30;

/// Returns the name of every variant, with the baseline first.
pub(super) fn variants(dataset: &Dataset) -> Result<Vec<&str>, Refusal> {
    let names = (dataset.baseline.iter().chain(&dataset.variants))
        .chain(dataset.runs.iter().map(|run| &run.boot.variant));
    let names: Vec<_> = names.map(|name| &**name).unique().collect();
    Limit::Variants.check(names.len())?;
    Ok(names)
}

/// The samples of one workload, while they are being grouped.
struct WorkloadSamples<'a> {
    /// Each metric's series, with its first sample. Later samples must match that sample's unit and
    /// direction.
    series: IndexMap<&'a str, (Sample<'a>, MetricSeries<'a>)>,
    /// Each variant's failures and saturations, which apply to all of the workload's metrics.
    incidents: Vec<Cell<'a>>,
}

/// Returns one series for each metric. Workloads are in the input's order, and each workload's
/// primary metric comes first.
pub(super) fn group<'a>(
    dataset: &'a Dataset,
    variants: &[&str],
) -> Result<Vec<MetricSeries<'a>>, Refusal> {
    Limit::Workloads.check(dataset.workloads.len())?;
    let columns: HashMap<&str, usize> = variants.iter().copied().zip(0..).collect();
    let no_cells = || vec![Cell::default(); variants.len()];
    let mut gathered: Vec<_> = (dataset.workloads.iter())
        .map(|_| WorkloadSamples {
            series: IndexMap::new(),
            incidents: no_cells(),
        })
        .collect();

    let mut metrics = 0;
    for run in &dataset.runs {
        let Some((index, _, declaration)) = dataset.workloads.get_full(&run.workload) else {
            let cause = Cause::Undeclared(run.workload.clone());
            return Err(Refusal::new(dataset, &[run], cause));
        };
        let (workload, column) = (&mut gathered[index], columns[&*run.boot.variant]);
        note_incident(&mut workload.incidents[column], run);
        for sample in run.samples() {
            let new_series = || {
                metrics += 1;
                let (key, cells) = (metric_key(sample, declaration), no_cells());
                (sample, MetricSeries { key, cells })
            };
            let entry = workload.series.entry(&sample.measurement.metric);
            let (first, series) = entry.or_insert_with(new_series);
            Limit::Cells.check(metrics * variants.len())?;
            check_sample(dataset, *first, sample)?;
            series.cells[column].samples.push(sample);
        }
    }

    let mut all = Vec::new();
    for ((name, declaration), workload) in dataset.workloads.iter().zip(gathered) {
        let mut siblings: Vec<_> = workload.series.into_values().map(|it| it.1).collect();
        if !siblings.iter().any(|series| series.key.primary) {
            siblings.push(MetricSeries {
                key: placeholder_key(name, declaration),
                cells: no_cells(),
            });
        }
        siblings.sort_by_key(|series| !series.key.primary);
        for mut series in siblings {
            for (cell, shared) in series.cells.iter_mut().zip(&workload.incidents) {
                (cell.failures, cell.saturated_at) = (shared.failures, shared.saturated_at);
                sort_and_refuse_duplicates(dataset, cell)?;
            }
            all.push(series);
        }
    }
    Ok(all)
}

fn note_incident(cell: &mut Cell, run: &MeasuredRun) {
    match run.incident {
        Some(Incident::Failed(_)) => cell.failures += 1,
        Some(Incident::Saturated(rate)) => {
            cell.saturated_at = Some(cell.saturated_at.map_or(rate, |lowest| lowest.min(rate)));
        }
        None => {}
    }
}

fn metric_key<'a>(sample: Sample<'a>, declaration: &'a Declaration) -> MetricKey<'a> {
    let measurement = sample.measurement;
    let declared = declaration.metrics.get(&measurement.metric);
    MetricKey {
        metric: &measurement.metric,
        unit: &measurement.unit,
        better: measurement.better,
        primary: !measurement.informational
            && declaration.primary.as_ref() == Some(&measurement.metric),
        informational: measurement.informational,
        artefact: declared.is_some_and(|metric| metric.artefact),
        built_in: declaration.built_in,
        work: declared.and_then(|metric| metric.work.as_ref()),
        percentile: declared.and_then(|metric| metric.percentile.as_ref()),
        ..placeholder_key(&sample.run.workload, declaration)
    }
}

/// Returns the key for a primary metric that has no sample, so that the gate still sees the
/// workload.
fn placeholder_key<'a>(workload: &'a str, declaration: &'a Declaration) -> MetricKey<'a> {
    MetricKey {
        workload,
        role: declaration.role,
        sweep: declaration.sweep.as_ref(),
        metric: "",
        unit: "",
        better: Better::Lower,
        primary: true,
        informational: false,
        artefact: false,
        built_in: false,
        work: None,
        percentile: None,
    }
}

fn check_sample(dataset: &Dataset, first: Sample, sample: Sample) -> Result<(), Refusal> {
    let refuse = |offenders: &[&MeasuredRun], fault| {
        let (workload, metric) = (sample.run.workload.clone(), sample.metric.clone());
        let cause = Cause::Metric {
            workload,
            metric,
            fault,
        };
        Err(Refusal::new(dataset, offenders, cause))
    };
    let value = sample.value;
    let legal = match sample.informational {
        true => value.abs() <= *VALID_VALUES.end(),
        false => VALID_VALUES.contains(&value),
    };
    if !legal {
        let fault = match value <= 0.0 && !sample.informational {
            true => MetricFault::NotPositive(value),
            false => MetricFault::OutOfRange(value),
        };
        return refuse(&[sample.run], fault);
    }
    if sample.unit != first.unit {
        let fault = MetricFault::TwoUnits(first.unit.clone(), sample.unit.clone());
        return refuse(&[first.run, sample.run], fault);
    }
    let direction = |sample: Sample| (!sample.informational).then_some(sample.better);
    if direction(sample) != direction(first) {
        return refuse(&[first.run, sample.run], MetricFault::TwoDirections);
    }
    Ok(())
}

fn sort_and_refuse_duplicates<'a>(dataset: &Dataset, cell: &mut Cell<'a>) -> Result<(), Refusal> {
    let key = |sample: &Sample<'a>| (boot_key(sample), sample.repeat);
    cell.samples.sort_by_key(key);
    let mut neighbours = cell.samples.iter().tuple_windows();
    let Some((sample, duplicate)) = neighbours.find(|(a, b)| key(a) == key(b)) else {
        return Ok(());
    };
    let cause = Cause::Duplicate {
        variant: sample.run.boot.variant.clone(),
        workload: sample.run.workload.clone(),
        metric: sample.metric.clone(),
        boot: sample.run.boot.name.clone(),
        repeat: sample.repeat,
    };
    Err(Refusal::new(dataset, &[sample.run, duplicate.run], cause))
}
