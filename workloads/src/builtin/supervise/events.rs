//! Sleeps until a child exits, a socket becomes readable, or a signal asks this process to stop.
//!
//! Polling would add wake-ups to those that the benchmark counts.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use signal_hook::SigId;
use signal_hook::low_level::{pipe, unregister};

const STOP_SIGNALS: [libc::c_int; 3] = [SIGINT, SIGTERM, SIGHUP];

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes the stop signals cause an error from [`check_stop`], instead of ending the process.
pub fn catch_stops() -> io::Result<()> {
    STOP_SIGNALS
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, Arc::clone(&STOP)).map(drop))
}

pub fn check_stop() -> io::Result<()> {
    match STOP.load(Relaxed) {
        true => Err(io::Error::other("stopped by a signal")),
        false => Ok(()),
    }
}

/// Create the waiter before checking the awaited condition, so that no event is lost between the
/// check and the sleep.
pub struct EventWaiter {
    signals: UnixStream,
    hooks: Vec<SigId>,
}

impl EventWaiter {
    pub fn new() -> io::Result<Self> {
        let (signals, writer) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        let hooks = STOP_SIGNALS
            .into_iter()
            .chain([SIGCHLD])
            .map(|signal| pipe::register(signal, writer.try_clone()?));
        Ok(Self {
            signals,
            hooks: hooks.collect::<io::Result<_>>()?,
        })
    }

    /// Sleeps until an event or until `limit`, and returns whether `socket` is readable. Wake-ups
    /// may be spurious, so call this in a loop.
    pub fn sleep(
        &self,
        socket: Option<BorrowedFd<'_>>,
        limit: Option<Duration>,
    ) -> io::Result<bool> {
        let descriptors = [self.signals.as_fd()].into_iter().chain(socket);
        let mut watched: Vec<_> = descriptors
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let limit = limit.map(|limit| limit.try_into().unwrap_or(PollTimeout::MAX));
        match poll(&mut watched, limit.unwrap_or(PollTimeout::NONE)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        while let Ok(1..) = (&self.signals).read(&mut [0; 64]) {}
        Ok(watched
            .get(1)
            .is_some_and(|socket| socket.any() != Some(false)))
    }
}

impl Drop for EventWaiter {
    fn drop(&mut self) {
        for &hook in &self.hooks {
            unregister(hook);
        }
    }
}
