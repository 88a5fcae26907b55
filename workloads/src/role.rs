//! What a workload's figures are for.

use serde::{Deserialize, Serialize};

/// A workload's part in a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Stands for real work, and so counts in the headline, the geometric mean and the correlation.
    #[default]
    Ordinary,
    /// Isolates one cost on purpose, and so is left out of summaries over workloads.
    Probe,
    /// One of the probes that together price a vCPU switch, a system call and a page fault.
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
    /// The same round trip between two vCPUs on one pCPU.
    PipeCross,
    /// A vCPU that goes idle and wakes on the same pCPU. Beside the five, it prices a lazy switch.
    IdleWake,
}

impl CostProbe {
    /// The five that costs cannot do without.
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

    /// For a run that prices nothing, such as a point of a sweep: a cost needs one figure, from a
    /// guest that is alone.
    pub fn unpriced(self) -> Self {
        match self {
            Self::Cost(_) => Self::Probe,
            other => other,
        }
    }
}
