//! Joins each pCPU's pieces end to end, in the file's order.

use std::collections::BTreeMap;
use std::ops::Range;

use super::roster::Roster;
use super::tally::{Kind, Occupant, Seam, Seams, Sums};
use super::{Cycles, Entries, Pcpu, Source, TraceError, Vcpu};

/// Gaps past this many are joined to the last one, which errs towards giving no rate.
const MAX_GAPS: usize = 4096;

#[derive(Default)]
pub(super) struct PcpuTally {
    pub sums: Sums,
    pub lost_records: u64,
    /// The first and last time stamps.
    pub extent: Option<Range<Cycles>>,
    occupant: Option<Vcpu>,
    next_kind: Option<Kind>,
}

#[derive(Default)]
pub(super) struct Stitcher {
    pub pcpus: BTreeMap<Pcpu, PcpuTally>,
    /// What the pieces could not assign to a vCPU by themselves.
    pub vcpus: Roster<Sums>,
    pub gaps: Vec<Range<Cycles>>,
    pub cores: Cores,
}

impl Stitcher {
    pub fn add(&mut self, batch: &Seams) -> Result<(), TraceError> {
        for seam in &batch.seams {
            self.join(seam);
        }
        for gap in &batch.gaps {
            match self.gaps.get_mut(MAX_GAPS - 1) {
                Some(last) => *last = hull(last, gap),
                None => self.gaps.push(gap.clone()),
            }
        }
        for &(one, other) in &batch.siblings {
            self.cores.unite(one, other);
        }
        self.vcpus.check()
    }

    fn join(&mut self, seam: &Seam) {
        let pcpu = self.pcpus.entry(seam.pcpu).or_default();
        pcpu.sums += &seam.sums;
        pcpu.lost_records = pcpu.lost_records.saturating_add(seam.lost_records);
        if seam.first <= seam.last {
            let times = seam.first..seam.last;
            pcpu.extent = Some(hull(pcpu.extent.as_ref().unwrap_or(&times), &times));
        }
        if let Some(vcpu) = seam.early_switch {
            let kind = pcpu.next_kind.unwrap_or(Kind::UnknownToGuest).to(vcpu);
            pcpu.sums.switch(Source::Runstates, kind);
            self.vcpus.of(vcpu).switch(Source::Runstates, kind);
        }
        if let Some(vcpu) = pcpu.occupant
            && seam.early_entries != Entries::default()
        {
            self.vcpus.of(vcpu).entries += seam.early_entries;
        }
        pcpu.next_kind = seam.next_kind.or(pcpu.next_kind);
        match seam.occupant {
            Occupant::Inherited => {}
            Occupant::Unknown => pcpu.occupant = None,
            Occupant::Known(vcpu) => pcpu.occupant = Some(vcpu),
        }
    }

    /// Each pCPU's first and last time stamps.
    pub fn extents(&self) -> impl Iterator<Item = Range<Cycles>> {
        self.pcpus.values().filter_map(|pcpu| pcpu.extent.clone())
    }
}

pub(super) fn hull(one: &Range<Cycles>, other: &Range<Cycles>) -> Range<Cycles> {
    one.start.min(other.start)..one.end.max(other.end)
}

/// The sets of pCPUs that are scheduled together, as a union-find forest.
#[derive(Default)]
pub(super) struct Cores {
    /// Roots have no entry.
    parents: BTreeMap<Pcpu, Pcpu>,
}

impl Cores {
    /// Whether any pCPU was seen to schedule for another.
    pub fn seen(&self) -> bool {
        !self.parents.is_empty()
    }

    /// The lowest pCPU of this one's set.
    pub fn leader(&mut self, mut pcpu: Pcpu) -> Pcpu {
        while let Some(&parent) = self.parents.get(&pcpu) {
            let above = self.parents.get(&parent).copied().unwrap_or(parent);
            self.parents.insert(pcpu, above);
            pcpu = above;
        }
        pcpu
    }

    /// Every pCPU that does not lead its set, in order.
    pub fn followers(&self) -> Vec<Pcpu> {
        self.parents.keys().copied().collect()
    }

    fn unite(&mut self, one: Pcpu, other: Pcpu) {
        let (one, other) = (self.leader(one), self.leader(other));
        if one != other {
            self.parents.insert(one.max(other), one.min(other));
        }
    }
}
