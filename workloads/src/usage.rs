//! The CPU time and context switches that Linux counts in `/proc/stat`, summed over all CPUs.

use procfs::{CurrentSI, KernelStats};
use serde::{Deserialize, Serialize};

/// The kernel's `USER_HZ`.
const TICKS_A_SECOND: f64 = 100.0;

/// Totals since boot, or the difference between two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Context switches between Linux tasks.
    pub task_switches: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CpuTime>,
}

/// CPU time in hundredths of a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    pub user: u64,
    /// System time includes interrupts and softirqs.
    pub system: u64,
    /// Time in which a vCPU was runnable but Xen ran something else.
    pub steal: u64,
}

impl CpuTime {
    /// Returns the user, system and steal time in seconds.
    pub fn seconds(self) -> [f64; 3] {
        [self.user, self.system, self.steal].map(|ticks| ticks as f64 / TICKS_A_SECOND)
    }
}

impl From<KernelStats> for Usage {
    fn from(KernelStats { total, ctxt, .. }: KernelStats) -> Self {
        let cpu = CpuTime {
            user: total.user + total.nice,
            system: total.system + total.irq.unwrap_or(0) + total.softirq.unwrap_or(0),
            steal: total.steal.unwrap_or(0),
        };
        Self {
            task_switches: Some(ctxt),
            cpu: Some(cpu),
        }
    }
}

impl Usage {
    /// Reads the totals since boot. Both fields are `None` if `/proc/stat` cannot be read.
    pub fn now() -> Self {
        KernelStats::current().map(Self::from).unwrap_or_default()
    }

    pub fn since(self, before: Self) -> Self {
        let cpu = self.cpu.zip(before.cpu).and_then(|(after, before)| {
            Some(CpuTime {
                user: after.user.checked_sub(before.user)?,
                system: after.system.checked_sub(before.system)?,
                steal: after.steal.checked_sub(before.steal)?,
            })
        });
        let switches = self.task_switches.zip(before.task_switches);
        Self {
            task_switches: switches.and_then(|(after, before)| after.checked_sub(before)),
            cpu,
        }
    }
}

#[cfg(test)]
mod tests {
    use procfs::FromReadSI;

    use super::*;

    fn parse(stat: &str) -> Usage {
        let stat = format!("{stat}btime 1\nprocesses 1\n");
        let stats = KernelStats::from_read(stat.as_bytes(), procfs::current_system_info());
        stats.map(Usage::from).unwrap_or_default()
    }

    #[test]
    fn each_column_goes_to_its_kind_of_time() {
        let before = parse("cpu  1 1 1 1 1 1 1 1 0 0\ncpu0 9 9 9 9\nctxt 10\n");
        let after = parse("cpu  2 3 5 900 900 9 17 33 0 0\nintr 5 5\nctxt 17\n");
        let used = after.since(before);
        assert_eq!(used.task_switches, Some(7));
        assert_eq!(used.cpu.unwrap().seconds(), [0.03, 0.28, 0.32]);
        assert_eq!(before.since(after), Usage::default());
        assert_eq!(parse("cpu  1 2 3\n"), Usage::default());
    }
}
