//! The price table: what each event costs on hardware, in cycles. The manual cites the sources.
//!
//! The low and high prices are the extremes that the sources report for different CPUs. Where the
//! sources give only one figure, the range is 30% to either side of it. Where they give none, the
//! range is a factor of three to either side of a guess.

use std::ops::{AddAssign, Index, IndexMut};

use strum::{EnumCount, IntoStaticStr, VariantArray};

/// An event that has a price in cycles. Each instruction counts as exactly one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum PricedEvent {
    OrdinaryInstructions,
    TlbMisses,
    NestedTlbMisses,
    Cr3Writes,
    Cr4Writes,
    Invlpg,
    InvpcidOneAddress,
    InvpcidAllAddresses,
    StringStarts,
    StringBytes,
    Syscall,
    Sysret,
    Swapgs,
    Exceptions,
    Iret,
    VmExits,
    SpecCtrlWrites,
    Ibpb,
    OtherMsrWrites,
    MsrReads,
    SegmentBaseWrites,
    BufferClearingVerw,
    PlainVerw,
    Lfence,
    Mfence,
    LockedOperations,
    Retpolines,
    Xsave,
}

/// A group of priced events. Reports break a change in cycles down by these groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
pub enum CycleCause {
    #[strum(serialize = "instructions")]
    Instructions,
    #[strum(serialize = "TLB misses")]
    TlbMisses,
    #[strum(serialize = "CR3 writes")]
    Cr3Writes,
    #[strum(serialize = "CR4 writes")]
    Cr4Writes,
    #[strum(serialize = "TLB invalidations")]
    Invalidations,
    #[strum(serialize = "copies")]
    Copies,
    #[strum(serialize = "system calls")]
    SystemCalls,
    #[strum(serialize = "exceptions")]
    Exceptions,
    #[strum(serialize = "VM exits")]
    VmExits,
    #[strum(serialize = "SPEC_CTRL writes")]
    SpecCtrlWrites,
    #[strum(serialize = "IBPBs")]
    Ibpb,
    #[strum(serialize = "other MSR accesses")]
    OtherMsrs,
    #[strum(serialize = "VERWs")]
    Verw,
    #[strum(serialize = "fences")]
    Fences,
    #[strum(serialize = "locked operations")]
    LockedOperations,
    #[strum(serialize = "retpolines")]
    Retpolines,
    #[strum(serialize = "XSAVE")]
    Xsave,
}

impl CycleCause {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub struct Price {
    /// The event's name in reports, as a plural.
    pub label: &'static str,
    pub cause: CycleCause,
    pub low: f64,
    /// The price that is used for the estimate of cycles.
    pub typical: f64,
    pub high: f64,
    pub source: &'static str,
}

const BEHRENS: &str = "Behrens 2022";
const MEASURED: &str = "Timed in user mode on Zen 3";
const GUESS: &str = "A guess";

impl PricedEvent {
    /// Returns the event's key in JSON and CSV.
    pub fn key(self) -> &'static str {
        self.into()
    }

    #[rustfmt::skip]
    pub fn price(self) -> Price {
        use CycleCause as Cause;
        let (label, cause, [low, typical, high], source) = match self {
            Self::OrdinaryInstructions => ("ordinary instructions", Cause::Instructions, [0.5, 0.8, 1.2], "GCC's user time on Zen 3"),
            Self::TlbMisses => ("TLB misses", Cause::TlbMisses, [10.0, 20.0, 40.0], "Fitted to Garloff 2018"),
            Self::NestedTlbMisses => ("nested TLB misses", Cause::TlbMisses, [20.0, 50.0, 120.0], "Two to three native misses, inferred from Garloff 2018"),
            Self::Cr3Writes => ("CR3 writes", Cause::Cr3Writes, [140.0, 200.0, 260.0], BEHRENS),
            Self::Cr4Writes => ("CR4 writes", Cause::Cr4Writes, [525.0, 750.0, 975.0], "Linux commit d8bced79af1d"),
            Self::Invlpg => ("INVLPGs", Cause::Invalidations, [130.0, 190.0, 250.0], "Inferred from Amit 2019"),
            Self::InvpcidOneAddress => ("INVPCIDs of one address", Cause::Invalidations, [230.0, 330.0, 430.0], "Inferred from Amit 2019"),
            Self::InvpcidAllAddresses => ("INVPCIDs of all addresses", Cause::Invalidations, [700.0, 1000.0, 1300.0], "Linux commit d8bced79af1d"),
            Self::StringStarts => ("string instructions", Cause::Copies, [24.0, 35.0, 46.0], MEASURED),
            Self::StringBytes => ("bytes in string instructions", Cause::Copies, [0.022, 0.03125, 0.15], "Timed in user mode: from L1 on Zen 3, and from L3 on Skylake"),
            Self::Syscall => ("SYSCALLs", Cause::SystemCalls, [42.0, 45.0, 83.0], BEHRENS),
            Self::Sysret => ("SYSRETs", Cause::SystemCalls, [40.0, 40.0, 55.0], BEHRENS),
            Self::Swapgs => ("SWAPGSs", Cause::SystemCalls, [7.0, 20.0, 60.0], GUESS),
            Self::Exceptions => ("exceptions and interrupts", Cause::Exceptions, [500.0, 715.0, 930.0], "Torvalds 2014"),
            Self::Iret => ("IRETs", Cause::Exceptions, [137.0, 330.0, 430.0], "Torvalds 2014; timed in user mode on Zen 3"),
            Self::VmExits => ("VM exits", Cause::VmExits, [500.0, 1500.0, 3000.0], "A guess; the high price is CPUID in a guest on Zen 3"),
            Self::SpecCtrlWrites => ("SPEC_CTRL writes", Cause::SpecCtrlWrites, [150.0, 1100.0, 1430.0], "Inferred from Garloff 2018; the low price is any MSR write's"),
            Self::Ibpb => ("IBPBs", Cause::Ibpb, [340.0, 4537.0, 5573.0], BEHRENS),
            Self::OtherMsrWrites => ("other MSR writes", Cause::OtherMsrs, [50.0, 150.0, 450.0], GUESS),
            Self::MsrReads => ("MSR reads", Cause::OtherMsrs, [33.0, 100.0, 300.0], GUESS),
            Self::SegmentBaseWrites => ("writes of the FS or GS base", Cause::OtherMsrs, [31.0, 44.0, 57.0], MEASURED),
            Self::BufferClearingVerw => ("VERWs that clear buffers", Cause::Verw, [458.0, 550.0, 610.0], BEHRENS),
            Self::PlainVerw => ("plain VERWs", Cause::Verw, [44.0, 63.0, 82.0], MEASURED),
            Self::Lfence => ("LFENCEs and SFENCEs", Cause::Fences, [13.0, 20.0, 30.0], "Behrens 2022; timed in user mode on Zen 3"),
            Self::Mfence => ("MFENCEs", Cause::Fences, [24.0, 35.0, 62.0], "Recalled for Intel; timed in user mode on Zen 3"),
            Self::LockedOperations => ("locked operations", Cause::LockedOperations, [8.0, 20.0, 26.0], "Recalled for Intel; timed in user mode on Zen 3"),
            Self::Retpolines => ("retpolines", Cause::Retpolines, [13.0, 28.0, 36.0], BEHRENS),
            Self::Xsave => ("XSAVEs and XRSTORs", Cause::Xsave, [90.0, 130.0, 239.0], "Recalled for Intel; timed in user mode on Zen 3"),
        };
        Price { label, cause, low, typical, high, source }
    }
}

/// A number for each priced event: its count, or its price.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerEvent([f64; PricedEvent::COUNT]);

impl PerEvent {
    pub fn from_fn(mut value: impl FnMut(PricedEvent) -> f64) -> Self {
        Self(std::array::from_fn(|at| value(PricedEvent::VARIANTS[at])))
    }

    pub fn typical_prices() -> Self {
        Self::from_fn(|event| event.price().typical)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PricedEvent, f64)> + use<> {
        PricedEvent::VARIANTS.iter().copied().zip(self.0)
    }

    /// Treats `self` as counts, and returns their total cost in cycles at `prices`.
    pub fn cycles_at(&self, prices: &Self) -> f64 {
        let counts_and_prices = self.0.iter().zip(prices.0);
        counts_and_prices.map(|(count, price)| count * price).sum()
    }
}

impl Index<PricedEvent> for PerEvent {
    type Output = f64;

    fn index(&self, event: PricedEvent) -> &f64 {
        &self.0[event as usize]
    }
}

impl IndexMut<PricedEvent> for PerEvent {
    fn index_mut(&mut self, event: PricedEvent) -> &mut f64 {
        &mut self.0[event as usize]
    }
}

impl AddAssign for PerEvent {
    fn add_assign(&mut self, other: Self) {
        other.iter().for_each(|(event, value)| self[event] += value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_price_is_within_its_range_and_matches_the_manual() {
        let manual = include_str!("../../../docs/lab.md").to_lowercase();
        for event in PricedEvent::VARIANTS {
            let price = event.price();
            let Price {
                label,
                low,
                typical,
                high,
                source,
                ..
            } = price;
            assert!(0.0 < low && low <= typical && typical < high, "{label}");
            let row = format!("| {label} | {typical} | {low} to {high} | {source} |");
            assert!(
                manual.contains(&row.to_lowercase()),
                "docs/lab.md lacks {row}"
            );
        }
    }
}
