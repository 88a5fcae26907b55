//! Latency tests that install a signal handler, catch a signal, and fault on a protected page.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use super::TestInput;
use crate::builtin::checked;
use crate::builtin::mapping::{Mapping, PAGE_BYTES};

/// The handler unprotects the page only after this many faults, so that the cost of `mprotect` is
/// small.
const FAULTS: u64 = 128;

static CAUGHT: AtomicU64 = AtomicU64::new(0);
static PAGE: AtomicPtr<u8> = AtomicPtr::new(null_mut());

extern "C" fn count(_: libc::c_int) {
    CAUGHT.fetch_add(1, Relaxed);
}

/// Returning from the handler repeats the write, which faults again until the page is unprotected.
extern "C" fn count_and_unprotect(_: libc::c_int) {
    if (CAUGHT.fetch_add(1, Relaxed) + 1).is_multiple_of(FAULTS) {
        // If this fails the faults go on until the run's deadline.
        let _ = protect(libc::PROT_READ | libc::PROT_WRITE);
    }
}

fn protect(access: libc::c_int) -> io::Result<()> {
    // SAFETY: the page is `protection_fault`'s mapping, to which no reference exists.
    checked(unsafe { libc::mprotect(PAGE.load(Relaxed).cast(), PAGE_BYTES, access) }).map(drop)
}

/// Installs a handler, or restores the default action if `handler` is `None`.
fn handle(signal: libc::c_int, handler: Option<extern "C" fn(libc::c_int)>) -> io::Result<()> {
    // SAFETY: sigaction is plain data, and both handlers use only atomics and a system call.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler.map_or(libc::SIG_DFL, |handler| handler as usize);
        checked(libc::sigaction(signal, &raw const action, null_mut())).map(drop)
    }
}

pub fn install(input: &TestInput) -> io::Result<f64> {
    input.time(|| handle(libc::SIGUSR1, Some(count)))
}

pub fn catch(input: &TestInput) -> io::Result<f64> {
    handle(libc::SIGUSR1, Some(count))?;
    let pid = std::process::id() as libc::pid_t;
    // SAFETY: kill touches no memory, and the signal has a handler.
    let time = input.time(|| checked(unsafe { libc::kill(pid, libc::SIGUSR1) }).map(drop))?;
    match CAUGHT.load(Relaxed) {
        0 => Err(io::Error::other("no signal arrived; SIGUSR1 is blocked")),
        _ => Ok(time),
    }
}

pub fn protection_fault(input: &TestInput) -> io::Result<f64> {
    let mut mapping = Mapping::anonymous(PAGE_BYTES)?;
    PAGE.store(mapping.page(0), Relaxed);
    handle(libc::SIGSEGV, Some(count_and_unprotect))?;
    let time = input.time(|| protect(libc::PROT_READ).map(|()| mapping.write(0)));
    handle(libc::SIGSEGV, None)?;
    Ok(time? / FAULTS as f64)
}
