//! `xptibench abort`: stops a run, wherever it stands, and puts the host back as it was.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};

use super::{Exit, Failure, OrExit, resume};
use crate::host;
use crate::store::{Event, Folder};
use crate::sys::say;

/// The process may be in the middle of making a large guest.
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(clap::Args)]
pub struct Args {
    /// The results folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Reboot into the host's usual entry, if it is in a variant's boot
    #[arg(long)]
    reboot: bool,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let folder = Folder::open(&args.folder).or_exit(Exit::BadInput)?;
    stop_holder(&folder).or_exit(Exit::Failed)?;
    // The host comes first: a journal that is damaged or cannot be written must not keep it waiting.
    host::clean_up(&folder).or_exit(Exit::Failed)?;
    let mut held = folder.hold().or_exit(Exit::Failed)?;
    if held.folder.state().or_exit(Exit::Failed)?.last == Some(Event::Finished) {
        say!("That run had already finished.");
    } else {
        held.record(&Event::Aborted).or_exit(Exit::Failed)?;
        say!("Aborted. What was measured is kept, for `xptibench report` or `xptibench resume`.");
    }
    resume::return_to_usual_entry(&held.folder, args.reboot).or_exit(Exit::Failed)?;
    Ok(Exit::Done)
}

fn stop_holder(folder: &Folder) -> Result<()> {
    let Some(pid) = folder.holder() else {
        return Ok(());
    };
    // The kernel gives 0 for a process that we cannot see, and to `kill` that means our own group.
    ensure!(
        pid.as_raw() > 0,
        "the run is in another container or on another machine; abort it there"
    );
    match kill(pid, Signal::SIGTERM) {
        Ok(()) | Err(Errno::ESRCH) => {}
        Err(error) => bail!("cannot stop process {pid}: {error}; run this as root"),
    }
    let began = Instant::now();
    while folder.holder().is_some() {
        ensure!(
            began.elapsed() < PATIENCE,
            "process {pid} will not stop; kill it, and run this again"
        );
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
