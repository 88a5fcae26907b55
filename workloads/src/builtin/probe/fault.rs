//! The page-fault probe, which times the first write to each page of an anonymous mapping.

use std::io;
use std::time::Duration;

use crate::builtin::mapping::{Mapping, PAGE_BYTES};
use crate::builtin::timing::{self, Timing};

/// This many pages are released by one system call, so that the call's cost is small. The total is
/// under 2 MiB, so that one huge page cannot satisfy all of the faults.
const PAGES: usize = 256;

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
    let mut mapping = Mapping::anonymous(PAGES * PAGE_BYTES)?;
    let before = faults_so_far();
    let mut page = 0;
    let timing = timing::measure(length, || {
        mapping.write(page);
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
