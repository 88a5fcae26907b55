//! Stops a plan, wherever it stands, and puts the host back as it was.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::inquiry::{self, Inquiry};
use super::{Error, close_open_attempts};
use crate::host;
use crate::store::{self, Event, Folder};
use crate::sys::say;

/// The process may be in the middle of making a large guest.
const PATIENCE: Duration = Duration::from_secs(900);
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Aborted {
    Now,
    HadFinished,
}

/// `tell` is called before any reboot, which needs `may_reboot`.
pub fn abort(root: &Path, may_reboot: bool, tell: impl FnOnce(Aborted)) -> Result<(), Error> {
    match Inquiry::around(root) {
        Some(root) => inquiry::abort(&root, may_reboot, tell),
        None => abort_plan(root, may_reboot, tell),
    }
}

pub(super) fn abort_plan(
    root: &Path,
    may_reboot: bool,
    tell: impl FnOnce(Aborted),
) -> Result<(), Error> {
    let folder = Folder::open(root).map_err(Error::Input)?;
    let end = || {
        let mut host = host::of(&folder.plan);
        stop_holder(&folder.root)?;
        // The host comes first: a journal that is damaged or cannot be written must not keep it waiting.
        host.clean_up(&folder)?;
        let mut held = folder.hold()?;
        if held.state()?.is_finished() {
            tell(Aborted::HadFinished);
        } else {
            close_open_attempts(&mut held)?;
            held.record(&Event::Aborted)?;
            tell(Aborted::Now);
        }
        host.leave(&held, may_reboot)
    };
    end().map_err(Error::Host)
}

pub(super) fn stop_holder(root: &Path) -> Result<()> {
    let Some(pid) = store::holder(root) else {
        return Ok(());
    };
    // The kernel gives 0 for a process that we cannot see, and to `kill` that means our own group.
    ensure!(
        pid.as_raw() > 0,
        "the run is in another container or on another machine; abort it there"
    );
    match kill(pid, Signal::SIGTERM) {
        Ok(()) | Err(Errno::ESRCH) => wake(pid),
        Err(error) => bail!("cannot stop process {pid}: {error}; run this as root"),
    }
    let (began, mut said) = (Instant::now(), false);
    while store::holder(root).is_some() {
        ensure!(
            began.elapsed() < PATIENCE,
            "process {pid} will not stop; kill it, and run this again"
        );
        if began.elapsed() > SILENCE && !std::mem::replace(&mut said, true) {
            say!("Waiting for process {pid} to finish its step and clear up");
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// After Ctrl-Z, SIGTERM stays pending until the process and the child that it waits for get SIGCONT.
fn wake(pid: Pid) {
    let children =
        fs_err::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let children = children
        .split_whitespace()
        .filter_map(|child| child.parse().ok());
    for process in children.map(Pid::from_raw).chain([pid]) {
        // An error means that it has just ended.
        let _ = kill(process, Signal::SIGCONT);
    }
}
