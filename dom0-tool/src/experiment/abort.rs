//! Stops a run, series or bisection at any point, and restores the host.

use std::path::Path;

use super::backend::Backend;
use super::commit_range::{RangeFolder, RangeRunner};
use super::outcome::{Aborted, Error};
use super::plan_runner::record_abort;
use super::takeover::{stop_lock_holder, take_over};
use crate::host::Departure;
use crate::store::Folder;
use crate::sys::{interrupt, say};

/// Aborts the experiment at `path`. `report` is called before any reboot.
pub fn abort(
    backend: &dyn Backend,
    path: &Path,
    departure: Departure,
    report: impl FnOnce(Aborted),
) -> Result<(), Error> {
    // After the takeover, only this process can get the host out of a variant's boot, so Ctrl-C
    // must not kill it.
    interrupt::catch().map_err(|error| Error::Host(error.into()))?;
    let Some(root) = RangeFolder::find_root(path) else {
        return abort_plan(backend, path, departure, report);
    };
    let folder = RangeFolder::open(&root).map_err(Error::Input)?;
    let stop_process = || {
        if let Some(step) = folder.steps().last() {
            take_over(&Folder::open(&step)?)?;
        }
        stop_lock_holder(&root)?;
        folder.remove_unit(backend)
    };
    stop_process().map_err(Error::Host)?;
    let record = || {
        let mut runner = RangeRunner::open(backend, &root, None).map_err(Error::Input)?;
        runner.record_abort().map(report).map_err(Error::Host)
    };
    // The process may have begun another step before it stopped, so the steps are listed again.
    let Some(step) = folder.steps().last() else {
        return record();
    };
    // The host is restored even if the journal of the range is damaged.
    let mut recorded = Ok(());
    abort_plan(backend, &step, departure, |_| recorded = record())?;
    recorded
}

/// Runs as the systemd unit's stop action. It does nothing if the process that exited had already
/// restored the host.
pub fn abort_after_exit(
    backend: &dyn Backend,
    path: &Path,
    departure: Departure,
) -> Result<(), Error> {
    let root = fs_err::canonicalize(path).map_err(|error| Error::Input(error.into()))?;
    let owns_unit = (backend.unit_owner()).is_some_and(|owner| owner.starts_with(&root));
    let is_in_variant = Folder::open(path).is_ok_and(|folder| backend.is_in_variant(&folder.plan));
    if !owns_unit && !is_in_variant {
        return Ok(());
    }
    abort(backend, path, departure, |_| {
        say!("The run's process died, so the run is aborted. What was measured is kept.");
    })
}

fn abort_plan(
    backend: &dyn Backend,
    root: &Path,
    departure: Departure,
    report: impl FnOnce(Aborted),
) -> Result<(), Error> {
    let folder = Folder::open(root).map_err(Error::Input)?;
    let mut host = backend.host(&folder.plan, departure);
    let stop = || {
        take_over(&folder)?;
        stop_lock_holder(&folder.root)?;
        // The host is cleaned up first, so that a damaged or unwritable journal cannot prevent it.
        host.clean_up(&folder)?;
        let mut locked = Folder::open(root)?.lock()?;
        record_abort(&mut locked).map(report)
    };
    stop().and(host.leave(&folder)).map_err(Error::Host)
}
