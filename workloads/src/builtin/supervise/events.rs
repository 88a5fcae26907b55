//! Sleeps until a child ends, a socket has news or we are asked to stop.
//!
//! Polling instead would add wake-ups to those being counted.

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

const STOPS: [libc::c_int; 3] = [SIGINT, SIGTERM, SIGHUP];

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, a request to stop makes [`check_stop`] fail instead of ending the process.
pub(super) fn catch_stops() -> io::Result<()> {
    STOPS
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, Arc::clone(&STOP)).map(drop))
}

pub fn check_stop() -> io::Result<()> {
    match STOP.load(Relaxed) {
        true => Err(io::Error::other("stopped by a signal")),
        false => Ok(()),
    }
}

/// Make it before looking at what is awaited, so that no event falls between look and sleep.
pub struct EventWaiter {
    signals: UnixStream,
    hooks: Vec<SigId>,
}

impl EventWaiter {
    pub fn new() -> io::Result<Self> {
        let (signals, writer) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        let hooks = STOPS
            .into_iter()
            .chain([SIGCHLD])
            .map(|signal| pipe::register(signal, writer.try_clone()?));
        Ok(Self {
            signals,
            hooks: hooks.collect::<io::Result<_>>()?,
        })
    }

    /// Whether `socket` can be read. It may return early, so call it in a loop.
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
