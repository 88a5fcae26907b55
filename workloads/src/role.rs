//! The role of a workload: whether it represents real work or isolates one cost.

use serde::{Deserialize, Serialize};

/// How a report uses a workload's results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The workload represents real work, so it counts in the headline, the geometric mean and the
    /// correlation.
    #[default]
    Ordinary,
    /// The workload isolates one cost, so it is left out of summaries over workloads.
    Probe,
    /// The workload is one of the probes from which the report computes the cost of a vCPU switch,
    /// a system call and a page fault.
    Cost(CostProbe),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CostProbe {
    /// The control: arithmetic that never enters Xen.
    Cpu,
    Syscall,
    Fault,
    /// A round trip within one vCPU.
    PipeSame,
    /// A round trip between two vCPUs on one pCPU.
    PipeCross,
    /// A vCPU that goes idle and wakes on the same pCPU. This optional probe gives the cost of a
    /// lazy switch.
    IdleWake,
}

impl CostProbe {
    /// The five probes that are required to compute any cost.
    pub const ALL: [Self; 5] = [
        Self::Cpu,
        Self::Syscall,
        Self::Fault,
        Self::PipeSame,
        Self::PipeCross,
    ];
}

impl Role {
    pub fn is_probe(self) -> bool {
        self != Self::Ordinary
    }

    /// Turns a cost probe into a plain probe. A cost needs a single result from a guest that runs
    /// alone, so it cannot come from a run such as a point of a sweep.
    pub fn unpriced(self) -> Self {
        match self {
            Self::Cost(_) => Self::Probe,
            other => other,
        }
    }
}
