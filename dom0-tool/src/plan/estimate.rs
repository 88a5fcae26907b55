//! How long a plan will take. Rough: it sets expectations, and never a deadline.

use std::time::Duration;

use super::{Plan, Run, Site};
use crate::dataset::Clock;

/// Real seconds that the emulator needs for one second of the instruction clock.
const EMULATION: u32 = 20;

impl Plan {
    /// From power-on until the guests are ready.
    pub fn start_up_time(&self) -> Duration {
        Duration::from_secs(match self.site {
            Site::Lab(_) => 70,
            Site::Grub { .. } | Site::ByHand => 240,
        })
    }

    pub fn run_time(&self, slot: usize, run: Run) -> Duration {
        let guest = &self.variant_of(slot).guest;
        let time = self.job_of(run).expected(self.pcpus);
        let around = Duration::from_secs(2);
        match self.clock() {
            Clock::Instructions => time * EMULATION * guest.count + around,
            Clock::Wall => time + around,
        }
    }

    pub fn boot_time(&self, slot: usize) -> Duration {
        let runs = self.slots[slot].runs.iter();
        self.start_up_time() + runs.map(|&run| self.run_time(slot, run)).sum::<Duration>()
    }

    /// With `lanes` boots under way at once.
    pub fn time_for(&self, slots: &[usize], lanes: usize) -> Duration {
        let total: Duration = slots.iter().map(|&slot| self.boot_time(slot)).sum();
        let waves = slots.len().div_ceil(lanes);
        total.mul_f64(waves as f64 / slots.len().max(1) as f64)
    }
}
