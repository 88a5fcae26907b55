//! Converts the operations that the plugin counted into priced events.

use xptibench_lab_plugin::Operation;

use super::{Layer, PerEvent, PricedEvent};

/// Xen flushes an address under each of XPTI's four PCIDs.
const XPTI_PCIDS: f64 = 4.0;

/// The properties of a boot that affect what an operation costs.
#[derive(Clone, Copy, Debug)]
pub struct Pricing {
    /// Whether Linux is a PV guest, whose privileged instructions trap and are emulated by Xen.
    pub linux_is_pv: bool,
    /// Whether the CPU has MD_CLEAR, which makes VERW flush its buffers.
    pub verw_clears_buffers: bool,
    /// Whether the variant's boot options would let a real host use PCID.
    pub allows_pcid: bool,
}

/// The counts of priced events as emulated, without PCID, and as they would be on a CPU with PCID.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PricedCounts {
    pub as_run: PerEvent,
    pub with_pcid: PerEvent,
}

impl Pricing {
    /// Returns the operation that the CPU really executes. A privileged instruction that traps
    /// counts as an ordinary one, and its exception is counted at the handler's address.
    pub(super) fn executed(self, operation: Operation, layer: Layer) -> Operation {
        use Operation::*;
        match operation {
            Cr3Write | Cr4Write | Invlpg | MsrWrite | SpecCtrlWrite | Ibpb | MsrRead | Swapgs
                if self.linux_is_pv && layer == Layer::Linux =>
            {
                Ordinary
            }
            other => other,
        }
    }

    /// Converts `count` occurrences of an operation into priced events.
    pub(super) fn count(self, operation: Operation, layer: Layer, count: u64) -> PricedCounts {
        use PricedEvent as Priced;
        let count = count as f64;
        let mut counts = PricedCounts::default();
        let PricedCounts { as_run, with_pcid } = &mut counts;
        // The plugin counts a nested miss as a plain miss too. Subtract that, to price it only
        // once.
        let count_nested = |counts: &mut PerEvent| {
            (counts[Priced::NestedTlbMisses], counts[Priced::TlbMisses]) = (count, -count);
        };
        match operation {
            Operation::TlbMiss => as_run[Priced::TlbMisses] = count,
            Operation::NestedTlbMiss => count_nested(as_run),
            Operation::TlbMissWithPcid => with_pcid[Priced::TlbMisses] = count,
            Operation::NestedTlbMissWithPcid => count_nested(with_pcid),
            Operation::FlushOfAllAddresses => with_pcid[Priced::InvpcidAllAddresses] = count,
            Operation::FlushOfOneAddress if layer == Layer::Xen => {
                with_pcid[Priced::InvpcidOneAddress] = XPTI_PCIDS * count;
                with_pcid[Priced::Invlpg] = -count;
            }
            // Linux still executes its INVLPG, and adds an INVPCID for the user page tables.
            Operation::FlushOfOneAddress => with_pcid[Priced::InvpcidOneAddress] = count,
            _ => {
                let size = operation.element_size().map_or(1.0, f64::from);
                as_run[self.event_of(operation)] = size * count;
                *with_pcid = *as_run;
            }
        }
        if !self.allows_pcid {
            *with_pcid = *as_run;
        }
        counts
    }

    /// Returns the priced event for an operation whose count does not depend on PCID.
    fn event_of(self, operation: Operation) -> PricedEvent {
        use PricedEvent as Priced;
        match operation {
            Operation::Cr3Write => Priced::Cr3Writes,
            Operation::Cr4Write => Priced::Cr4Writes,
            Operation::Invlpg => Priced::Invlpg,
            Operation::MsrWrite => Priced::OtherMsrWrites,
            Operation::SpecCtrlWrite => Priced::SpecCtrlWrites,
            Operation::Ibpb => Priced::Ibpb,
            Operation::MsrRead => Priced::MsrReads,
            Operation::Verw if self.verw_clears_buffers => Priced::BufferClearingVerw,
            Operation::Verw => Priced::PlainVerw,
            Operation::Fence => Priced::Lfence,
            Operation::Mfence => Priced::Mfence,
            Operation::Syscall => Priced::Syscall,
            Operation::Sysret => Priced::Sysret,
            Operation::Swapgs => Priced::Swapgs,
            Operation::Exception => Priced::Exceptions,
            Operation::Iret => Priced::Iret,
            Operation::Vmrun => Priced::VmExits,
            Operation::Locked => Priced::LockedOperations,
            Operation::Retpoline => Priced::Retpolines,
            Operation::SegmentBaseWrite => Priced::SegmentBaseWrites,
            Operation::Xsave => Priced::Xsave,
            Operation::StringStart => Priced::StringStarts,
            // QEMU's extra final step is counted as one more element, an error of less than a
            // cycle.
            step if step.element_size().is_some() => Priced::StringBytes,
            _ => Priced::OrdinaryInstructions,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PV: Pricing = Pricing {
        linux_is_pv: true,
        verw_clears_buffers: false,
        allows_pcid: true,
    };

    /// Returns the cost in cycles without PCID and with it.
    fn cycles(pricing: Pricing, layer: Layer, counted: &[(Operation, u64)]) -> [f64; 2] {
        let prices = PerEvent::typical_prices();
        counted.iter().fold([0.0; 2], |sum, &(operation, count)| {
            let counts = pricing.count(pricing.executed(operation, layer), layer, count);
            [
                sum[0] + counts.as_run.cycles_at(&prices),
                sum[1] + counts.with_pcid.cycles_at(&prices),
            ]
        })
    }

    #[test]
    fn a_copy_costs_the_same_by_bytes_as_by_words() {
        let copy = |step, steps| {
            cycles(
                PV,
                Layer::Xen,
                &[(Operation::StringStart, 1), (step, steps)],
            )
        };
        assert_eq!(copy(Operation::StringStep1, 4096), [163.0; 2]);
        assert_eq!(copy(Operation::StringStep8, 512), [163.0; 2]);
    }

    #[test]
    fn a_privileged_instruction_that_traps_is_not_priced_twice() {
        let write = [(Operation::SpecCtrlWrite, 1)];
        assert_eq!(cycles(PV, Layer::Linux, &write), [0.8; 2]);
        assert_eq!(cycles(PV, Layer::Xen, &write), [1100.0; 2]);
    }

    #[test]
    fn pcid_trades_misses_for_invpcids_unless_it_is_turned_off() {
        let counted = [
            (Operation::TlbMiss, 90),
            (Operation::TlbMissWithPcid, 2),
            (Operation::Invlpg, 1),
            (Operation::FlushOfOneAddress, 1),
        ];
        assert_eq!(cycles(PV, Layer::Xen, &counted), [1990.0, 1360.0]);
        let off = Pricing {
            allows_pcid: false,
            ..PV
        };
        assert_eq!(cycles(off, Layer::Xen, &counted), [1990.0; 2]);
    }

    #[test]
    fn a_nested_miss_has_one_price() {
        let counted = [(Operation::TlbMiss, 3), (Operation::NestedTlbMiss, 1)];
        assert_eq!(cycles(PV, Layer::User, &counted)[0], 90.0);
    }
}
