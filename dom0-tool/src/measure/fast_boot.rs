//! Short time slices while the lab's guests boot.
//!
//! A booting Linux often has one CPU spin until all the others have answered. On a shared pCPU
//! each such wait lasts a time slice, and nothing is slower to emulate than `pause`: with 16 vCPUs
//! it was half of a boot's real time. The scheduler is put back before anything is measured.

use anyhow::Result;

use crate::xen::{Credit2, Tools};

/// Beside so heavy a dom0, a guest's credit lasts only for credit2's shortest slice. With no rate
/// limit at all, a woken vCPU would preempt its waker while that still holds a lock.
const BRISK: Credit2 = Credit2 {
    rate_limit_us: 100,
    dom0_weight: 65_535,
};

/// After a failure of `boot` the boot is given up, and the scheduler with it.
pub fn with_fast_boot<T>(tools: &Tools, boot: impl FnOnce() -> Result<T>) -> Result<T> {
    let usual = tools.credit2()?;
    tools.set_credit2(BRISK)?;
    let booted = boot()?;
    tools.set_credit2(usual)?;
    Ok(booted)
}
