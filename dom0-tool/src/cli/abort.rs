//! `xptibench abort`: stops a run, wherever it stands, and puts the host back as it was.

use std::path::PathBuf;

use super::{Exit, Failure};
use crate::experiment::{self, Aborted};
use crate::sys::say;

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
    experiment::abort(&args.folder, args.reboot, |aborted| match aborted {
        Aborted::HadFinished => say!("That run had already finished."),
        Aborted::Now => say!(
            "Aborted. What was measured is kept, for `xptibench report` or `xptibench resume`."
        ),
    })?;
    Ok(Exit::Done)
}
