//! Stops a plan, wherever it stands, and puts the host back as it was.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::commit_range::{self, RangeRun};
use super::{Error, close_open_attempts};
use crate::host::reboot::unit;
use crate::host::{self, Departure, marked_boot};
use crate::store::{self, Folder, PlanEvent};
use crate::sys::{interrupt, say};

/// The process may be in the middle of making a large guest.
const PATIENCE: Duration = Duration::from_secs(900);
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Aborted {
    Now,
    HadFinished,
}

/// `tell` is called before any reboot.
pub fn abort(root: &Path, departure: Departure, tell: impl FnOnce(Aborted)) -> Result<(), Error> {
    // Once this has taken over from the run's process, only it can get the host out of a variant's boot.
    interrupt::catch().map_err(|error| Error::Host(error.into()))?;
    match RangeRun::around(root) {
        Some(root) => commit_range::abort(&root, departure, tell),
        None => abort_plan(root, departure, tell),
    }
}

/// The stop action of the systemd unit. It does nothing if the process had put the host back itself.
pub fn abort_after_exit(root: &Path, departure: Departure) -> Result<(), Error> {
    let real = fs_err::canonicalize(root).map_err(|error| Error::Input(error.into()))?;
    let is_installed = unit::owner().is_some_and(|owner| Path::new(&owner).starts_with(&real));
    let is_in_variant = Folder::open(root).is_ok_and(|it| marked_boot(&it.plan).is_some());
    if !is_installed && !is_in_variant {
        return Ok(());
    }
    abort(root, departure, |_| {
        say!("The run's process died, so the run is aborted. What was measured is kept.");
    })
}

/// Tells the run's process, which is about to be stopped, not to reboot the host itself.
pub(super) fn take_over(folder: &Folder) -> Result<()> {
    marked_boot(&folder.plan).map_or(Ok(()), |_| unit::set_decided(true))
}

pub(super) fn has_taken_over(folder: &Folder) -> bool {
    marked_boot(&folder.plan).is_some() && unit::is_decided()
}

pub(super) fn abort_plan(
    root: &Path,
    departure: Departure,
    tell: impl FnOnce(Aborted),
) -> Result<(), Error> {
    let folder = Folder::open(root).map_err(Error::Input)?;
    let mut host = host::of(&folder.plan, departure);
    let end = || {
        take_over(&folder)?;
        stop_holder(&folder.root)?;
        // The host comes first: a journal that is damaged or cannot be written must not keep it waiting.
        host.clean_up(&folder)?;
        let mut locked = Folder::open(root)?.lock()?;
        if locked.state()?.is_finished() {
            tell(Aborted::HadFinished);
        } else {
            close_open_attempts(&mut locked)?;
            locked.record(&PlanEvent::Aborted)?;
            tell(Aborted::Now);
        }
        Ok(())
    };
    end().and(host.leave(&folder)).map_err(Error::Host)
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
