//! Turns what the plugin counted at an address into priced events.

use xptibench_lab_plugin::Operation;

use super::{Layer, PerEvent, PricedEvent};

/// Xen flushes an address under each of XPTI's four PCIDs.
const XPTI_PCIDS: f64 = 4.0;

/// What the cost of an operation depends on, beyond its kind.
#[derive(Clone, Copy, Debug)]
pub struct Pricing {
    /// Linux's privileged instructions then trap to Xen, which does the work in their place.
    pub linux_is_pv: bool,
    /// The CPU has MD_CLEAR.
    pub verw_clears_buffers: bool,
    /// No boot option of the variant would keep a real host from using PCID.
    pub allows_pcid: bool,
}

/// Counts of priced events as they happened, and as they would on a CPU with PCID.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PricedCounts {
    pub as_run: PerEvent,
    pub with_pcid: PerEvent,
}

impl Pricing {
    /// An instruction that traps is never executed. Its exception is counted where it is delivered.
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

    pub(super) fn count(self, operation: Operation, layer: Layer, count: u64) -> PricedCounts {
        use PricedEvent as Event;
        let count = count as f64;
        let mut counts = PricedCounts::default();
        let PricedCounts { as_run, with_pcid } = &mut counts;
        // A nested miss is also counted as a miss, and has a price of its own in place of that one.
        let nest = |counts: &mut PerEvent| {
            (counts[Event::NestedTlbMisses], counts[Event::TlbMisses]) = (count, -count);
        };
        match operation {
            Operation::TlbMiss => as_run[Event::TlbMisses] = count,
            Operation::NestedTlbMiss => nest(as_run),
            Operation::TlbMissWithPcid => with_pcid[Event::TlbMisses] = count,
            Operation::NestedTlbMissWithPcid => nest(with_pcid),
            Operation::FlushOfAllAddresses => with_pcid[Event::InvpcidAllAddresses] = count,
            Operation::FlushOfOneAddress if layer == Layer::Xen => {
                with_pcid[Event::InvpcidOneAddress] = XPTI_PCIDS * count;
                with_pcid[Event::Invlpg] = -count;
            }
            // Linux keeps its INVLPG, and adds an INVPCID for the user's page tables.
            Operation::FlushOfOneAddress => with_pcid[Event::InvpcidOneAddress] = count,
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

    /// For an operation that PCID does not change.
    fn event_of(self, operation: Operation) -> PricedEvent {
        use PricedEvent as Event;
        match operation {
            Operation::Cr3Write => Event::Cr3Writes,
            Operation::Cr4Write => Event::Cr4Writes,
            Operation::Invlpg => Event::Invlpg,
            Operation::MsrWrite => Event::OtherMsrWrites,
            Operation::SpecCtrlWrite => Event::SpecCtrlWrites,
            Operation::Ibpb => Event::Ibpb,
            Operation::MsrRead => Event::MsrReads,
            Operation::Verw if self.verw_clears_buffers => Event::BufferClearingVerw,
            Operation::Verw => Event::PlainVerw,
            Operation::Fence => Event::Lfence,
            Operation::Mfence => Event::Mfence,
            Operation::Syscall => Event::Syscall,
            Operation::Sysret => Event::Sysret,
            Operation::Swapgs => Event::Swapgs,
            Operation::Exception => Event::Exceptions,
            Operation::Iret => Event::Iret,
            Operation::Vmrun => Event::VmExits,
            Operation::Locked => Event::LockedOperations,
            Operation::Retpoline => Event::Retpolines,
            Operation::SegmentBaseWrite => Event::SegmentBaseWrites,
            Operation::Xsave => Event::Xsave,
            Operation::StringStart => Event::StringStarts,
            // The step that only finishes is taken for one more element, which is under a cycle.
            step if step.element_size().is_some() => Event::StringBytes,
            _ => Event::OrdinaryInstructions,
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

    /// As run, and with PCID.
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
