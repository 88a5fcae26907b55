//! How code inside the lab machine speaks to the plugin.

use std::arch::asm;

/// `nopl disp32(%rax)`. Compilers pad with it too, but only with a displacement of zero.
const LONG_NOP: [u8; 3] = [0x0f, 0x1f, 0x80];
/// The displacement's upper three bytes. Its lowest is the mark.
const SIGNATURE: [u8; 3] = *b"pti";

/// A NOP that the plugin knows. On hardware it does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    /// A run is about to start. Its index is the number of [`Self::Tally`] marks that follow, since
    /// the older plugin API cannot read a register.
    Open,
    Tally,
    /// The agent is about to make the workload's process.
    Spawned,
    /// The agent has reaped it.
    Reaped,
    /// The part that a workload itself calls measured starts.
    SpanStart,
    SpanEnd,
    /// The run is over in every guest.
    Close,
}

impl Mark {
    /// In the order of their codes.
    pub(crate) const ALL: [Self; 7] = [
        Self::Open,
        Self::Tally,
        Self::Spawned,
        Self::Reaped,
        Self::SpanStart,
        Self::SpanEnd,
        Self::Close,
    ];

    /// The mark that one instruction's bytes spell.
    pub fn decode(instruction: &[u8]) -> Option<Self> {
        let (&code, signature) = instruction.strip_prefix(&LONG_NOP)?.split_first()?;
        let mark = Self::ALL.into_iter().find(|&mark| mark as u8 == code)?;
        (signature == SIGNATURE).then_some(mark)
    }

    #[inline]
    pub fn execute(self) {
        match self {
            Self::Open => nop::<{ Self::Open as u8 }>(),
            Self::Tally => nop::<{ Self::Tally as u8 }>(),
            Self::Spawned => nop::<{ Self::Spawned as u8 }>(),
            Self::Reaped => nop::<{ Self::Reaped as u8 }>(),
            Self::SpanStart => nop::<{ Self::SpanStart as u8 }>(),
            Self::SpanEnd => nop::<{ Self::SpanEnd as u8 }>(),
            Self::Close => nop::<{ Self::Close as u8 }>(),
        }
    }

    /// Has the plugin, if there is one, record `run` under this index.
    pub fn around_run<T>(index: usize, run: impl FnOnce() -> T) -> T {
        Self::Open.execute();
        (0..index).for_each(|_| Self::Tally.execute());
        let result = run();
        Self::Close.execute();
        result
    }
}

#[inline(always)]
fn nop<const CODE: u8>() {
    // SAFETY: a NOP never reads its operand, and changes nothing.
    unsafe {
        asm!(
            ".byte {}, {}, {}, {}, {}, {}, {}",
            const LONG_NOP[0], const LONG_NOP[1], const LONG_NOP[2],
            const CODE,
            const SIGNATURE[0], const SIGNATURE[1], const SIGNATURE[2],
            options(nostack, preserves_flags),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_program_holds_every_mark_and_runs_through_them() {
        for mark in Mark::ALL {
            std::hint::black_box(mark).execute();
        }
        let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let found: Vec<Mark> = program.windows(7).filter_map(Mark::decode).collect();
        assert!(Mark::ALL.iter().all(|mark| found.contains(mark)));
    }

    #[test]
    fn a_compilers_padding_is_no_mark() {
        assert_eq!(Mark::decode(&[0x0f, 0x1f, 0x80, 0, 0, 0, 0]), None);
    }
}
