//! Tells full vCPU switches from lazy ones, as `context_switch()` in `xen/arch/x86/domain.c` does.
//!
//! A switch to the idle vCPU leaves the last guest's state loaded, and a switch back to that same
//! vCPU finds it there. Both are *lazy*: they skip `__context_switch()`, and with it the CR3 write,
//! the FPU, the segments and the IBPB. Every other switch is *full*.

use std::ops::Range;

use crate::trace::window::MAX_PCPUS;
use crate::trace::{Cycles, Pcpu, Vcpu};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loads {
    pub full: u64,
    pub lazy: u64,
}

/// Whose state each pCPU holds.
pub(super) struct Holders {
    by_pcpu: Vec<Option<Vcpu>>,
    /// Switches at other times only move state about.
    pub counted: Range<Cycles>,
}

impl Holders {
    pub fn new(counted: Range<Cycles>) -> Self {
        Self {
            by_pcpu: vec![None; MAX_PCPUS as usize],
            counted,
        }
    }

    /// `vcpu` is found running on `pcpu`, where it also ran last if `ran_here_last`. Tells whether
    /// its state had to be loaded. Where the trace has not shown what the pCPU held, it had.
    #[inline(always)]
    pub fn load(&mut self, pcpu: Pcpu, vcpu: Vcpu, ran_here_last: bool) -> bool {
        !vcpu.is_idle()
            && (self.by_pcpu[usize::from(pcpu.0)].replace(vcpu) != Some(vcpu) || !ran_here_last)
    }
}
