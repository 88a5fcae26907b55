//! A value for each vCPU that a trace names.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::{TraceError, Vcpu};

/// Far more than a host runs. Bounds the memory that a damaged file can take.
pub(super) const MAX_VCPUS: usize = 32_768;

/// A vCPU's place in a `Roster`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(u32);

#[derive(Default)]
pub(super) struct Roster<T> {
    slots: HashMap<Vcpu, Slot>,
    values: Vec<(Vcpu, T)>,
    overflowed: bool,
}

impl<T: Default> Roster<T> {
    /// Past the limit this gives a wrong slot and makes `check` fail, which keeps an error path
    /// out of the decoding loop.
    #[inline(always)]
    pub fn slot(&mut self, vcpu: Vcpu) -> Slot {
        match self.slots.get(&vcpu) {
            Some(slot) => *slot,
            None => self.admit(vcpu),
        }
    }

    #[inline(always)]
    pub fn of(&mut self, vcpu: Vcpu) -> &mut T {
        let slot = self.slot(vcpu);
        &mut self[slot]
    }

    #[cold]
    fn admit(&mut self, vcpu: Vcpu) -> Slot {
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
