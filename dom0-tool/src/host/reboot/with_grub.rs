//! The real [`Mechanism`]: GRUB's `next_entry` selects the boot, and systemd resumes the run.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::{Mechanism, grub, unit};
use crate::host::{Departure, Watcher, here};
use crate::measure;
use crate::store::{AttemptId, BootEnding, BootNumber, Folder};

/// The wait before measuring, during which the host finishes its start-up.
const SETTLE: Duration = Duration::from_secs(10);

pub struct WithGrub {
    /// The host's usual menu entry, which ours are made from.
    usual: grub::MenuEntry,
    departure: Departure,
}

impl WithGrub {
    pub fn new(usual: &str, departure: Departure) -> Self {
        Self {
            usual: grub::MenuEntry(usual.to_owned()),
            departure,
        }
    }
}

impl Mechanism for WithGrub {
    fn boot_id(&self) -> Result<String> {
        measure::boot_id()
    }

    fn marked_boot(&self, folder: &Folder) -> Option<BootNumber> {
        here::marked_boot(&folder.plan)
    }

    fn is_armed(&self, folder: &Folder) -> Result<bool> {
        grub::is_armed(&folder.plan)
    }

    fn arm(&mut self, folder: &Folder, attempt: AttemptId) -> Result<()> {
        unit::install(&folder.root, self.departure)?;
        grub::arm(folder, &self.usual, attempt)
    }

    fn disarm(&mut self, folder: &Folder) -> Result<()> {
        // A copy of the folder has the same id, and must not disarm the original.
        let entry = if unit::resumes_another(folder) {
            Ok(())
        } else {
            let deadline = self
                .marked_boot(folder)
                .map_or(Ok(()), |_| unit::lift_deadline());
            // The GRUB entry is removed first. Booted without the unit, it would stay up with a
            // mitigation off.
            grub::disarm(&folder.plan, &self.usual)
                .and_then(|()| unit::remove())
                .and(deadline)
        };
        entry.and(here::clean_up(folder))
    }

    fn check_may_reboot(&self, folder: &Folder) -> Result<()> {
        here::check_no_guests(folder)
    }

    fn decide_departure(&mut self) -> Result<Departure> {
        unit::set_decided(true).map(|()| self.departure)
    }

    fn reboot(&mut self) -> Result<()> {
        unit::reboot()
    }

    fn measure(
        &mut self,
        folder: &Folder,
        attempt: AttemptId,
        watcher: &mut dyn Watcher,
    ) -> Result<BootEnding> {
        unit::lift_deadline()?;
        thread::sleep(SETTLE);
        here::measure(folder, attempt, watcher)
    }

    fn prepare(&self, folder: &Folder) -> Result<()> {
        // An earlier process may have decided to stay in this boot.
        if self.marked_boot(folder).is_some() {
            unit::set_decided(false)?;
        }
        unit::provide_program(&folder.root, &folder.work())
    }
}
