//! The operations whose cost on hardware an instruction count cannot show.

use xptibench_lab_plugin::Operation;

use super::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Event {
    /// From user code.
    SystemCalls,
    Hypercalls,
    Cr3Writes,
    Cr4Writes,
    Invlpg,
    MsrWrites,
    Verw,
    Fences,
    /// Each counts as an instruction, and costs hardware far less than one.
    StringSteps,
}

impl Event {
    pub const ALL: [Self; 9] = [
        Self::SystemCalls,
        Self::Hypercalls,
        Self::Cr3Writes,
        Self::Cr4Writes,
        Self::Invlpg,
        Self::MsrWrites,
        Self::Verw,
        Self::Fences,
        Self::StringSteps,
    ];

    pub(super) fn of(operation: Operation, layer: Layer) -> Option<Self> {
        Some(match operation {
            Operation::Ordinary => return None,
            Operation::Syscall if layer == Layer::User => Self::SystemCalls,
            Operation::Syscall | Operation::Vmcall => Self::Hypercalls,
            Operation::Cr3Write => Self::Cr3Writes,
            Operation::Cr4Write => Self::Cr4Writes,
            Operation::Invlpg => Self::Invlpg,
            Operation::MsrWrite => Self::MsrWrites,
            Operation::Verw => Self::Verw,
            Operation::Fence => Self::Fences,
            Operation::StringStep => Self::StringSteps,
        })
    }

    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        self.names().0
    }

    /// A plural for people, to follow a number.
    pub fn label(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::SystemCalls => ("system_calls", "system calls"),
            Self::Hypercalls => ("hypercalls", "hypercalls"),
            Self::Cr3Writes => ("cr3_writes", "CR3 writes"),
            Self::Cr4Writes => ("cr4_writes", "CR4 writes"),
            Self::Invlpg => ("invlpg", "INVLPGs"),
            Self::MsrWrites => ("msr_writes", "MSR writes"),
            Self::Verw => ("verw", "VERWs"),
            Self::Fences => ("fences", "fences"),
            Self::StringSteps => ("string_steps", "string steps"),
        }
    }
}
