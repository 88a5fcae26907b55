//! Turns SIGINT, SIGTERM and SIGHUP into an error, so that they get the same clean-up as any other
//! failure.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};

static RECEIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Installs the signal handlers. Afterwards, a signal only takes effect in [`check`] or
/// [`arrival`].
pub fn catch() -> io::Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    for number in handled_signals() {
        signal_hook::flag::register(number, Arc::clone(&RECEIVED))?;
    }
    Ok(())
}

/// Lists the signals to handle. SIGHUP is left out if it is ignored, as it is under nohup.
fn handled_signals() -> Vec<i32> {
    static HANG_UP_IGNORED: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: all zeroes is a valid sigaction, and with no new action this only reads.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(SIGHUP, std::ptr::null(), &raw mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    });
    let hang_up = (!*HANG_UP_IGNORED).then_some(SIGHUP);
    [SIGINT, SIGTERM].into_iter().chain(hang_up).collect()
}

/// Fails if a signal has been received.
pub fn check() -> Result<(), Interrupted> {
    if RECEIVED.load(Ordering::SeqCst) {
        return Err(Interrupted);
    }
    Ok(())
}

/// Waits until a signal is received.
pub async fn arrival() -> Interrupted {
    let listen = |number| signal(SignalKind::from_raw(number)).ok();
    let mut signals: Vec<_> = handled_signals().into_iter().filter_map(listen).collect();
    if check().is_ok() {
        let any = |context: &mut std::task::Context<'_>| {
            let mut polls = signals.iter_mut().map(|signal| signal.poll_recv(context));
            (polls.find(|poll| poll.is_ready())).unwrap_or(std::task::Poll::Pending)
        };
        std::future::poll_fn(any).await;
    }
    Interrupted
}
