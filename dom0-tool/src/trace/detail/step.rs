//! The records that move a vCPU from state to state, in 16 bytes each.

use crate::trace::record::{Event, Runstate};
use crate::trace::window::Piece;
use crate::trace::{Cycles, Pcpu, Source, Vcpu};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// From running to running says that the scheduler kept the vCPU.
    Change {
        source: Source,
        old: Runstate,
        new: Runstate,
    },
    /// Kept to the nearest 2 ns.
    Waited {
        nanoseconds: u32,
    },
    GapOpens,
    GapCloses,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub at: Cycles,
    pub vcpu: Vcpu,
    action: u32,
}

const FROM_SWITCHES: u32 = 0x10;
const GAP_OPENS: u32 = 0x20;
const GAP_CLOSES: u32 = 0x21;
const WAITED: u32 = 1 << 31;

impl Step {
    pub const BYTES: usize = 16;

    #[inline(always)]
    fn new(at: Cycles, vcpu: Vcpu, action: Action) -> Self {
        let action = match action {
            Action::Change { source, old, new } => {
                let flag = if source == Source::Switches {
                    FROM_SWITCHES
                } else {
                    0
                };
                flag | (old as u32) << 2 | new as u32
            }
            Action::Waited { nanoseconds } => WAITED | nanoseconds >> 1,
            Action::GapOpens => GAP_OPENS,
            Action::GapCloses => GAP_CLOSES,
        };
        Self { at, vcpu, action }
    }

    #[inline(always)]
    pub fn action(self) -> Action {
        match self.action {
            bits @ ..GAP_OPENS => Action::Change {
                source: if bits < FROM_SWITCHES {
                    Source::Runstates
                } else {
                    Source::Switches
                },
                old: Runstate::from_bits(bits >> 2),
                new: Runstate::from_bits(bits),
            },
            GAP_OPENS => Action::GapOpens,
            GAP_CLOSES => Action::GapCloses,
            bits => Action::Waited {
                nanoseconds: bits << 1,
            },
        }
    }

    pub fn is_from_runstates(self) -> bool {
        self.action < FROM_SWITCHES
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let rest = u128::from(self.vcpu.0) << 32 | u128::from(self.action);
        (u128::from(self.at.0) << 64 | rest).to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        Self {
            at: Cycles((bits >> 64) as u64),
            vcpu: Vcpu((bits >> 32) as u32),
            action: bits as u32,
        }
    }
}

/// The steps of one piece.
pub(super) struct Stretch<'a> {
    pub pcpu: Pcpu,
    pub window_offset: u64,
    pub steps: &'a [Step],
}

/// The steps of one batch.
#[derive(Default)]
pub(in crate::trace) struct Steps {
    steps: Vec<Step>,
    /// Each piece's pCPU, its window's offset, and where its steps end.
    pieces: Vec<(Pcpu, u64, usize)>,
}

impl Steps {
    pub fn clear(&mut self) {
        self.steps.clear();
        self.pieces.clear();
    }

    /// Once a trace has shown a runstate record the merge ignores mask 0x28000, so a thread that
    /// has `seen_runstates` spares itself those steps.
    #[inline(always)]
    pub fn push(&mut self, at: Cycles, event: Event, seen_runstates: &mut bool) {
        use Runstate::{Blocked, Runnable, Running};
        let mut push = |at, vcpu, action| self.steps.push(Step::new(at, vcpu, action));
        let change = |source, old, new| Action::Change { source, old, new };
        match event {
            Event::Runstate { vcpu, old, new } => {
                *seen_runstates = true;
                push(at, vcpu, change(Source::Runstates, old, new));
            }
            Event::Continue(vcpu) => {
                *seen_runstates = true;
                push(at, vcpu, change(Source::Runstates, Running, Running));
            }
            Event::Lost { since, .. } => {
                push(since.min(at), Vcpu(0), Action::GapOpens);
                push(at, Vcpu(0), Action::GapCloses);
            }
            _ if *seen_runstates => {}
            // Until `Waited` says how much of its time away was spent runnable, `prev` is blocked.
            Event::Switch { prev, next } => {
                push(at, prev, change(Source::Switches, Running, Blocked));
                push(at, next, change(Source::Switches, Runnable, Running));
            }
            Event::NoSwitch(vcpu) => push(at, vcpu, change(Source::Switches, Running, Running)),
            Event::Waited { vcpu, nanoseconds } => push(at, vcpu, Action::Waited { nanoseconds }),
            Event::WakeCall(_) | Event::Entry(_) | Event::Other => {}
        }
    }

    pub fn end_piece(&mut self, piece: &Piece<'_>) {
        self.pieces
            .push((piece.pcpu, piece.window_offset, self.steps.len()));
    }

    pub(super) fn stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        let mut start = 0;
        self.pieces
            .iter()
            .map(move |&(pcpu, window_offset, end)| Stretch {
                pcpu,
                window_offset,
                steps: &self.steps[std::mem::replace(&mut start, end)..end],
            })
    }
}
