//! How long a plan will take. Rough: it sets expectations, and never a deadline.

use std::time::Duration;

use super::{Plan, PlannedRun, Site};
use crate::dataset::Clock;

/// Real seconds that the emulator needs for one second of the instruction clock: for a workload that
/// keeps entering the kernel, which in a PV guest flushes the TLB, and for one that does not.
const EMULATION: u32 = 25;
const EMULATION_OF_USER_MODE: u32 = 4;

impl Plan {
    /// From power-on until the guests are ready.
    pub fn start_up_time(&self) -> Duration {
        Duration::from_secs(match self.site {
            // Xen waits, by spinning, for each pCPU that it starts.
            Site::Lab(lab) if self.profiled && !self.is_plain_linux() => {
                let guests = self.members(self.baseline_variant()).len() as u32;
                (14 + 3 * lab.pcpus + 16 * guests).into()
            }
            Site::Lab(_) if self.profiled => 10,
            Site::Lab(_) => 70,
            Site::Grub { .. } | Site::ByHand => 240,
        })
    }

    pub fn run_time(&self, slot: usize, run: PlannedRun) -> Duration {
        let (job, guests) = (self.job_of(run), self.variant_of(slot).guest.count);
        let guests = guests * self.crowding();
        match self.clock() {
            // All pCPUs add to that one clock.
            Clock::Instructions => {
                let slowness = match job.stays_in_user_mode() {
                    true => EMULATION_OF_USER_MODE,
                    false => EMULATION,
                };
                job.expected(1) * slowness * guests + Duration::from_secs(1)
            }
            Clock::Wall => job.expected(self.pcpus) + Duration::from_secs(2),
        }
    }

    pub fn boot_time(&self, slot: usize) -> Duration {
        let runs = self.slots[slot].runs.iter();
        self.start_up_time() + runs.map(|&run| self.run_time(slot, run)).sum::<Duration>()
    }

    /// With `lanes` boots under way at once.
    pub fn time_for(&self, slots: &[usize], parallel_jobs: usize) -> Duration {
        let total: Duration = slots.iter().map(|&slot| self.boot_time(slot)).sum();
        let waves = slots.len().div_ceil(parallel_jobs);
        total.mul_f64(waves as f64 / slots.len().max(1) as f64)
    }
}
