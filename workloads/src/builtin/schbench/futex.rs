//! The futex with which one schbench thread wakes another. Each thread has one.
//!
//! A condition variable or a channel would make a different number of system calls, and system
//! calls are what schbench measures.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const EMPTY: u32 = 0;
const SIGNALLED: u32 = 1;

#[derive(Default)]
pub struct Futex(AtomicU32);

impl Futex {
    pub fn clear(&self) {
        self.0.store(EMPTY, SeqCst);
    }

    pub fn signal(&self) {
        if self
            .0
            .compare_exchange(EMPTY, SIGNALLED, SeqCst, SeqCst)
            .is_ok()
        {
            self.futex(libc::FUTEX_WAKE, 1);
        }
    }

    pub fn wait(&self) {
        while self
            .0
            .compare_exchange(SIGNALLED, EMPTY, SeqCst, SeqCst)
            .is_err()
        {
            self.futex(libc::FUTEX_WAIT, EMPTY);
        }
    }

    /// On a valid word the only errors are "try again" and "interrupted", and `wait` loops.
    fn futex(&self, operation: libc::c_int, value: u32) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        let no_timeout = ptr::null::<libc::timespec>();
        // SAFETY: the word is a live, aligned u32, and both operations accept a null timeout.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.0.as_ptr(),
                operation,
                value,
                no_timeout,
            )
        };
    }
}
