//! What a variant adds to one vCPU switch, one system call and one page fault, from the probes.

use std::collections::HashMap;

use serde::Serialize;
use xptibench_workloads::{CostProbe, Role};

use super::compare::{by_host, counted_hosts, last_digit};
use super::prediction::{Prediction, predict};
use super::switches::pooled;
use super::{
    BootSamples, Comparison, Difference, Margin, MetricKey, MetricSeries, SwitchKind, Verdict, mean,
};
use crate::dataset::{Dataset, Method};
use crate::profile::CostMetric;

/// With fewer added switches a round trip, the crossing probe's vCPUs did not share a pCPU.
const FEWEST_SWITCHES: f64 = 0.5;
/// The sides may differ by this share in switches a round trip. Beyond it, the difference in
/// time is one of how many switches there are and not of what each costs.
const ALIKE: f64 = 0.1;
/// The share of a loss that a cause must explain to be named.
const MOST: f64 = 0.5;
/// Beside another cause, one must explain this share of some workload's loss.
const SOME: f64 = 0.25;

/// What is added to one event, in the unit of its [`Costs`].
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub added: Difference,
    /// The fraction by which this cost alone slows its own probe.
    pub share_of_probe: f64,
    /// The interval is above zero and the share above the margin. Unknown without an interval.
    pub drives: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CostDriver {
    Switches,
    Syscalls,
    Both,
    Neither,
    /// One or both cost more, but that explains little of what the workloads lost.
    Unexplained,
}

/// Why there is no cost per switch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoSwitchCost {
    NotCounted,
    /// The switches that crossing adds to a round trip.
    TooFew(f64),
    /// The same, in the baseline and in the variant.
    Unlike(f64, f64),
}

#[derive(Debug)]
pub struct Costs<'a> {
    /// Whether they are in estimated cycles, and not in nanoseconds.
    pub in_cycles: bool,
    /// Where they are, the same costs on the instruction clock, without predictions.
    pub in_nanoseconds: Option<Box<Self>>,
    pub per_switch: Result<Cost, NoSwitchCost>,
    /// `per_switch` by kind, where the kinds were counted. The lazy one takes `probe-idle-wake`.
    pub per_full_switch: Option<Cost>,
    pub per_lazy_switch: Option<Cost>,
    pub per_syscall: Option<Cost>,
    pub per_fault: Option<Cost>,
    /// The switches that `per_switch` is for.
    pub kind: SwitchKind,
    /// The slowdown of plain arithmetic, where it changed by more than the margin.
    pub control_moved: Option<f64>,
    pub predictions: Vec<Prediction<'a>>,
}

impl Costs<'_> {
    /// A cause is named unless it is shown to explain less than [`MOST`] of the loss.
    pub fn driver(&self) -> Option<CostDriver> {
        match self.dearer()? {
            CostDriver::Neither => Some(CostDriver::Neither),
            _ if self.explained().is_some_and(|share| share < MOST) => {
                Some(CostDriver::Unexplained)
            }
            CostDriver::Both if !self.matters(|row| row.switches) => Some(CostDriver::Syscalls),
            CostDriver::Both if !self.matters(|row| row.syscalls) => Some(CostDriver::Switches),
            dearer => Some(dearer),
        }
    }

    /// Those that are shown to be slower, and are no probes.
    fn losers(&self) -> impl Iterator<Item = &Prediction<'_>> {
        self.predictions
            .iter()
            .filter(|row| row.is_slower && !row.role.is_probe())
    }

    fn matters(&self, part: fn(&Prediction) -> Option<f64>) -> bool {
        self.losers().next().is_none()
            || self
                .losers()
                .any(|row| part(row).is_some_and(|part| part >= SOME * row.measured))
    }

    /// Whether a switch of either kind costs more.
    fn switches_drive(&self) -> Option<bool> {
        let lazy_drives = self
            .per_lazy_switch
            .is_some_and(|cost| cost.drives == Some(true));
        Some(self.per_switch.ok()?.drives? || lazy_drives)
    }

    /// The share of their loss that the dearer switches and system calls predict, over the
    /// workloads that are shown to be slower. Nothing, if none of those has a prediction.
    pub fn explained(&self) -> Option<f64> {
        let part = |drives: Option<bool>, part: Option<f64>| {
            part.filter(|_| drives == Some(true)).unwrap_or(0.0)
        };
        pooled(self.losers().map(|row| {
            let predicted = part(self.switches_drive(), row.switches)
                + part(self.per_syscall.and_then(|cost| cost.drives), row.syscalls);
            // What is overpredicted for one workload explains nothing of another.
            (predicted.min(row.measured), row.measured)
        }))
    }

    /// By the probes alone.
    fn dearer(&self) -> Option<CostDriver> {
        Some(match (self.switches_drive()?, self.per_syscall?.drives?) {
            (true, true) => CostDriver::Both,
            (true, false) => CostDriver::Switches,
            (false, true) => CostDriver::Syscalls,
            (false, false) => CostDriver::Neither,
        })
    }
}

/// Nothing, unless the dataset has all five probes.
pub(super) fn costs<'a>(
    dataset: &Dataset,
    all: &[MetricSeries<'a>],
    comparisons: &[Comparison<'a>],
    column: usize,
    margin: Margin,
    method: Method,
) -> Option<Costs<'a>> {
    let from_probes = |is_chosen| from_probes(all, comparisons, is_chosen, column, margin, method);
    let mut costs = from_probes(|key| {
        // On the instruction clock, an instruction is a nanosecond.
        let has_unit = matches!(key.unit, "ns" | "") || key.cost_metric().is_some();
        key.primary && !key.artefact && has_unit
    })?;
    if costs.in_cycles {
        let counts_instructions =
            |it: &MetricKey| it.cost_metric() == Some(CostMetric::Instructions);
        costs.in_nanoseconds = from_probes(counts_instructions).map(Box::new);
    }
    costs.predictions = predict(dataset, all, comparisons, &costs);
    Some(costs)
}

/// `is_chosen` picks one metric of each probe.
fn from_probes<'a>(
    all: &[MetricSeries<'a>],
    comparisons: &[Comparison<'a>],
    is_chosen: fn(&MetricKey) -> bool,
    column: usize,
    margin: Margin,
    method: Method,
) -> Option<Costs<'a>> {
    let find = |probe| {
        let mut rows = all.iter().zip(comparisons);
        rows.find(|(MetricSeries { key, .. }, _)| key.role == Role::Cost(probe) && is_chosen(key))
    };
    let [
        Some(cpu),
        Some(syscall),
        Some(fault),
        Some(same),
        Some(cross),
    ] = CostProbe::ALL.map(find)
    else {
        return None;
    };

    // Xen does its work for every switch, those to the idle domain included.
    let kind = match cross.1.sides.baseline.switches(SwitchKind::Host).per_work {
        Some(_) => SwitchKind::Host,
        None => SwitchKind::Guest,
    };
    let cost = |probe, terms: &[_]| cost(probe, terms, column, margin, method);
    let per_switch = added_switches(same.1, cross.1, kind).and_then(|switches| {
        let weight = switches.recip();
        cost((cross.0, switches), &[(cross.0, weight), (same.0, -weight)])
            .ok_or(NoSwitchCost::NotCounted)
    });

    // Each probe's added time is its full switches times their cost, plus the same of its lazy ones.
    let kinds = |row: &Comparison| {
        let count = |kind| row.sides.variant.switches(kind).per_work;
        count(SwitchKind::Full).zip(count(SwitchKind::Lazy))
    };
    let crossing = kinds(cross.1)
        .zip(kinds(same.1))
        .map(|(cross, same)| (cross.0 - same.0, cross.1 - same.1));
    let crossing = crossing.filter(|(full, _)| per_switch.is_ok() && *full >= FEWEST_SWITCHES);
    let napping = find(CostProbe::IdleWake).and_then(|(idle, row)| {
        // Its latency has only the way out of idle, where its profile has both ways.
        let ways = if idle.key.cost_metric().is_some() {
            1.0
        } else {
            2.0
        };
        let (full, lazy) = kinds(row)?;
        // Where its vCPU cannot keep a pCPU to itself, it is no probe of lazy switches.
        (lazy >= FEWEST_SWITCHES && lazy > 2.0 * full)
            .then(|| (idle, full, (lazy + full) / ways - full))
    });
    let (per_full_switch, per_lazy_switch) = match (crossing, napping) {
        (Some((full, lazy)), Some((idle, idle_full, idle_lazy))) => {
            let determinant = full * idle_lazy - lazy * idle_full;
            // A nap is one system call besides.
            let terms = |crossing: f64, napping: f64| {
                [
                    (cross.0, crossing),
                    (same.0, -crossing),
                    (idle, napping),
                    (syscall.0, -napping),
                ]
                .map(|(probe, weight)| (probe, weight / determinant))
            };
            (
                cost((cross.0, full), &terms(idle_lazy, -lazy)),
                cost((idle, idle_lazy), &terms(-idle_full, full)),
            )
        }
        (Some((full, _)), None) => (
            cost(
                (cross.0, full),
                &[(cross.0, full.recip()), (same.0, -full.recip())],
            ),
            None,
        ),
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

/// How many more switches a round trip takes when it crosses between vCPUs.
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
    if baseline.min(variant) < FEWEST_SWITCHES {
        Err(NoSwitchCost::TooFew(baseline.min(variant)))
    } else if (variant / baseline - 1.0).abs() > ALIKE {
        Err(NoSwitchCost::Unlike(baseline, variant))
    } else {
        Ok(variant)
    }
}

/// What the variant adds to a weighted sum of probes' latencies. `probe` has `events` in one operation.
fn cost<'a>(
    (probe, events): (&MetricSeries<'a>, f64),
    terms: &[(&MetricSeries<'a>, f64)],
    column: usize,
    margin: Margin,
    method: Method,
) -> Option<Cost> {
    let latency = |boot: &BootSamples| mean(boot.samples.iter().map(|sample| sample.value));
    // Probes share their boot's luck, so the sum is taken within each boot.
    let sides = [0, column].map(|column| {
        let by_boot = |(term, weight): &(&MetricSeries<'a>, f64)| -> HashMap<_, _> {
            let boots = term.cells[column].boots();
            boots
                .filter_map(|boot| Some(((boot.host, boot.boot), weight * latency(&boot)?)))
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
            .map(|(term, weight)| last_digit(term, column) * weight.abs())
            .sum()
    };
    let added = Difference::by(method, &counted_hosts(by_host(sides, method)), rounding)?;
    let share_of_probe = added.value * events / probe.cells[0].value()?;
    let drives = |[low, _]: [f64; 2]| low > 0.0 && share_of_probe > margin.fraction();
    Some(Cost {
        added,
        share_of_probe,
        drives: added.interval().map(drives),
    })
}
