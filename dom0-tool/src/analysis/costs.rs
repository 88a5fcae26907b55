//! What a variant adds to one vCPU switch, one system call and one page fault, from the probes.

use serde::Serialize;
use xptibench_workloads::Role;

use super::stats::ratio_of_sums;
use super::{Difference, SwitchKind};

/// The share of a loss that a cause must explain to be named.
const MIN_EXPLAINED_SHARE: f64 = 0.5;
/// Beside another cause, one must explain this share of some workload's loss.
const MIN_SECONDARY_SHARE: f64 = 0.25;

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
    /// A cause is named unless it is shown to explain less than [`MIN_EXPLAINED_SHARE`] of the loss.
    pub fn driver(&self) -> Option<CostDriver> {
        match self.costlier()? {
            CostDriver::Neither => Some(CostDriver::Neither),
            _ if self
                .explained()
                .is_some_and(|share| share < MIN_EXPLAINED_SHARE) =>
            {
                Some(CostDriver::Unexplained)
            }
            CostDriver::Both if !self.explains_some_slowdown(|row| row.switches) => {
                Some(CostDriver::Syscalls)
            }
            CostDriver::Both if !self.explains_some_slowdown(|row| row.syscalls) => {
                Some(CostDriver::Switches)
            }
            costlier => Some(costlier),
        }
    }

    /// Those that are shown to be slower, and are no probes.
    fn slower_workloads(&self) -> impl Iterator<Item = &Prediction<'_>> {
        self.predictions
            .iter()
            .filter(|row| row.is_slower && !row.role.is_probe())
    }

    fn explains_some_slowdown(&self, part: fn(&Prediction) -> Option<f64>) -> bool {
        self.slower_workloads().next().is_none()
            || self
                .slower_workloads()
                .any(|row| part(row).is_some_and(|part| part >= MIN_SECONDARY_SHARE * row.measured))
    }

    /// Whether a switch of either kind costs more.
    fn switches_cost_more(&self) -> Option<bool> {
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
        ratio_of_sums(self.slower_workloads().map(|row| {
            let predicted = part(self.switches_cost_more(), row.switches)
                + part(self.per_syscall.and_then(|cost| cost.drives), row.syscalls);
            // What is overpredicted for one workload explains nothing of another.
            (predicted.min(row.measured), row.measured)
        }))
    }

    /// By the probes alone.
    fn costlier(&self) -> Option<CostDriver> {
        Some(
            match (self.switches_cost_more()?, self.per_syscall?.drives?) {
                (true, true) => CostDriver::Both,
                (true, false) => CostDriver::Switches,
                (false, true) => CostDriver::Syscalls,
                (false, false) => CostDriver::Neither,
            },
        )
    }
}

/// The parts are fractions of the baseline's time, cycles or instructions: 0.25 makes a slowdown of 1.25.
#[derive(Clone, Copy, Debug)]
pub struct Prediction<'a> {
    pub workload: &'a str,
    pub role: Role,
    pub measured: f64,
    /// That is its verdict.
    pub is_slower: bool,
    /// Absent when the cost or the count is unknown, which leaves that part unexplained.
    pub switches: Option<f64>,
    pub syscalls: Option<f64>,
    pub faults: Option<f64>,
    pub per_second: EntryRates,
}

/// Entries to Xen in a second of the baseline's timed runs.
#[derive(Clone, Copy, Debug, Serialize)]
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
