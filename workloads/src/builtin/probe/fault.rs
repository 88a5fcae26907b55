//! Page faults: the first write to each page of an anonymous mapping.

use std::io;
use std::ptr;
use std::time::Duration;

use super::timing::{self, Timing};

/// Xen's PV guests are x86, whose pages are always this size.
const PAGE_BYTES: usize = 4096;
/// Pages are given back together, so that their one system call weighs little. Under 2 MiB, so
/// that no huge page can serve them all with one fault.
const PAGES: usize = 256;
const BYTES: usize = PAGES * PAGE_BYTES;

struct Mapping(*mut libc::c_void);

impl Mapping {
    fn new() -> io::Result<Self> {
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: a fresh anonymous mapping, at an address that the kernel picks, aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), BYTES, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self(start);
        // Newer kernels have smaller huge pages too. One that has none refuses the advice.
        let _ = mapping.advise(libc::MADV_NOHUGEPAGE);
        Ok(mapping)
    }

    fn touch(&self, page: usize) {
        // SAFETY: the remainder keeps the write inside the mapping.
        unsafe {
            self.0
                .cast::<u8>()
                .add(page % PAGES * PAGE_BYTES)
                .write_volatile(1)
        };
    }

    fn advise(&self, advice: libc::c_int) -> io::Result<()> {
        // SAFETY: the range is this mapping, and nothing refers to its contents.
        match unsafe { libc::madvise(self.0, BYTES, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, which is not used again.
        unsafe { libc::munmap(self.0, BYTES) };
    }
}

fn faults_so_far() -> u64 {
    // SAFETY: rusage is plain integers, and getrusage only fills it in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_minflt as u64
}

pub fn measure(length: Duration) -> io::Result<Timing> {
    let mapping = Mapping::new()?;
    let before = faults_so_far();
    let mut page = 0;
    let timing = timing::measure(length, || {
        mapping.touch(page);
        page = (page + 1) % PAGES;
        match page {
            0 => mapping.advise(libc::MADV_DONTNEED),
            _ => Ok(()),
        }
    })?;
    let (faults, writes) = (faults_so_far() - before, timing.operations);
    if faults < writes {
        return Err(io::Error::other(format!(
            "the kernel counted {faults} page faults for {writes} fresh pages"
        )));
    }
    Ok(timing)
}
