//! What a variant adds to one vCPU switch, one system call and one page fault, from the probes.

use std::collections::HashMap;

use serde::Serialize;
use xptibench_workloads::{CostProbe, Role};

use super::compare::{by_host, counted_hosts, last_digit};
use super::prediction::{Prediction, predict};
use super::switches::pooled;
use super::{BootSamples, Comparison, Difference, Margin, Series, SwitchKind, Verdict, mean};
use crate::dataset::Dataset;

/// With fewer added switches a round trip, the crossing probe's vCPUs did not share a pCPU.
const FEWEST_SWITCHES: f64 = 0.5;
/// The sides may differ by this share in switches a round trip. Beyond it, the difference in
/// time is one of how many switches there are and not of what each costs.
const ALIKE: f64 = 0.1;
/// The share of a loss that a cause must explain to be named.
const MOST: f64 = 0.5;

/// Added nanoseconds for one event.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub nanoseconds: Difference,
    /// The fraction by which this cost alone slows its own probe.
    pub share_of_probe: f64,
    /// The interval is above zero and the share above the margin. Unknown without an interval.
    pub drives: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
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
    pub per_switch: Result<Cost, NoSwitchCost>,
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
    pub fn driver(&self) -> Option<Driver> {
        match self.dearer()? {
            Driver::Neither => Some(Driver::Neither),
            _ if self.explained().is_some_and(|share| share < MOST) => Some(Driver::Unexplained),
            dearer => Some(dearer),
        }
    }

    /// The share of their loss that the dearer switches and system calls predict, over the
    /// workloads that are shown to be slower. Nothing, if none of those has a prediction.
    pub fn explained(&self) -> Option<f64> {
        let part = |cost: Option<Cost>, part: Option<f64>| {
            part.filter(|_| cost.is_some_and(|cost| cost.drives == Some(true)))
                .unwrap_or(0.0)
        };
        let losers = self
            .predictions
            .iter()
            .filter(|row| row.is_slower && !row.role.is_probe());
        pooled(losers.map(|row| {
            let predicted =
                part(self.per_switch.ok(), row.switches) + part(self.per_syscall, row.syscalls);
            // What is overpredicted for one workload explains nothing of another.
            (predicted.min(row.measured), row.measured)
        }))
    }

    /// By the probes alone.
    fn dearer(&self) -> Option<Driver> {
        Some(
            match (self.per_switch.ok()?.drives?, self.per_syscall?.drives?) {
                (true, true) => Driver::Both,
                (true, false) => Driver::Switches,
                (false, true) => Driver::Syscalls,
                (false, false) => Driver::Neither,
            },
        )
    }
}

/// Nothing, unless the dataset has all five probes.
pub(super) fn costs<'a>(
    dataset: &Dataset,
    all: &[Series<'a>],
    comparisons: &[Comparison<'a>],
    column: usize,
    margin: Margin,
) -> Option<Costs<'a>> {
    let find = |probe| {
        all.iter()
            .zip(comparisons)
            .find(|(Series { subject, .. }, _)| {
                // On the instruction clock, an instruction is a nanosecond.
                let is_in_ns = matches!(subject.unit, "ns" | "") || subject.counts_instructions();
                subject.primary && subject.role == Role::Cost(probe) && is_in_ns
            })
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
    let per_switch = added_switches(same.1, cross.1, kind).and_then(|switches| {
        cost(cross.0, Some(same.0), switches, column, margin).ok_or(NoSwitchCost::NotCounted)
    });
    let moved = |verdict| matches!(verdict, Verdict::Slower | Verdict::Faster);
    let control = (cpu.1.judgement).filter(|found| moved(found.verdict) && found.beyond_margin);
    let mut costs = Costs {
        per_switch,
        per_syscall: cost(syscall.0, None, 1.0, column, margin),
        per_fault: cost(fault.0, None, 1.0, column, margin),
        kind,
        control_moved: control.and(cpu.1.slowdown()),
        predictions: Vec::new(),
    };
    costs.predictions = predict(dataset, all, comparisons, &costs);
    Some(costs)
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

/// The added latency of `probe` beyond that of `less`, for each of its `events`.
fn cost(
    probe: &Series,
    less: Option<&Series>,
    events: f64,
    column: usize,
    margin: Margin,
) -> Option<Cost> {
    let latency = |boot: &BootSamples| mean(boot.samples.iter().map(|sample| sample.value));
    // Both probes share their boot's luck, so one is taken from the other within each boot.
    let sides = [0, column].map(|column| {
        let others: Option<HashMap<_, _>> = less.map(|less| {
            let boots = less.cells[column].boots();
            boots.map(|boot| ((boot.host, boot.boot), boot)).collect()
        });
        probe.cells[column].boots().filter_map(move |boot| {
            let other = match &others {
                Some(others) => latency(others.get(&(boot.host, boot.boot))?)?,
                None => 0.0,
            };
            Some((boot.host, (latency(&boot)? - other) / events))
        })
    });
    let rounding = || {
        let probes = less.into_iter().chain([probe]);
        probes.map(|probe| last_digit(probe, column) / events).sum()
    };
    let nanoseconds = Difference::new(&counted_hosts(by_host(sides)), rounding)?;
    let share_of_probe = nanoseconds.value * events / probe.cells[0].value()?;
    let drives = |[low, _]: [f64; 2]| low > 0.0 && share_of_probe > margin.fraction();
    Some(Cost {
        nanoseconds,
        share_of_probe,
        drives: nanoseconds.interval().map(drives),
    })
}
