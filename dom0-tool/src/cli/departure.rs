//! `--stay`, for the commands that can end in a variant's boot.

use crate::host::Departure;

#[derive(clap::Args)]
pub struct Stay {
    /// Do not reboot out of a variant's boot when the run ends, although a mitigation may be off
    #[arg(long)]
    stay: bool,
}

impl Stay {
    pub fn departure(&self) -> Departure {
        match self.stay {
            true => Departure::Stay,
            false => Departure::Reboot,
        }
    }
}
