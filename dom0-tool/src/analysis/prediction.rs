//! Each workload's slowdown as the probes' costs predict it, by cause.

use super::costs::PROBES;
use super::switches::pooled;
use super::{Comparison, Cost, Costs, Series, group_by};
use crate::dataset::{Clock, Dataset, EntryPass};
use crate::trace::Entries;

/// The parts are fractions of the baseline's time: 0.25 makes a slowdown of 1.25.
#[derive(Clone, Copy, Debug)]
pub struct Prediction<'a> {
    pub workload: &'a str,
    pub measured: f64,
    /// Absent when the cost or the count is unknown, which leaves that part unexplained.
    pub switches: Option<f64>,
    pub syscalls: Option<f64>,
    pub faults: Option<f64>,
    pub per_second: EntryRates,
}

/// Entries to Xen in a second of the baseline's timed runs.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct EntryRates {
    pub syscalls: f64,
    pub faults: f64,
    pub hypercalls: f64,
    pub others: f64,
}

impl Prediction<'_> {
    pub fn predicted(&self) -> f64 {
        let parts = [self.switches, self.syscalls, self.faults];
        parts.into_iter().flatten().sum()
    }

    pub fn unexplained(&self) -> f64 {
        self.measured - self.predicted()
    }
}

/// A system call leaves no record but the `iret` that ends it, and so do faults and traps.
/// Returns from event upcalls cannot be told apart, so this is a little high.
fn syscalls(entries: &Entries) -> u64 {
    let exceptions = entries.page_faults.saturating_add(entries.traps);
    entries.irets.saturating_sub(exceptions)
}

fn others(entries: &Entries) -> u64 {
    let kinds = [
        entries.traps,
        entries.emulated,
        entries.page_table_writes,
        entries.fixups,
    ];
    kinds.into_iter().fold(0, u64::saturating_add)
}

/// One for each workload with an entry pass and a known amount of work.
pub(super) fn predict<'a>(
    dataset: &Dataset,
    all: &[Series<'a>],
    comparisons: &[Comparison<'a>],
    costs: &Costs,
) -> Vec<Prediction<'a>> {
    let passes = group_by(&dataset.entry_passes, |pass| {
        (&*pass.workload, &*pass.variant)
    });
    let passes: std::collections::HashMap<_, _> = passes.into_iter().collect();
    let rows = all.iter().zip(comparisons);
    // The costs would predict the probes that they come from by construction.
    rows.filter(|(series, _)| series.subject.primary && !PROBES.contains(&series.subject.workload))
        .filter_map(|(series, row)| {
            let baseline = &*series.cells[0].samples.first()?.variant;
            // The work is the same under both, so the variant's pass will do for a missing one.
            let of = |variant| passes.get(&(row.subject.workload, variant));
            prediction(series, row, of(baseline).or(of(row.variant))?, costs)
        })
        .collect()
}

fn prediction<'a>(
    series: &Series<'a>,
    row: &Comparison,
    passes: &[&EntryPass],
    costs: &Costs,
) -> Option<Prediction<'a>> {
    let work = series.subject.work()?;
    let timed = &series.cells[0].samples;
    let work_per_second = pooled(timed.iter().filter_map(|sample| {
        let seconds = sample.counts.seconds?;
        Some((
            work.done(sample.value, seconds, sample.counts.operations)?,
            seconds,
        ))
    }))?;
    let rate = |count: fn(&Entries) -> u64| {
        let per_work = pooled(passes.iter().filter_map(|pass| {
            let done = work.done(pass.value, pass.seconds, pass.operations)?;
            Some((count(&pass.entries) as f64, done))
        }));
        Some(per_work? * work_per_second)
    };
    let per_second = EntryRates {
        syscalls: rate(syscalls)?,
        faults: rate(|entries| entries.page_faults)?,
        hypercalls: rate(|entries| entries.hypercalls)?,
        others: rate(others)?,
    };

    // Added time is shared among the busy CPUs, except that the instruction clock adds them up.
    let busy_cpus = match timed.first()?.conditions.clock {
        Some(Clock::Instructions) => 1.0,
        _ => {
            let used = passes
                .iter()
                .filter_map(|pass| Some((pass.cpu_seconds?, pass.seconds)));
            pooled(used)?.max(1.0)
        }
    };
    let part = |cost: Option<Cost>, rate: Option<f64>| {
        Some(cost?.nanoseconds.value * 1e-9 * rate? / busy_cpus)
    };
    let switch_rate = row.sides.baseline.switches(costs.counter).per_second;
    Some(Prediction {
        workload: series.subject.workload,
        measured: row.slowdown()? - 1.0,
        switches: part(costs.per_switch.ok(), switch_rate),
        syscalls: part(costs.per_syscall, Some(per_second.syscalls)),
        faults: part(costs.per_fault, Some(per_second.faults)),
        per_second,
    })
}
