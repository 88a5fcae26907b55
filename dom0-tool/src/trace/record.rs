//! Trace records, as laid down in Xen's `public/trace.h`, and the events that we take from them.
//!
//! A record is a header word, a time stamp if the header's top bit is set, and up to seven words
//! of payload. The ids and layouts used here are the same from Xen 4.10 to 4.22.

use super::entries::EntryKind;
use super::window::Piece;
use super::{Cycles, DomId, Fault, TraceError, Vcpu};

const HAS_TSC: u32 = 1 << 31;
const ID_BITS: u32 = 0x0fff_ffff;

const LOST_RECORDS: u32 = 0x1_f001;
const CPU_CHANGE: u32 = 0x1_f003;
const RUNSTATE_CHANGE: u32 = 0x2_1001;
/// Where a runstate change keeps its two states, inside its id.
const RUNSTATE_BITS: u32 = 0x330;
const CONTINUE_RUNNING: u32 = 0x2_1002;
const SLEEP: u32 = 0x2_8003;
const WAKE: u32 = 0x2_8004;
const BLOCK: u32 = 0x2_8006;
const SWITCH: u32 = 0x2_800a;
const SWITCH_INFPREV: u32 = 0x2_800e;
const SWITCH_INFNEXT: u32 = 0x2_800f;
const SWITCH_INFCONT: u32 = 0x2_8011;
const PV_ENTRY: u32 = 0x20_1000;
/// A PV entry's number, and the flag for a 64-bit guest.
const PV_ENTRY_BITS: u32 = 0x10f;
const HYPERCALL_IRET: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Runstate {
    Running,
    Runnable,
    Blocked,
    Offline,
}

impl Runstate {
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        match bits & 3 {
            0 => Self::Running,
            1 => Self::Runnable,
            2 => Self::Blocked,
            _ => Self::Offline,
        }
    }

    #[inline(always)]
    pub fn is_asleep(self) -> bool {
        matches!(self, Self::Blocked | Self::Offline)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// Mask 0x21000. A switch is a change from running, then a change to running.
    Runstate {
        vcpu: Vcpu,
        old: Runstate,
        new: Runstate,
    },
    /// Mask 0x21000: the scheduler ran and kept this vCPU.
    Continue(Vcpu),
    /// Mask 0x28000. Under core scheduling this and the next name units, not vCPUs.
    Switch {
        prev: Vcpu,
        next: Vcpu,
    },
    /// Mask 0x28000: the scheduler ran and kept this vCPU.
    NoSwitch(Vcpu),
    /// Mask 0x28000: this vCPU blocks or is paused, unless it is woken first.
    SleepCall(Vcpu),
    /// Mask 0x28000: something tried to wake this vCPU, which may not have been asleep.
    WakeCall(Vcpu),
    /// Mask 0x201000. The record does not say whose entry it is.
    Entry(EntryKind),
    /// This pCPU's buffer was full from `since` until now.
    Lost {
        records: u32,
        since: Cycles,
    },
    Other,
}

/// The size in bytes of the record that opens with `header`.
#[inline(always)]
pub(super) fn size(header: u32) -> usize {
    (4 + (header >> 31) * 8 + (header >> 28 & 7) * 4) as usize
}

/// The little-endian word at byte `at`.
#[inline(always)]
pub(super) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Calls `visit` for each record of the piece that has a time stamp, in order.
#[inline(always)]
pub(super) fn decode(
    piece: &Piece<'_>,
    mut visit: impl FnMut(Cycles, Event),
) -> Result<(), TraceError> {
    const CHANGE: u32 = timed(RUNSTATE_CHANGE, 1);
    const LEAVES: u32 = timed(SWITCH_INFPREV, 3);
    const ARRIVES: u32 = timed(SWITCH_INFNEXT, 4);
    const SWITCHES: u32 = timed(SWITCH, 4);
    let mut rest = piece.records;
    while let Some(header) = word(rest, 0) {
        // The arms do the same. Each is compiled for its own header, so the CPU can go on to the
        // next record without waiting to work out this one's size.
        let after = match header {
            _ if header & !RUNSTATE_BITS == CHANGE => {
                take(CHANGE | header & RUNSTATE_BITS, rest, &mut visit)
            }
            LEAVES => take(LEAVES, rest, &mut visit),
            ARRIVES => take(ARRIVES, rest, &mut visit),
            SWITCHES => take(SWITCHES, rest, &mut visit),
            _ => take(header, rest, &mut visit),
        };
        match after {
            Some(after) => rest = after,
            None => return stop(piece, header, rest.len()),
        }
    }
    Ok(())
}

/// The header of a record with a time stamp and so many words of payload.
const fn timed(id: u32, words: u32) -> u32 {
    HAS_TSC | words << 28 | id
}

/// Visits the record that `bytes` opens with and gives what follows, unless it is bad or not whole.
#[inline(always)]
fn take<'a>(
    header: u32,
    bytes: &'a [u8],
    visit: &mut impl FnMut(Cycles, Event),
) -> Option<&'a [u8]> {
    let (record, after) = bytes.split_at_checked(size(header))?;
    match record[4..].split_first_chunk() {
        Some((tsc, payload)) if header & HAS_TSC != 0 => {
            visit(
                Cycles(u64::from_le_bytes(*tsc)),
                event(header & ID_BITS, payload)?,
            );
        }
        // No event that we count comes without a time, so those fail for want of a payload.
        _ => _ = event(header & ID_BITS, &[])?,
    }
    Some(after)
}

/// Why the record `left` bytes from the piece's end could not be taken.
#[cold]
fn stop(piece: &Piece<'_>, header: u32, left: usize) -> Result<(), TraceError> {
    let window = piece.window_offset;
    let fault = match size(header) <= left {
        _ if header & ID_BITS == CPU_CHANGE => Fault::WindowEnd { window },
        true => Fault::Record(header),
        false if piece.cut_short => return Ok(()),
        false => Fault::WindowEnd { window },
    };
    Err(fault.at(piece.offset + (piece.records.len() - left) as u64))
}

/// `None` if Xen cannot have written this record.
#[inline(always)]
fn event(id: u32, payload: &[u8]) -> Option<Event> {
    let word = |index: usize| word(payload, index * 4);
    let vcpu = |index| {
        Some(Vcpu::new(
            DomId(word(index)? as u16),
            word(index + 1)? as u16,
        ))
    };
    Some(match id {
        _ if id & !RUNSTATE_BITS == RUNSTATE_CHANGE => Event::Runstate {
            vcpu: Vcpu(word(0)?),
            old: Runstate::from_bits(id >> 8),
            new: Runstate::from_bits(id >> 4),
        },
        CPU_CHANGE => return None,
        CONTINUE_RUNNING => Event::Continue(Vcpu(word(0)?)),
        SWITCH => Event::Switch {
            prev: vcpu(0)?,
            next: vcpu(2)?,
        },
        SWITCH_INFCONT => Event::NoSwitch(vcpu(0)?),
        SLEEP | BLOCK => Event::SleepCall(vcpu(0)?),
        WAKE => Event::WakeCall(vcpu(0)?),
        LOST_RECORDS => Event::Lost {
            records: word(0)?,
            since: Cycles(u64::from(word(2)?) | u64::from(word(3)?) << 32),
        },
        _ if id & !PV_ENTRY_BITS == PV_ENTRY => match id & 0xf {
            0x3 => Event::Entry(EntryKind::Trap),
            0x4 => Event::Entry(EntryKind::PageFault),
            0x5 | 0x6 => Event::Entry(EntryKind::Emulated),
            0x8..=0xa => Event::Entry(EntryKind::Fixup),
            0xb | 0xc => Event::Entry(EntryKind::PageTableWrite),
            0xd if word(0)? & 0xf_ffff == HYPERCALL_IRET => Event::Entry(EntryKind::Iret),
            0xd => Event::Entry(EntryKind::Hypercall),
            _ => Event::Other,
        },
        // Each class of events is one bit, which stray bytes seldom get right.
        _ if (id >> 16).is_power_of_two() => Event::Other,
        _ => return None,
    })
}
