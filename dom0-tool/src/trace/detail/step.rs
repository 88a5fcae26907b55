//! The records that move a vCPU from state to state, in 16 bytes each.

use crate::trace::record::{Event, Runstate};
use crate::trace::window::Piece;
use crate::trace::{Cycles, Pcpu, Vcpu};

/// Mask 0x28000 also says how long each vCPU "was runnable", but that is not used: on Xen 4.17 it
/// includes the time that the vCPU was blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Mask 0x21000. From running to running says that the scheduler kept the vCPU.
    Change {
        old: Runstate,
        new: Runstate,
    },
    /// Mask 0x28000.
    Hint(Hint),
    GapOpens,
    GapCloses,
}

/// What mask 0x28000 tells of a vCPU, from which its state must be worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hint {
    Leaves,
    Arrives,
    Stays,
    Sleeps,
    Wakes,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub at: Cycles,
    pub vcpu: Vcpu,
    action: u32,
}

const GAP_OPENS: u32 = 0x10;
const GAP_CLOSES: u32 = 0x11;
const FIRST_HINT: u32 = 0x12;
const HINTS: [Hint; 5] = [
    Hint::Leaves,
    Hint::Arrives,
    Hint::Stays,
    Hint::Sleeps,
    Hint::Wakes,
];

impl Step {
    pub const BYTES: usize = 16;

    #[inline(always)]
    fn new(at: Cycles, vcpu: Vcpu, action: Action) -> Self {
        let action = match action {
            Action::Change { old, new } => (old as u32) << 2 | new as u32,
            Action::GapOpens => GAP_OPENS,
            Action::GapCloses => GAP_CLOSES,
            Action::Hint(hint) => FIRST_HINT + hint as u32,
        };
        Self { at, vcpu, action }
    }

    #[inline(always)]
    pub fn action(self) -> Action {
        match self.action {
            bits @ ..GAP_OPENS => Action::Change {
                old: Runstate::from_bits(bits >> 2),
                new: Runstate::from_bits(bits),
            },
            GAP_OPENS => Action::GapOpens,
            GAP_CLOSES => Action::GapCloses,
            bits => Action::Hint(HINTS[(bits - FIRST_HINT) as usize]),
        }
    }

    pub fn is_change(self) -> bool {
        self.action < GAP_OPENS
    }

    pub fn is_hint(self) -> bool {
        self.action >= FIRST_HINT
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
    pub fn push(&mut self, at: Cycles, event: Event, seen_runstates: bool) {
        let mut push = |at, vcpu, action| self.steps.push(Step::new(at, vcpu, action));
        match event {
            Event::Runstate { vcpu, old, new } => {
                push(at, vcpu, Action::Change { old, new });
            }
            Event::Continue(vcpu) => {
                let (old, new) = (Runstate::Running, Runstate::Running);
                push(at, vcpu, Action::Change { old, new });
            }
            Event::Lost { since, .. } => {
                push(since.min(at), Vcpu(0), Action::GapOpens);
                push(at, Vcpu(0), Action::GapCloses);
            }
            _ if seen_runstates => {}
            Event::Switch { prev, next } => {
                push(at, prev, Action::Hint(Hint::Leaves));
                push(at, next, Action::Hint(Hint::Arrives));
            }
            Event::NoSwitch(vcpu) => push(at, vcpu, Action::Hint(Hint::Stays)),
            Event::SleepCall(vcpu) => push(at, vcpu, Action::Hint(Hint::Sleeps)),
            Event::WakeCall(vcpu) => push(at, vcpu, Action::Hint(Hint::Wakes)),
            Event::Entry(_) | Event::Other => {}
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
