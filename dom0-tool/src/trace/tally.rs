//! Counts one piece of a trace, knowing nothing of the pieces before it.
//!
//! What can be added up in any order goes into the thread's `Tally`. The little that depends on
//! what the pCPU did earlier goes into a `Seam`, for `stitch` to settle in the file's order.

use std::ops::{AddAssign, Range};

use super::record::{Event, Runstate, decode};
use super::roster::{Roster, Slot};
use super::timeline::Timeline;
use super::window::Piece;
use super::{Cycles, Entries, Pcpu, Source, TraceError, Vcpu};

/// What a switch went from and to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    GuestToGuest,
    IdleToGuest,
    /// The record of the vCPU that left is missing.
    UnknownToGuest,
    GuestToIdle,
}

impl Kind {
    /// The kind of a switch from `prev` to a guest.
    #[inline(always)]
    fn after(prev: Vcpu) -> Self {
        match prev.is_idle() {
            true => Self::IdleToGuest,
            false => Self::GuestToGuest,
        }
    }

    #[inline(always)]
    pub fn to(self, next: Vcpu) -> Self {
        match next.is_idle() {
            true => Self::GuestToIdle,
            false => self,
        }
    }
}

/// The scheduler's decisions, as one `Source` tells them.
#[derive(Clone, Copy, Default)]
pub(super) struct Decisions {
    /// By `Kind`.
    pub switches: [u64; 4],
    /// Runs of the scheduler that changed nothing.
    pub stays: u64,
}

impl Decisions {
    pub fn switches(&self) -> u64 {
        self.switches.iter().sum()
    }
}

/// The counts of one pCPU or vCPU, or a sum of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    /// By `Source`. Which to believe is known only at the end of the trace.
    pub decisions: [Decisions; 2],
    pub wakeups: u64,
    pub wake_calls: u64,
    pub entries: Entries,
}

impl Sums {
    #[inline(always)]
    pub fn switch(&mut self, source: Source, kind: Kind) {
        self.decisions[source as usize].switches[kind as usize] += 1;
    }
}

impl AddAssign<&Self> for Sums {
    fn add_assign(&mut self, other: &Self) {
        for (ours, theirs) in self.decisions.iter_mut().zip(&other.decisions) {
            ours.switches = std::array::from_fn(|kind| ours.switches[kind] + theirs.switches[kind]);
            ours.stays += theirs.stays;
        }
        self.wakeups += other.wakeups;
        self.wake_calls += other.wake_calls;
        self.entries += other.entries;
    }
}

/// What a piece knows of the vCPU on its pCPU.
#[derive(Clone, Copy)]
pub(super) enum Occupant<T> {
    /// The same as when the piece before ended.
    Inherited,
    Unknown,
    Known(T),
}

/// One piece's counts for its pCPU, and its loose ends.
pub(super) struct Seam {
    pub pcpu: Pcpu,
    pub sums: Sums,
    pub first: Cycles,
    pub last: Cycles,
    pub lost_records: u64,
    /// Entries to Xen by the vCPU that was running when the piece began.
    pub early_entries: Entries,
    /// A vCPU switched in whose predecessor left in an earlier piece. Not yet in any count by kind.
    pub early_switch: Option<Vcpu>,
    pub occupant: Occupant<Vcpu>,
    /// The kind of the next switch, if it is to a guest. `None`: as when the piece before ended.
    pub next_kind: Option<Kind>,
}

/// What a batch leaves to be settled in order.
#[derive(Default)]
pub(super) struct Seams {
    pub seams: Vec<Seam>,
    /// The times in which records were lost.
    pub gaps: Vec<Range<Cycles>>,
    /// Pairs of pCPUs of which one scheduled for the other.
    pub siblings: Vec<(Pcpu, Pcpu)>,
}

impl Seams {
    pub fn clear(&mut self) {
        self.seams.clear();
        self.gaps.clear();
        self.siblings.clear();
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub vcpus: Roster<Sums>,
    /// Switches, by `Source`.
    pub timelines: [Timeline; 2],
    /// Whether any record was of mask 0x21000.
    pub seen_runstates: bool,
}

impl Tally {
    /// Counts a piece. `also` sees every event, with `seen_runstates`, so that other work can
    /// share the pass.
    #[inline(always)]
    pub fn count(
        &mut self,
        piece: &Piece<'_>,
        out: &mut Seams,
        mut also: impl FnMut(Cycles, Event, bool),
    ) -> Result<(), TraceError> {
        let mut pass = Pass {
            tally: self,
            out,
            occupant: Occupant::Inherited,
            seam: Seam {
                pcpu: piece.pcpu,
                sums: Sums::default(),
                first: Cycles(u64::MAX),
                last: Cycles(0),
                lost_records: 0,
                early_entries: Entries::default(),
                early_switch: None,
                occupant: Occupant::Inherited,
                next_kind: None,
            },
        };
        decode(
            piece,
            #[inline(always)]
            |tsc, event| {
                pass.visit(tsc, event);
                also(tsc, event, pass.tally.seen_runstates);
            },
        )?;
        pass.seam.occupant = match pass.occupant {
            Occupant::Inherited => Occupant::Inherited,
            Occupant::Unknown => Occupant::Unknown,
            Occupant::Known(slot) => Occupant::Known(pass.tally.vcpus.vcpu(slot)),
        };
        pass.out.seams.push(pass.seam);
        self.vcpus.check()
    }

    pub fn merge(&mut self, other: &Self) -> Result<(), TraceError> {
        for (vcpu, sums) in other.vcpus.iter() {
            *self.vcpus.of(*vcpu) += sums;
        }
        for (ours, theirs) in self.timelines.iter_mut().zip(&other.timelines) {
            ours.merge(theirs);
        }
        self.seen_runstates |= other.seen_runstates;
        self.vcpus.check()
    }
}

struct Pass<'a> {
    tally: &'a mut Tally,
    out: &'a mut Seams,
    seam: Seam,
    occupant: Occupant<Slot>,
}

impl Pass<'_> {
    #[inline(always)]
    fn visit(&mut self, tsc: Cycles, event: Event) {
        self.seam.first = self.seam.first.min(tsc);
        self.seam.last = self.seam.last.max(tsc);
        if let Event::Runstate { .. } | Event::Continue(_) = event {
            self.tally.seen_runstates = true;
        }
        match event {
            Event::Runstate { vcpu, old, new } => self.runstate(tsc, vcpu, old, new),
            Event::Continue(vcpu) => self.stay(Source::Runstates, vcpu),
            Event::Switch { prev, next } => {
                let slot = self.switch_in(Source::Switches, tsc, next);
                self.switch(Source::Switches, slot, Kind::after(prev).to(next));
            }
            Event::NoSwitch(vcpu) => self.stay(Source::Switches, vcpu),
            Event::WakeCall(vcpu) => {
                self.seam.sums.wake_calls += 1;
                self.tally.vcpus.of(vcpu).wake_calls += 1;
            }
            Event::Entry(kind) => {
                self.seam.sums.entries.count(kind);
                match self.occupant {
                    Occupant::Known(slot) => self.tally.vcpus[slot].entries.count(kind),
                    Occupant::Inherited => self.seam.early_entries.count(kind),
                    Occupant::Unknown => {}
                }
            }
            Event::Lost { records, since } => {
                self.seam.lost_records += u64::from(records);
                self.seam.next_kind = Some(Kind::UnknownToGuest);
                self.occupant = Occupant::Unknown;
                self.out.gaps.push(since.min(tsc)..tsc);
            }
            Event::SleepCall(_) | Event::Other => {}
        }
    }

    #[inline(always)]
    fn runstate(&mut self, tsc: Cycles, vcpu: Vcpu, old: Runstate, new: Runstate) {
        if new == Runstate::Running {
            let slot = self.switch_in(Source::Runstates, tsc, vcpu);
            match self.seam.next_kind.replace(Kind::UnknownToGuest) {
                Some(kind) => self.switch(Source::Runstates, slot, kind.to(vcpu)),
                None => self.seam.early_switch = Some(vcpu),
            }
        } else if old == Runstate::Running {
            self.seam.next_kind = Some(Kind::after(vcpu));
        }
        if old.is_asleep() && !new.is_asleep() {
            self.seam.sums.wakeups += 1;
            self.tally.vcpus.of(vcpu).wakeups += 1;
        }
    }

    #[inline(always)]
    fn switch(&mut self, source: Source, slot: Slot, kind: Kind) {
        self.seam.sums.switch(source, kind);
        self.tally.vcpus[slot].switch(source, kind);
    }

    #[inline(always)]
    fn stay(&mut self, source: Source, vcpu: Vcpu) {
        let slot = self.occupy(vcpu);
        self.seam.sums.decisions[source as usize].stays += 1;
        self.tally.vcpus[slot].decisions[source as usize].stays += 1;
    }

    #[inline(always)]
    fn switch_in(&mut self, source: Source, tsc: Cycles, vcpu: Vcpu) -> Slot {
        // Only a switch shows a sibling: a core that stays idle may name any core's idle unit.
        if vcpu.is_idle_of_another(self.seam.pcpu) {
            self.out
                .siblings
                .push((self.seam.pcpu, Pcpu(vcpu.number())));
        }
        self.tally.timelines[source as usize].add(tsc, 1);
        self.occupy(vcpu)
    }

    #[inline(always)]
    fn occupy(&mut self, vcpu: Vcpu) -> Slot {
        let slot = self.tally.vcpus.slot(vcpu);
        self.occupant = Occupant::Known(slot);
        slot
    }
}
