//! Child processes created with a plain `fork`, for benchmarks that time the fork or need a second
//! process.
//!
//! These benchmarks are single-threaded, so a child is not limited to async-signal-safe calls.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use super::checked;

/// Runs `body` in a child, which then exits with 0, or with 1 after an error.
fn fork(body: impl FnOnce() -> io::Result<()>) -> io::Result<libc::pid_t> {
    // SAFETY: no other thread can hold a lock, and `_exit` runs none of the parent's destructors.
    unsafe {
        match checked(libc::fork())? {
            0 => libc::_exit(body().is_err().into()),
            child => Ok(child),
        }
    }
}

/// Runs `body` in a child and waits for it to succeed.
pub fn fork_and_wait(body: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let (child, mut status) = (fork(body)?, 0);
    // SAFETY: `status` is a valid place to write to.
    checked(unsafe { libc::waitpid(child, &raw mut status, 0) })?;
    match status {
        0 => Ok(()),
        _ => Err(io::Error::other(format!(
            "a child process failed (wait status {status})"
        ))),
    }
}

/// A child process that runs until this value is dropped.
pub struct Partner(libc::pid_t);

impl Partner {
    /// Forks a child that repeats `step` until it fails. The parent closes any descriptors that
    /// `step` owns.
    pub fn repeating(mut step: impl FnMut() -> io::Result<()>) -> io::Result<Self> {
        let child = fork(move || {
            // SAFETY: this option takes one integer, the signal to get if the parent is killed.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
            loop {
                step()?;
            }
        });
        child.map(Self)
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        // SAFETY: the child is ours and not yet reaped, and waitpid accepts a null status.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            libc::waitpid(self.0, ptr::null_mut(), 0);
        }
    }
}

/// A command whose arguments are prepared in advance, so that running it costs only a fork and an
/// exec.
///
/// The command gets the same small environment on every machine, because the cost of exec grows
/// with the environment.
pub struct Exec {
    /// Owns what `pointers` points to.
    _strings: Vec<CString>,
    /// The arguments and then the environment, each ending in a null.
    pointers: [Vec<*const libc::c_char>; 2],
}

impl Exec {
    pub fn new(program: &Path, arguments: &[&str]) -> io::Result<Self> {
        let path = [
            b"PATH=",
            std::env::var_os("PATH").unwrap_or_default().as_bytes(),
        ]
        .concat();
        let words = [program.as_os_str().as_bytes()]
            .into_iter()
            .chain(arguments.iter().map(|word| word.as_bytes()));
        let strings = words.chain([&b"LC_ALL=C"[..], &path]).map(CString::new);
        let strings = strings.collect::<Result<Vec<_>, _>>()?;
        let (words, environment) = strings.split_at(1 + arguments.len());
        let pointers = [words, environment].map(|list| {
            list.iter()
                .map(|string| string.as_ptr())
                .chain([ptr::null()])
                .collect()
        });
        Ok(Self {
            _strings: strings,
            pointers,
        })
    }

    pub fn run(&self) -> io::Result<()> {
        let [words, environment] = &self.pointers;
        fork_and_wait(|| {
            // SAFETY: both lists end in a null, and their strings live as long as `self`.
            checked(unsafe { libc::execve(words[0], words.as_ptr(), environment.as_ptr()) })
                .map(drop)
        })
    }
}
