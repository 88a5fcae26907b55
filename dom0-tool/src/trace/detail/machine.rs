//! Follows every vCPU from state to state, through steps that come in order of time.

use std::num::NonZeroU32;
use std::ops::Range;

use super::loads::Holders;
use super::step::{Action, Hint, Step};
use super::{Export, Life, Lives};
use crate::trace::record::Runstate;
use crate::trace::roster::{Roster, Slot};
use crate::trace::window::MAX_PCPUS;
use crate::trace::{Cycles, Pcpu, Source, TraceError, Vcpu};

/// A pCPU's number plus one. An `Option` of it is one word, which makes the merge much faster.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Seat(NonZeroU32);

impl Seat {
    #[inline(always)]
    fn on(pcpu: Pcpu) -> Option<Self> {
        NonZeroU32::new(u32::from(pcpu.0) + 1).map(Self)
    }

    fn pcpu(self) -> Pcpu {
        Pcpu((self.0.get() - 1) as u16)
    }
}

/// Where a vCPU runs or last ran, worked out in two ways. Which holds is known only at the end.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The pCPU that wrote the record: right unless the host schedules whole cores.
    logged: Option<Seat>,
    /// The place of the vCPU that it replaced, and so on back to an idle vCPU, whose number is
    /// its pCPU's.
    inherited: Option<Seat>,
}

#[derive(Default)]
struct Track {
    /// `None` before the vCPU's first step, and after a gap.
    state: Option<Runstate>,
    since: Cycles,
    /// Under mask 0x28000: it asked to sleep and has not been woken.
    sleepy: bool,
    place: Place,
    inherited_migrations: u64,
    life: Life,
}

pub(super) struct Machine<'a> {
    source: Source,
    export: Option<Export<'a>>,
    tracks: Roster<Track>,
    /// The vCPUs whose state is known.
    known: Vec<Slot>,
    /// By the pCPU that wrote the record, the place just left by a vCPU.
    vacated: Vec<Option<Seat>>,
    holders: Holders,
    open_gaps: u64,
    core_scheduling: bool,
    contradictions: u64,
    out_of_order: bool,
}

impl<'a> Machine<'a> {
    pub fn new(export: Option<Export<'a>>, counted: Range<Cycles>) -> Self {
        Self {
            source: Source::Switches,
            export,
            tracks: Roster::default(),
            known: Vec::new(),
            vacated: vec![None; MAX_PCPUS as usize],
            holders: Holders::new(counted),
            open_gaps: 0,
            core_scheduling: false,
            contradictions: 0,
            out_of_order: false,
        }
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// Starts again, to follow mask 0x21000 alone.
    pub fn turn_to_runstates(&mut self) {
        *self = Self {
            source: Source::Runstates,
            open_gaps: self.open_gaps,
            ..Self::new(self.export.take(), self.holders.counted.clone())
        };
    }

    #[inline(always)]
    pub fn apply(&mut self, logger: Pcpu, step: Step) {
        match step.action() {
            Action::Change { old, new } if self.open_gaps == 0 => {
                self.change(logger, step, old, new)
            }
            Action::Hint(hint) if self.open_gaps == 0 && self.source == Source::Switches => {
                self.infer(logger, step, hint);
            }
            // While any pCPU loses records, any vCPU may change its state unseen.
            Action::GapOpens => {
                self.open_gaps += 1;
                self.forget(step.at);
            }
            Action::GapCloses => {
                self.open_gaps -= 1;
                self.vacated[usize::from(logger.0)] = None;
            }
            Action::Change { .. } | Action::Hint(_) => {}
        }
    }

    #[inline(always)]
    fn change(&mut self, logger: Pcpu, Step { at, vcpu, .. }: Step, old: Runstate, new: Runstate) {
        let slot = self.tracks.slot(vcpu);
        let track = &self.tracks[slot];
        match track.state {
            _ if at < track.since => self.out_of_order = true,
            Some(state) if state == old => {
                let cycles = self.close(slot, old, at);
                let waited = old == Runstate::Runnable && new == Runstate::Running;
                if waited && !vcpu.is_idle() {
                    self.tracks[slot].life.waits.add(cycles);
                }
            }
            Some(_) => self.contradictions += 1,
            None => self.known.push(slot),
        }
        let track = &mut self.tracks[slot];
        (track.state, track.since) = (Some(new), at);
        let vacated = &mut self.vacated[usize::from(logger.0)];
        if new == Runstate::Running {
            self.core_scheduling |= vcpu.is_idle_of_another(logger);
            let replaced = vacated.take();
            let stayed = old == Runstate::Running;
            let is_full = self
                .holders
                .load(logger, vcpu, track.place.logged == Seat::on(logger));
            if !stayed && self.holders.counted.contains(&at) {
                track.life.loads.full += u64::from(is_full);
                track.life.loads.lazy += u64::from(!is_full);
            }
            track.arrive(Place {
                logged: Seat::on(logger),
                inherited: idle_place(vcpu).or(if stayed { Seat::on(logger) } else { replaced }),
            });
        } else if old == Runstate::Running {
            track.place.logged = Seat::on(logger);
            self.holders.load(logger, vcpu, true);
            *vacated = idle_place(vcpu).or(track.place.inherited);
        }
    }

    fn infer(&mut self, logger: Pcpu, step: Step, hint: Hint) {
        use Runstate::{Blocked, Runnable, Running};
        let track = self.tracks.of(step.vcpu);
        let sleepy = std::mem::replace(&mut track.sleepy, hint == Hint::Sleeps);
        let (old, new) = match (hint, track.state) {
            (Hint::Leaves, _) => (Running, if sleepy { Blocked } else { Runnable }),
            // A wake-up can be written just before the block that it undoes.
            (Hint::Arrives, Some(Blocked)) => (Blocked, Running),
            (Hint::Arrives, _) => (Runnable, Running),
            (Hint::Stays, _) => (Running, Running),
            (Hint::Sleeps, Some(Runnable)) => (Runnable, Blocked),
            (Hint::Wakes, Some(Blocked)) => (Blocked, Runnable),
            (Hint::Sleeps | Hint::Wakes, _) => return,
        };
        self.change(logger, step, old, new);
    }

    /// Counts the vCPU's time in `state` up to `at`, and gives its length.
    #[inline(always)]
    fn close(&mut self, slot: Slot, state: Runstate, at: Cycles) -> u64 {
        let track = &mut self.tracks[slot];
        let since = track.since;
        let cycles = at.0.saturating_sub(since.0);
        track.life.cycles[state as usize] += u128::from(cycles);
        if let Some(export) = &mut self.export {
            let place = track.place;
            let pcpu = if self.core_scheduling {
                place.inherited
            } else {
                place.logged
            };
            export.slice(
                self.tracks.vcpu(slot),
                state,
                pcpu.map(Seat::pcpu),
                since,
                cycles,
            );
        }
        cycles
    }

    /// Counts every vCPU's time up to `at`, after which nothing is known of it.
    #[cold]
    fn forget(&mut self, at: Cycles) {
        for slot in std::mem::take(&mut self.known) {
            if let Some(state) = self.tracks[slot].state.take() {
                self.close(slot, state, at);
            }
            let track = &mut self.tracks[slot];
            (track.place, track.sleepy) = (Place::default(), false);
        }
    }

    pub fn check(&mut self) -> Result<(), TraceError> {
        self.tracks.check()?;
        self.export.as_mut().map_or(Ok(()), Export::check)
    }

    pub fn finish(mut self, end: Cycles) -> Result<(Lives, Option<Export<'a>>), TraceError> {
        self.forget(end);
        self.check()?;
        let life = |(vcpu, mut track): (Vcpu, Track)| {
            if self.core_scheduling {
                track.life.migrations = track.inherited_migrations;
            }
            if vcpu.is_idle() {
                track.life.migrations = 0;
            }
            (vcpu, track.life)
        };
        let lives = Lives {
            vcpus: self.tracks.into_values().map(life).collect(),
            source: self.source,
            core_scheduling: self.core_scheduling,
            contradictions: self.contradictions,
            out_of_order: self.out_of_order,
        };
        Ok((lives, self.export))
    }
}

impl Track {
    #[inline(always)]
    fn arrive(&mut self, place: Place) {
        let moved = |from: Option<Seat>, to: Option<Seat>| {
            u64::from(from.is_some() & to.is_some() & (from != to))
        };
        self.life.migrations += moved(self.place.logged, place.logged);
        self.inherited_migrations += moved(self.place.inherited, place.inherited);
        self.place = place;
    }
}

#[inline(always)]
fn idle_place(vcpu: Vcpu) -> Option<Seat> {
    Seat::on(Pcpu(vcpu.number())).filter(|_| vcpu.is_idle())
}
