//! Pins the calling thread to one CPU.

use std::io;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

pub fn pin(cpu: u16) -> io::Result<()> {
    let (cpu, this_thread, mut mask) = (usize::from(cpu), Pid::from_raw(0), CpuSet::new());
    let pinned = mask
        .set(cpu)
        .and_then(|()| sched_setaffinity(this_thread, &mask));
    pinned.map_err(|error| {
        io::Error::other(format!(
            "cannot run on CPU {cpu}: {error}; a guest needs at least {} vCPUs for this probe",
            cpu + 1
        ))
    })
}
