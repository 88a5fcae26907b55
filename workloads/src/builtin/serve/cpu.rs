//! Reports how the machine's CPUs spent the measured window of a server workload.

use std::io;
use std::time::Instant;

use procfs::{CurrentSI, KernelStats};

use crate::builtin::meter::Meter;
use crate::labels::CPU_LABEL;

/// Measures `work`, and appends a line of CPU usage to its output.
pub fn measure(meter: &mut Meter, work: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
    let (start, before) = (Instant::now(), ticks()?);
    let output = meter.measure(work)?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), ticks()?);
    // A tick is a hundredth of a second, so ticks per second are a percentage.
    let [user, system, softirq] =
        [0, 1, 2].map(|kind| after[kind].saturating_sub(before[kind]) as f64 / seconds);
    Ok(format!(
        "{output}\n{CPU_LABEL} user {user:.1} system {system:.1} softirq {softirq:.1}\n"
    ))
}

/// Returns the user, system and softirq time of all CPUs since boot.
fn ticks() -> io::Result<[u64; 3]> {
    let cpu = KernelStats::current().map_err(io::Error::other)?.total;
    let [irq, softirq] = [cpu.irq, cpu.softirq].map(Option::unwrap_or_default);
    Ok([cpu.user + cpu.nice, cpu.system + irq, softirq])
}
