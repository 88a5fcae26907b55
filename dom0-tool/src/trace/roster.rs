//! A value for each vCPU that a trace names.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use super::{TraceError, Vcpu};

/// Far more than a host runs. Bounds the memory that a damaged file can take.
const MAX_VCPUS: usize = 32_768;
const RECENT_BITS: u32 = 13;

/// A vCPU's place in a `Roster`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(u32);

pub(super) struct Roster<T> {
    /// A cache in front of `slots`, which nearly every record would otherwise search.
    recent: Box<[Option<(Vcpu, Slot)>; 1 << RECENT_BITS]>,
    slots: HashMap<Vcpu, Slot>,
    values: Vec<(Vcpu, T)>,
    overflowed: bool,
}

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Self {
            recent: Box::new([None; _]),
            slots: HashMap::new(),
            values: Vec::new(),
            overflowed: false,
        }
    }
}

impl<T: Default> Roster<T> {
    /// Past the limit this gives a wrong slot and makes `check` fail, which keeps an error path
    /// out of the decoding loop.
    #[inline(always)]
    pub fn slot(&mut self, vcpu: Vcpu) -> Slot {
        // Fibonacci hashing spreads runs of consecutive numbers evenly.
        let line = (vcpu.0.wrapping_mul(0x9e37_79b9) >> (32 - RECENT_BITS)) as usize;
        match self.recent[line] {
            Some((held, slot)) if held == vcpu => slot,
            _ => {
                let slot = self.find_or_admit(vcpu);
                self.recent[line] = Some((vcpu, slot));
                slot
            }
        }
    }

    #[inline(always)]
    pub fn of(&mut self, vcpu: Vcpu) -> &mut T {
        let slot = self.slot(vcpu);
        &mut self[slot]
    }

    #[cold]
    fn find_or_admit(&mut self, vcpu: Vcpu) -> Slot {
        if let Some(slot) = self.slots.get(&vcpu) {
            return *slot;
        }
        if self.values.len() == MAX_VCPUS {
            self.overflowed = true;
            return Slot(0);
        }
        let slot = Slot(self.values.len() as u32);
        self.values.push((vcpu, T::default()));
        self.slots.insert(vcpu, slot);
        slot
    }

    pub fn check(&self) -> Result<(), TraceError> {
        match self.overflowed {
            true => Err(TraceError::TooManyVcpus(MAX_VCPUS)),
            false => Ok(()),
        }
    }

    pub fn vcpu(&self, slot: Slot) -> Vcpu {
        self.values[slot.0 as usize].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Vcpu, T)> {
        self.values.iter()
    }

    pub fn into_values(self) -> impl Iterator<Item = (Vcpu, T)> {
        self.values.into_iter()
    }
}

impl<T> Index<Slot> for Roster<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        &self.values[slot.0 as usize].1
    }
}

impl<T> IndexMut<Slot> for Roster<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.values[slot.0 as usize].1
    }
}
