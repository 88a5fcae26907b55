//! Latency tests for simple system calls and for process creation.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;

use super::TestInput;
use super::messages::tcp_pair;
use crate::builtin::checked;
use crate::builtin::partner::{Exec, fork_and_wait};
use crate::builtin::supervise::locate;

const SELECTED: usize = 100;

pub fn null_call(input: &TestInput) -> io::Result<f64> {
    input.time(crate::builtin::probe::null_call)
}

/// The mean of reading one byte from `/dev/zero` and writing one to `/dev/null`.
pub fn null_io(input: &TestInput) -> io::Result<f64> {
    let (mut zero, mut null) = (
        File::open("/dev/zero")?,
        File::options().write(true).open("/dev/null")?,
    );
    Ok(input.time(|| {
        zero.read_exact(&mut [0])
            .and_then(|()| null.write_all(&[0]))
    })? / 2.0)
}

pub fn select_file(input: &TestInput) -> io::Result<f64> {
    select(input, &tempfile::tempfile_in(input.folder)?.into())
}

pub fn select_tcp(input: &TestInput) -> io::Result<f64> {
    let (ours, _theirs) = tcp_pair()?;
    select(input, &ours.into())
}

/// Times a `select` for writing on a hundred copies of a descriptor.
fn select(input: &TestInput, descriptor: &OwnedFd) -> io::Result<f64> {
    let copies: Vec<_> = (0..SELECTED)
        .map(|_| descriptor.try_clone())
        .collect::<Result<_, _>>()?;
    let beyond = copies.iter().map(AsRawFd::as_raw_fd).max().unwrap_or(0) + 1;
    if beyond as usize > libc::FD_SETSIZE {
        return Err(io::Error::other("too many files are open for select"));
    }
    // SAFETY: fd_set is plain bits, and every descriptor is within it.
    let all = unsafe {
        let mut all = std::mem::zeroed();
        copies
            .iter()
            .for_each(|copy| libc::FD_SET(copy.as_raw_fd(), &raw mut all));
        all
    };
    input.time(|| {
        let (mut set, mut no_wait): (libc::fd_set, _) = (
            all,
            libc::timeval {
                tv_sec: 0,
                tv_usec: 0,
            },
        );
        // SAFETY: the set and the time are valid, and the other sets may be null.
        checked(unsafe {
            libc::select(
                beyond,
                null_mut(),
                &raw mut set,
                null_mut(),
                &raw mut no_wait,
            )
        })
        .map(drop)
    })
}

pub fn fork(input: &TestInput) -> io::Result<f64> {
    input.time(|| fork_and_wait(|| Ok(())))
}

pub fn exec(input: &TestInput) -> io::Result<f64> {
    let program = Exec::new(&locate("true")?, &[])?;
    input.time(|| program.run())
}

/// The shell runs `true` by its path, because the bare name would run the shell's built-in.
pub fn shell(input: &TestInput) -> io::Result<f64> {
    let program = Exec::new(
        &locate("sh")?,
        &["-c", "\"$0\"", &locate("true")?.to_string_lossy()],
    )?;
    input.time(|| program.run())
}
