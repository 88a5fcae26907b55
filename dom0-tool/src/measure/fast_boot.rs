//! Shortens credit2's time slices while the lab's guests boot.
//!
//! A booting Linux often has one CPU spin until all the others have answered. On a shared pCPU
//! each such wait lasts a time slice, and nothing is slower to emulate than `pause`: with 16 vCPUs
//! it was half of a boot's real time. The scheduler is put back before anything is measured.

use anyhow::Result;

use crate::xen::{Credit2, Tools};

/// With dom0's weight at 65535, credit2 gives guests its minimum time slice. The rate limit stays
/// above zero, because a woken vCPU would otherwise preempt its waker while that still holds a
/// lock.
const SHORT_SLICES: Credit2 = Credit2 {
    rate_limit_us: 100,
    dom0_weight: 65_535,
};

/// Calls `boot` with short time slices. If it fails, the whole lab boot is abandoned, so the
/// scheduler is not restored.
pub fn with_fast_boot<T>(tools: &Tools, boot: impl FnOnce() -> Result<T>) -> Result<T> {
    let usual = tools.credit2()?;
    tools.set_credit2(SHORT_SLICES)?;
    let booted = boot()?;
    tools.set_credit2(usual)?;
    Ok(booted)
}
