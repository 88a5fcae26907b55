//! Each workload's slowdown as the probes' costs predict it, by cause.

use itertools::Itertools;
use xptibench_workloads::{CostProbe, Role};

use super::stats::ratio_of_sums;
use super::{Comparison, Cost, Costs, EntryRates, MetricSeries, Prediction, SwitchKind, Verdict};
use crate::dataset::{Clock, Dataset, MeasuredRun, Pass, Sample, count};
use crate::trace::Entries;

/// A system call leaves no record but the `iret` that ends it, and so do faults and traps.
/// Returns from event upcalls cannot be told apart, so this is a little high.
fn syscalls(entries: &Entries) -> u64 {
    let exceptions = entries.page_faults.saturating_add(entries.traps);
    entries.irets.saturating_sub(exceptions)
}

fn other_entries(entries: &Entries) -> u64 {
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
    all: &[MetricSeries<'a>],
    comparisons: &[Comparison<'a>],
    costs: &Costs,
) -> Vec<Prediction<'a>> {
    let passes = (dataset.runs.iter().filter(|run| run.pass == Pass::Entries))
        .into_group_map_by(|&run| (&*run.workload, &*run.boot.variant));
    let rows = all.iter().zip(comparisons);
    // The costs would predict the probes that they come from by construction.
    rows.filter(|(series, _)| {
        let gave_a_cost = match series.key.role {
            Role::Cost(CostProbe::IdleWake) => costs.per_lazy_switch.is_some(),
            role => matches!(role, Role::Cost(_)),
        };
        series.key.decides_verdict() && !gave_a_cost
    })
    .filter_map(|(series, row)| {
        let baseline = &*series.cells[0].samples.first()?.run.boot.variant;
        // The work is the same under both, so the variant's pass will do for a missing one.
        let of = |variant| passes.get(&(row.key.workload, variant));
        prediction(series, row, of(baseline).or(of(row.variant))?, costs)
    })
    .collect()
}

fn prediction<'a>(
    series: &MetricSeries<'a>,
    row: &Comparison,
    passes: &[&MeasuredRun],
    costs: &Costs,
) -> Option<Prediction<'a>> {
    let work = series.key.work?;
    let done = |run: &MeasuredRun| run.work_done(series.key.metric, work);
    let seconds = |run: &MeasuredRun| run.counts.get(count::SECONDS);
    let timed = &series.cells[0].samples;
    let work_per_second = ratio_of_sums(
        timed
            .iter()
            .filter_map(|&Sample { run, .. }| done(run).zip(seconds(run))),
    )?;
    let rate = |count: fn(&Entries) -> u64| {
        let per_work =
            ratio_of_sums(passes.iter().filter_map(|pass| {
                Some((count(pass.counts.entries.as_ref()?) as f64, done(pass)?))
            }));
        Some(per_work? * work_per_second)
    };
    let per_second = EntryRates {
        syscalls: rate(syscalls)?,
        faults: rate(|entries| entries.page_faults)?,
        hypercalls: rate(|entries| entries.hypercalls)?,
        others: rate(other_entries)?,
    };

    // Added time is shared among the busy CPUs, except that the instruction clock adds them up.
    let busy_cpus = match timed.first()?.run.conditions.clock {
        // A profile's cost leaves out idle time and spinning. Its unit cancels with the probes'.
        _ if series.key.cost_metric().is_some() => {
            row.sides.baseline.value? * 1e-9 * work_per_second
        }
        Some(Clock::Instructions) => 1.0,
        _ => {
            let used = passes
                .iter()
                .filter_map(|pass| pass.counts.get(count::GUEST_SECONDS).zip(seconds(pass)));
            ratio_of_sums(used)?.max(1.0)
        }
    };
    let part =
        |cost: Option<Cost>, rate: Option<f64>| Some(cost?.added.value * 1e-9 * rate? / busy_cpus);
    let of_switches = |cost, kind| part(cost, row.sides.baseline.switches(kind).per_second);
    // Where the kinds were counted, a lazy switch is never given the price of a full one.
    let switches = match of_switches(costs.per_full_switch, SwitchKind::Full) {
        Some(full) => {
            Some(full + of_switches(costs.per_lazy_switch, SwitchKind::Lazy).unwrap_or(0.0))
        }
        None => of_switches(costs.per_switch.ok(), costs.kind),
    };
    Some(Prediction {
        workload: series.key.workload,
        role: series.key.role,
        measured: row.slowdown()? - 1.0,
        is_slower: row
            .judgement
            .is_some_and(|found| found.verdict == Verdict::Slower),
        switches,
        syscalls: part(costs.per_syscall, Some(per_second.syscalls)),
        faults: part(costs.per_fault, Some(per_second.faults)),
        per_second,
    })
}
