//! The events whose counts a report shows.

use strum::VariantArray;
use xptibench_lab_plugin::Operation;

use super::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, VariantArray)]
pub enum CountedEvent {
    /// From user code.
    SystemCalls,
    Hypercalls,
    Cr3Writes,
    Cr4Writes,
    Invlpg,
    /// Of any MSR, so SPEC_CTRL writes and IBPBs are among them.
    MsrWrites,
    Verw,
    Fences,
    StringSteps,
    // A profile in instructions has none of the events from here on.
    TlbMisses,
    TlbMissesWithPcid,
    SpecCtrlWrites,
    Ibpb,
    StringInstructions,
    LockedOperations,
    Retpolines,
    Exceptions,
    Xsave,
    VmExits,
}

impl CountedEvent {
    /// Those that an operation counts towards.
    pub(super) fn of(operation: Operation, layer: Layer) -> &'static [Self] {
        match operation {
            Operation::Syscall if layer == Layer::User => &[Self::SystemCalls],
            Operation::Syscall | Operation::Vmcall => &[Self::Hypercalls],
            Operation::Cr3Write => &[Self::Cr3Writes],
            Operation::Cr4Write => &[Self::Cr4Writes],
            Operation::Invlpg => &[Self::Invlpg],
            Operation::MsrWrite => &[Self::MsrWrites],
            Operation::SpecCtrlWrite => &[Self::MsrWrites, Self::SpecCtrlWrites],
            Operation::Ibpb => &[Self::MsrWrites, Self::Ibpb],
            Operation::Verw => &[Self::Verw],
            Operation::Fence | Operation::Mfence => &[Self::Fences],
            Operation::TlbMiss => &[Self::TlbMisses],
            Operation::TlbMissWithPcid => &[Self::TlbMissesWithPcid],
            Operation::StringStart => &[Self::StringInstructions],
            Operation::Locked => &[Self::LockedOperations],
            Operation::Retpoline => &[Self::Retpolines],
            Operation::Exception => &[Self::Exceptions],
            Operation::Xsave => &[Self::Xsave],
            Operation::Vmrun => &[Self::VmExits],
            step if step.element_size().is_some() => &[Self::StringSteps],
            _ => &[],
        }
    }

    pub(super) fn needs_the_cpu_model(self) -> bool {
        self >= Self::TlbMisses
    }

    /// Whether it is an instruction or an exception that costs hardware tens of cycles or more.
    pub fn is_costly_operation(self) -> bool {
        !matches!(
            self,
            Self::SystemCalls | Self::StringSteps | Self::TlbMisses | Self::TlbMissesWithPcid
        )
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
            Self::TlbMisses => ("tlb_misses", "TLB misses"),
            Self::TlbMissesWithPcid => ("tlb_misses_with_pcid", "TLB misses with PCID"),
            Self::SpecCtrlWrites => ("spec_ctrl_writes", "SPEC_CTRL writes"),
            Self::Ibpb => ("ibpb", "IBPBs"),
            Self::StringInstructions => ("string_instructions", "string instructions"),
            Self::LockedOperations => ("locked_operations", "locked operations"),
            Self::Retpolines => ("retpolines", "retpolines"),
            Self::Exceptions => ("exceptions", "exceptions"),
            Self::Xsave => ("xsave", "XSAVEs and XRSTORs"),
            Self::VmExits => ("vm_exits", "VM exits"),
        }
    }
}
