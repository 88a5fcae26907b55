//! The hardware events whose counts appear in reports.

use strum::{IntoStaticStr, VariantArray};
use xptibench_lab_plugin::Operation;

use super::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CountedEvent {
    /// System calls made by user code.
    SystemCalls,
    Hypercalls,
    Cr3Writes,
    Cr4Writes,
    Invlpg,
    /// Writes to any MSR, including SPEC_CTRL writes and IBPBs.
    MsrWrites,
    Verw,
    Fences,
    StringSteps,
    // The remaining events are counted only in profiles that were recorded with the CPU model.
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
    /// Returns the events that an operation counts towards.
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

    /// Whether the event is an instruction or exception that takes tens of cycles or more on
    /// hardware.
    pub fn is_costly_operation(self) -> bool {
        !matches!(
            self,
            Self::SystemCalls | Self::StringSteps | Self::TlbMisses | Self::TlbMissesWithPcid
        )
    }

    /// Returns the event's key in JSON.
    pub fn key(self) -> &'static str {
        self.into()
    }

    /// Returns the event's name in reports, as a plural that can follow a number.
    pub fn label(self) -> &'static str {
        match self {
            Self::SystemCalls => "system calls",
            Self::Hypercalls => "hypercalls",
            Self::Cr3Writes => "CR3 writes",
            Self::Cr4Writes => "CR4 writes",
            Self::Invlpg => "INVLPGs",
            Self::MsrWrites => "MSR writes",
            Self::Verw => "VERWs",
            Self::Fences => "fences",
            Self::StringSteps => "string steps",
            Self::TlbMisses => "TLB misses",
            Self::TlbMissesWithPcid => "TLB misses with PCID",
            Self::SpecCtrlWrites => "SPEC_CTRL writes",
            Self::Ibpb => "IBPBs",
            Self::StringInstructions => "string instructions",
            Self::LockedOperations => "locked operations",
            Self::Retpolines => "retpolines",
            Self::Exceptions => "exceptions",
            Self::Xsave => "XSAVEs and XRSTORs",
            Self::VmExits => "VM exits",
        }
    }
}
