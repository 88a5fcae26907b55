//! `xptibench abort`: stops a run, wherever it stands, and puts the host back as it was.

use std::path::PathBuf;

use super::departure::Stay;
use super::{Exit, Failure};
use crate::experiment::{self, Aborted};
use crate::sys::say;

#[derive(clap::Args)]
pub struct Args {
    /// The results folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    stay: Stay,
    /// Reboot into the host's usual entry, if it is in a variant's boot [default]
    #[arg(long, conflicts_with = "stay")]
    reboot: bool,
    /// Given by the systemd unit
    #[arg(long, hide = true)]
    after_exit: bool,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    if args.after_exit {
        experiment::abort_after_exit(&args.folder, args.stay.departure())?;
        return Ok(Exit::Done);
    }
    experiment::abort(
        &args.folder,
        args.stay.departure(),
        |aborted| match aborted {
            Aborted::HadFinished => say!("That run had already finished."),
            Aborted::Now => say!(
                "Aborted. What was measured is kept, for `xptibench report` or `xptibench resume`."
            ),
        },
    )?;
    Ok(Exit::Done)
}
