//! Ctrl-C and its kin, turned into an error, so that they take the same way out as any other.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};

static ASKED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// From here on a signal only takes effect at `check` or `arrival`.
pub fn catch() -> io::Result<()> {
    static CAUGHT: AtomicBool = AtomicBool::new(false);
    if CAUGHT.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    for number in caught() {
        signal_hook::flag::register(number, Arc::clone(&ASKED))?;
    }
    Ok(())
}

/// A hang-up stays ignored under nohup.
fn caught() -> Vec<i32> {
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

pub fn check() -> Result<(), Interrupted> {
    if ASKED.load(Ordering::SeqCst) {
        return Err(Interrupted);
    }
    Ok(())
}

pub async fn arrival() -> Interrupted {
    let listen = |number| signal(SignalKind::from_raw(number)).ok();
    let mut signals: Vec<_> = caught().into_iter().filter_map(listen).collect();
    if check().is_ok() {
        let any = |context: &mut std::task::Context<'_>| {
            let mut polls = signals.iter_mut().map(|signal| signal.poll_recv(context));
            (polls.find(|poll| poll.is_ready())).unwrap_or(std::task::Poll::Pending)
        };
        std::future::poll_fn(any).await;
    }
    Interrupted
}
