//! Infers a workload's role, sweep and primary metric from naming conventions, for inputs that do
//! not state them.

use std::collections::HashSet;

use indexmap::IndexMap;
use xptibench_workloads::{Role, Work, workloads};

use super::Loaded;
use crate::dataset::{Declaration, DeclaredMetric, MeasuredRun, Percentile, Sweep, Text, count};

/// What an input states about one workload. A field that is `None` is inferred by convention.
#[derive(Default)]
pub(super) struct Stated {
    pub role: Option<Role>,
    pub primary: Option<Text>,
    /// The metrics that are marked as not primary.
    pub secondary: HashSet<Text>,
    pub artefacts: HashSet<Text>,
    pub built_in: Option<bool>,
    /// `Some(None)` states that the workload is not part of a sweep.
    pub sweep: Option<Option<Sweep>>,
    /// The unit of work of each metric. `None` states that the metric has none.
    pub work: IndexMap<Text, Option<Work>>,
}

/// Which properties of a workload came from convention, so that another input may override them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Assumed {
    pub role: bool,
    pub sweep: bool,
    pub primary: bool,
}

/// What one workload's runs show about its metrics.
#[derive(Default)]
struct ObservedMetrics<'a> {
    built_in: bool,
    /// Each metric's work, and whether it is judged.
    metrics: IndexMap<&'a Text, (Option<Work>, bool)>,
}

impl<'a> ObservedMetrics<'a> {
    fn add(&mut self, run: &'a MeasuredRun) {
        let tool = run.conditions.tool.as_deref();
        self.built_in |= tool.is_some_and(|tool| tool.contains("built in"));
        for it in &run.measurements {
            let work = || Work::by_convention(&it.metric, &it.unit, it.better);
            let entry = self.metrics.entry(&it.metric);
            let (work, _) = entry.or_insert_with(|| (work(), !it.informational));
            if run.counts.get(count::OPERATIONS).is_some() {
                *work = Some(Work::operations());
            }
        }
    }
}

/// Adds a declaration to `loaded` for each workload in `stated`, in that order. `stated` must list
/// every workload that has runs.
pub(super) fn declare(loaded: &mut Loaded, stated: IndexMap<Text, Stated>) {
    let dataset = &mut loaded.dataset;
    let mut seen: IndexMap<&str, ObservedMetrics> = IndexMap::new();
    for run in &dataset.runs {
        seen.entry(&run.workload).or_default().add(run);
    }
    for (name, mut stated) in stated {
        let seen = seen.swap_remove(&*name).unwrap_or_default();
        let assumed = Assumed {
            role: stated.role.is_none(),
            sweep: stated.sweep.is_none(),
            primary: stated.primary.is_none(),
        };
        loaded.assumed.insert(name.clone(), assumed);
        let judged = seen.metrics.iter().filter(|(_, (_, judged))| *judged);
        let first = judged
            .map(|(&metric, _)| metric)
            .min_by_key(|&metric| stated.secondary.contains(metric));
        let primary = stated.primary.or(first.cloned());
        let metric = |(metric, (work, _)): (&Text, _)| {
            let declared = DeclaredMetric {
                work: stated.work.swap_remove(metric).unwrap_or(work),
                percentile: percentile(metric),
                artefact: stated.artefacts.contains(metric),
            };
            (metric.clone(), declared)
        };
        let declaration = Declaration {
            role: stated.role.unwrap_or_else(|| role(&name)),
            primary,
            built_in: stated.built_in.unwrap_or(seen.built_in),
            sweep: stated.sweep.unwrap_or_else(|| sweep(&name)),
            metrics: seen.metrics.into_iter().map(metric).collect(),
        };
        dataset.workloads.insert(name, declaration);
    }
}

/// Returns the role of a workload that xptibench knows. Any other name that starts with `probe-` is
/// a probe.
fn role(workload: &str) -> Role {
    match workloads().iter().find(|known| known.name() == workload) {
        Some(known) => known.role(),
        None if workload.starts_with("probe-") => Role::Probe,
        None => Role::Ordinary,
    }
}

/// Parses a workload name such as `hackbench[groups=4,loops=10]`.
pub(super) fn sweep(workload: &str) -> Option<Sweep> {
    let (family, point) = workload.strip_suffix(']')?.split_once('[')?;
    Sweep::at(family, point)
}

/// Parses a metric name such as `p99.5` or `request_p99`.
pub(super) fn percentile(metric: &str) -> Option<Percentile> {
    let (of, last) = metric.rsplit_once('_').unwrap_or(("", metric));
    let rank = last.strip_prefix('p')?.parse().ok()?;
    (0.0..=100.0).contains(&rank).then(|| Percentile {
        of: of.into(),
        rank,
    })
}

/// Whether `boot` is a plan's random id and a boot's number, like `3fa9c1-0004`. Such a name means
/// the same boot in every input.
pub fn is_named_by_a_plan(boot: &str) -> bool {
    let is_digits = |text: &str, least, digit: fn(&u8) -> bool| {
        text.len() >= least && text.as_bytes().iter().all(digit)
    };
    boot.split_once('-').is_some_and(|(id, number)| {
        is_digits(id, 6, u8::is_ascii_hexdigit) && is_digits(number, 4, u8::is_ascii_digit)
    })
}
