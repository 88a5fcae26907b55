//! Derives from the probe workloads what a variant adds to one vCPU switch, one system call and
//! one page fault.

use std::collections::HashMap;

use xptibench_workloads::{CostProbe, Role};

use super::hosts::{by_host, counted_hosts};
use super::prediction::predict;
use super::verdict::Criteria;
use super::weighted::Weighted;
use super::{
    Comparison, Cost, Costs, Difference, MetricKey, MetricSeries, NoSwitchCost, SwitchKind, Verdict,
};
use crate::dataset::Dataset;
use crate::profile::CostMetric;

/// If crossing adds fewer switches per round trip, the probe's vCPUs did not share a pCPU.
const MIN_SWITCHES: f64 = 0.5;
/// The two sides may differ by this share in switches per round trip. Beyond it, the difference in
/// time reflects the number of switches rather than the cost of each.
const SWITCH_COUNT_TOLERANCE: f64 = 0.1;

/// Returns `None` unless the dataset has all five required probes.
pub(super) fn costs<'a>(
    dataset: &Dataset,
    all: &[MetricSeries<'a>],
    comparisons: &[Comparison<'a>],
    column: usize,
    criteria: Criteria,
) -> Option<Costs<'a>> {
    let from_probes = |is_chosen| from_probes(all, comparisons, is_chosen, column, criteria);
    let mut costs = from_probes(|key| {
        // On the instruction clock, an instruction is a nanosecond.
        let has_unit = matches!(key.unit, "ns" | "") || key.cost_metric().is_some();
        key.decides_verdict() && has_unit
    })?;
    if costs.in_cycles {
        let counts_instructions =
            |it: &MetricKey| it.cost_metric() == Some(CostMetric::Instructions);
        costs.in_nanoseconds = from_probes(counts_instructions).map(Box::new);
    }
    costs.predictions = predict(dataset, all, comparisons, &costs);
    Some(costs)
}

/// Computes the costs from the metric of each probe that `is_chosen` selects.
fn from_probes<'a>(
    all: &[MetricSeries<'a>],
    comparisons: &[Comparison<'a>],
    is_chosen: fn(&MetricKey) -> bool,
    column: usize,
    criteria: Criteria,
) -> Option<Costs<'a>> {
    let find = |probe| {
        let mut rows = all.iter().zip(comparisons);
        rows.find(|(MetricSeries { key, .. }, _)| key.role == Role::Cost(probe) && is_chosen(key))
    };
    let (cpu, syscall) = (find(CostProbe::Cpu)?, find(CostProbe::Syscall)?);
    let (same, cross) = (find(CostProbe::PipeSame)?, find(CostProbe::PipeCross)?);
    let fault = find(CostProbe::Fault)?;

    // Prefer host switches, because Xen also does work for a switch to the idle domain.
    let kind = match cross.1.sides.baseline.switches(SwitchKind::Host).per_work {
        Some(_) => SwitchKind::Host,
        None => SwitchKind::Guest,
    };
    let cost = |probe, terms: &[_]| cost(probe, terms, column, criteria);
    // The two pipe probes differ only in the `switches` that crossing between vCPUs adds.
    let cost_of_crossing = |switches: f64| {
        let weight = switches.recip();
        cost((cross.0, switches), &[(cross.0, weight), (same.0, -weight)])
    };
    let per_switch = added_switches(same.1, cross.1, kind)
        .and_then(|switches| cost_of_crossing(switches).ok_or(NoSwitchCost::NotCounted));

    // A probe's added time is (full switches × full cost) + (lazy switches × lazy cost). The
    // crossing and idle-wake probes give two such equations, which are solved below.
    let kinds = |row: &Comparison| {
        let count = |kind| row.sides.variant.switches(kind).per_work;
        count(SwitchKind::Full).zip(count(SwitchKind::Lazy))
    };
    let crossing = kinds(cross.1)
        .zip(kinds(same.1))
        .map(|(cross, same)| (cross.0 - same.0, cross.1 - same.1));
    let crossing = crossing.filter(|(full, _)| per_switch.is_ok() && *full >= MIN_SWITCHES);
    let idle_wake = find(CostProbe::IdleWake).and_then(|(idle, row)| {
        // This probe's latency covers only leaving idle, but its profile also covers entering idle.
        let directions = if idle.key.cost_metric().is_some() {
            1.0
        } else {
            2.0
        };
        let (full, lazy) = kinds(row)?;
        // If its vCPU did not have a pCPU to itself, the probe does not measure lazy switches.
        (lazy >= MIN_SWITCHES && lazy > 2.0 * full)
            .then(|| (idle, full, (lazy + full) / directions - full))
    });
    let (per_full_switch, per_lazy_switch) = match (crossing, idle_wake) {
        (Some((full, lazy)), Some((idle, idle_full, idle_lazy))) => {
            let determinant = full * idle_lazy - lazy * idle_full;
            // Each sleep of the idle-wake probe also makes one system call, so subtract that.
            let terms = |crossing: f64, idle_wake: f64| {
                [
                    (cross.0, crossing),
                    (same.0, -crossing),
                    (idle, idle_wake),
                    (syscall.0, -idle_wake),
                ]
                .map(|(probe, weight)| (probe, weight / determinant))
            };
            (
                cost((cross.0, full), &terms(idle_lazy, -lazy)),
                cost((idle, idle_lazy), &terms(-idle_full, full)),
            )
        }
        (Some((full, _)), None) => (cost_of_crossing(full), None),
        (None, _) => (None, None),
    };
    let moved = |verdict| matches!(verdict, Verdict::Slower | Verdict::Faster);
    let control = (cpu.1.judgement).filter(|found| moved(found.verdict) && found.beyond_margin);
    Some(Costs {
        in_cycles: syscall.0.key.cost_metric() == Some(CostMetric::Cycles),
        in_nanoseconds: None,
        per_switch,
        per_full_switch,
        per_lazy_switch,
        per_syscall: cost((syscall.0, 1.0), &[(syscall.0, 1.0)]),
        per_fault: cost((fault.0, 1.0), &[(fault.0, 1.0)]),
        kind,
        control_moved: control.and(cpu.1.slowdown()),
        predictions: Vec::new(),
    })
}

/// Returns how many more switches a round trip takes when it crosses between vCPUs.
fn added_switches(
    same: &Comparison,
    cross: &Comparison,
    kind: SwitchKind,
) -> Result<f64, NoSwitchCost> {
    let added = |side: usize| {
        let [same, cross] = [same, cross].map(|row| row.sides.both()[side].switches(kind));
        Some(cross.per_work? - same.per_work?)
    };
    let (baseline, variant) = added(0).zip(added(1)).ok_or(NoSwitchCost::NotCounted)?;
    if baseline.min(variant) < MIN_SWITCHES {
        Err(NoSwitchCost::TooFew(baseline.min(variant)))
    } else if (variant / baseline - 1.0).abs() > SWITCH_COUNT_TOLERANCE {
        Err(NoSwitchCost::Unlike(baseline, variant))
    } else {
        Ok(variant)
    }
}

/// Returns what the variant adds to a weighted sum of the probes' latencies. `events` is how often
/// the event happens in one operation of `probe`.
fn cost<'a>(
    (probe, events): (&MetricSeries<'a>, f64),
    terms: &[Weighted<'_, 'a>],
    column: usize,
    criteria: Criteria,
) -> Option<Cost> {
    // The probes of one boot are correlated, so the sum is taken within each boot.
    let sides = [0, column].map(|column| {
        let by_boot = |(term, weight): &Weighted<'_, 'a>| -> HashMap<_, _> {
            let boots = term.cells[column].boots();
            boots
                .filter_map(|boot| Some(((boot.host, boot.boot), weight * boot.plain_mean()?)))
                .collect()
        };
        let parts: Vec<_> = terms.iter().map(by_boot).collect();
        probe.cells[column].boots().filter_map(move |boot| {
            let sum: Option<f64> = parts
                .iter()
                .map(|part| part.get(&(boot.host, boot.boot)))
                .sum();
            Some((boot.host, boot.round, sum?))
        })
    });
    let rounding = || {
        terms
            .iter()
            .map(|(term, weight)| term.resolution(column) * weight.abs())
            .sum()
    };
    let hosts = counted_hosts(by_host(sides, criteria.method));
    let added = Difference::new(criteria.method, &hosts, rounding)?;
    let share_of_probe = added.value * events / probe.cells[0].value()?;
    let drives = |[low, _]: [f64; 2]| low > 0.0 && share_of_probe > criteria.margin.fraction();
    Some(Cost {
        added,
        share_of_probe,
        drives: added.interval().map(drives),
    })
}
