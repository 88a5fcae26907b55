//! Keeps the calling thread on one CPU.

use std::io;

pub fn pin(cpu: u16) -> io::Result<()> {
    let cpu = usize::from(cpu);
    let mut mask = vec![0_u64; cpu / 64 + 1];
    mask[cpu / 64] = 1 << (cpu % 64);
    // SAFETY: the kernel reads only the given number of bytes, which `mask` has.
    match unsafe {
        libc::syscall(
            libc::SYS_sched_setaffinity,
            0,
            size_of_val(&mask[..]),
            mask.as_ptr(),
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::other(format!(
            "cannot run on CPU {cpu}: {}; a guest needs at least {} vCPUs for this probe",
            io::Error::last_os_error(),
            cpu + 1
        ))),
    }
}
