//! Sorts samples by metric, variant, host and boot, and refuses those that cannot be compared.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use xptibench_workloads::Better;

use super::series::boot_key;
use super::{Cell, Refusal, Series, Subject, distinct, group_by};
use crate::dataset::{Dataset, Sample};

const MAX_VARIANTS: usize = 256;
const MAX_WORKLOADS: usize = 2_000;
/// Variants times metrics.
const MAX_CELLS: usize = 50_000;
/// Within this range no sum or ratio of values can overflow.
const VALUES: std::ops::RangeInclusive<f64> = 1e-30..=1e30;

fn limit(dataset: &Dataset, count: usize, most: usize, what: &str) -> Result<(), Refusal> {
    if count <= most {
        return Ok(());
    }
    let reason = format!("the input has more than {most} {what}; report on a part of it");
    Err(Refusal::new(dataset, &[], reason))
}

/// Every variant's name, the baseline's first.
pub(super) fn variants(dataset: &Dataset) -> Result<Vec<&str>, Refusal> {
    let names = (dataset.baseline.iter().chain(&dataset.variants))
        .chain(dataset.samples.iter().map(|sample| &sample.variant))
        .chain(dataset.failures.iter().map(|run| &run.variant))
        .chain(dataset.saturations.iter().map(|run| &run.variant));
    let names = distinct(names.map(|name| &**name));
    limit(dataset, names.len(), MAX_VARIANTS, "variants")?;
    Ok(names)
}

/// One series for each metric: workloads in the input's order, each one's primary metric first.
pub(super) fn group<'a>(
    dataset: &'a Dataset,
    variants: &[&str],
) -> Result<Vec<Series<'a>>, Refusal> {
    let workloads = (dataset.workloads.iter())
        .chain(dataset.samples.iter().map(|sample| &sample.workload))
        .chain(dataset.failures.iter().map(|run| &run.workload))
        .chain(dataset.saturations.iter().map(|run| &run.workload));
    let workloads = distinct(workloads.map(|name| &**name));
    limit(dataset, workloads.len(), MAX_WORKLOADS, "workloads")?;
    let columns: HashMap<&str, usize> = variants.iter().copied().zip(0..).collect();
    let empty = |subject| Series {
        subject,
        cells: vec![Cell::default(); variants.len()],
    };

    let mut by_workload: HashMap<&str, Vec<Series>> = HashMap::new();
    let mut metrics = HashMap::new();
    for sample in &dataset.samples {
        let siblings = by_workload.entry(&sample.workload).or_default();
        let key = (&*sample.workload, &*sample.metric);
        let (position, first) = *metrics.entry(key).or_insert((siblings.len(), sample));
        if position == siblings.len() {
            let cells = metrics.len() * variants.len();
            limit(dataset, cells, MAX_CELLS, "pairs of variant and metric")?;
            let primary = !sample.informational && !has_primary(siblings);
            siblings.push(empty(subject_of(sample, primary)));
        }
        check_sample(dataset, first, sample)?;
        let series = &mut siblings[position];
        let tool = sample.conditions.tool.as_deref();
        series.subject.built_in |= tool.is_some_and(|tool| tool.contains("built in"));
        series.subject.counts_operations |= sample.counts.operations.is_some();
        series.cells[columns[&*sample.variant]].samples.push(sample);
    }

    let mut failures: HashMap<(&str, &str), usize> = HashMap::new();
    for run in &dataset.failures {
        *failures.entry((&run.workload, &run.variant)).or_default() += 1;
    }
    let mut saturations: HashMap<(&str, &str), f64> = HashMap::new();
    for run in &dataset.saturations {
        let lowest = saturations
            .entry((&run.workload, &run.variant))
            .or_insert(run.rate);
        *lowest = lowest.min(run.rate);
    }
    let mut all = Vec::new();
    for workload in workloads {
        let mut siblings = by_workload.remove(workload).unwrap_or_default();
        if !has_primary(&siblings) {
            siblings.push(empty(unmeasured(workload)));
        }
        for mut series in siblings {
            for (cell, &variant) in series.cells.iter_mut().zip(variants) {
                cell.failures = failures.get(&(workload, variant)).copied().unwrap_or(0);
                cell.saturated_at = saturations.get(&(workload, variant)).copied();
                sort(dataset, cell)?;
            }
            all.push(series);
        }
    }
    Ok(all)
}

fn has_primary(siblings: &[Series]) -> bool {
    siblings.iter().any(|series| series.subject.primary)
}

/// A name without its letter case, its choice of Unicode forms, or a full stop at its end.
fn fold(name: &str) -> String {
    let folded = name.trim_end_matches('.').nfkc();
    folded.flat_map(char::to_lowercase).collect()
}

/// Warns of names that are most likely one name typed in two ways.
pub(super) fn lookalikes(variants: &[&str], all: &[Series]) -> Vec<String> {
    let workloads = distinct(all.iter().map(|series| series.subject.workload));
    let metrics = (all.chunk_by(|a, b| a.subject.workload == b.subject.workload)).map(|siblings| {
        siblings
            .iter()
            .map(|series| series.subject.metric)
            .collect()
    });
    let mut warnings = Vec::new();
    for names in [variants.to_vec(), workloads].into_iter().chain(metrics) {
        let folded: Vec<_> = names.iter().map(|name| (fold(name), name)).collect();
        for (_, alike) in group_by(&folded, |(folded, _)| folded) {
            if let [(_, a), (_, b), ..] = alike[..] {
                warnings.push(format!(
                    "\"{a}\" and \"{b}\" look like one name, but are kept apart."
                ));
            }
        }
    }
    warnings
}

fn subject_of(sample: &Sample, primary: bool) -> Subject<'_> {
    Subject {
        metric: &sample.metric,
        unit: &sample.unit,
        better: sample.better,
        primary,
        informational: sample.informational,
        ..unmeasured(&sample.workload)
    }
}

fn unmeasured(workload: &str) -> Subject<'_> {
    Subject {
        workload,
        metric: "",
        unit: "",
        better: Better::Lower,
        primary: true,
        informational: false,
        counts_operations: false,
        built_in: false,
    }
}

fn check_sample(dataset: &Dataset, first: &Sample, sample: &Sample) -> Result<(), Refusal> {
    let refuse = |offenders: &[&Sample], fault: String| {
        let reason = format!("`{}` of `{}` {fault}", sample.metric, sample.workload);
        Err(Refusal::new(dataset, offenders, reason))
    };
    let value = sample.value;
    let legal = match sample.informational {
        true => value.abs() <= *VALUES.end(),
        false => VALUES.contains(&value),
    };
    if !legal {
        let need = match value <= 0.0 && !sample.informational {
            true => "a ratio needs values above zero",
            false => "values must lie between 1e-30 and 1e30",
        };
        let fault = format!("is {value:?}, but {need}; correct or remove that sample");
        return refuse(&[sample], fault);
    }
    if sample.unit != first.unit {
        let (a, b) = (&first.unit, &sample.unit);
        let fault = format!("is in both `{a}` and `{b}`; convert the values to one unit");
        return refuse(&[first, sample], fault);
    }
    let direction = |sample: &Sample| (!sample.informational).then_some(sample.better);
    if direction(sample) != direction(first) {
        let fault = "is marked as better in two different directions; keep one";
        return refuse(&[first, sample], fault.into());
    }
    Ok(())
}

fn sort<'a>(dataset: &Dataset, cell: &mut Cell<'a>) -> Result<(), Refusal> {
    let key = |sample: &&'a Sample| (boot_key(sample), sample.repeat);
    cell.samples.sort_by_key(key);
    let mut neighbours = cell.samples.windows(2);
    let Some(twins) = neighbours.find(|pair| key(&pair[0]) == key(&pair[1])) else {
        return Ok(());
    };
    let sample = twins[0];
    let reason = format!(
        "duplicate sample: `{}` of `{}` under `{}`, boot {}, repeat {}; \
         remove the copy, or give a separate boot or repeat a number of its own",
        sample.metric, sample.workload, sample.variant, sample.boot, sample.repeat
    );
    Err(Refusal::new(dataset, twins, reason))
}
