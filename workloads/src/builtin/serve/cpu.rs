//! How the machine's CPUs spent the measured time, from `/proc/stat`.

use std::fs;
use std::io;
use std::time::Instant;

use crate::builtin::{Doing, Meter};

/// Starts a line of pairs such as `user 12.5`, each a percentage of one CPU.
pub const LABEL: &str = "xptibench-cpu";

/// Each kind of time, and the columns that add up to it.
const KINDS: [(&str, &[usize]); 3] = [("user", &[0, 1]), ("system", &[2, 5]), ("softirq", &[6])];

/// Measures `work`, and adds the line to its output.
pub fn measure(meter: &mut Meter, work: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
    let (start, before) = (Instant::now(), ticks()?);
    let output = meter.measure(work)?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), ticks()?);
    let mut line = LABEL.to_owned();
    for (kind, columns) in KINDS {
        let sum = |ticks: &[u64]| {
            columns
                .iter()
                .filter_map(|&column| ticks.get(column))
                .sum::<u64>()
        };
        // A tick is a hundredth of a second, so ticks a second are a percentage.
        line += &format!(
            " {kind} {:.1}",
            sum(&after).saturating_sub(sum(&before)) as f64 / seconds
        );
    }
    Ok(format!("{output}\n{line}\n"))
}

fn ticks() -> io::Result<Vec<u64>> {
    let text = fs::read_to_string("/proc/stat").doing("read /proc/stat")?;
    Ok(text
        .split_whitespace()
        .skip(1)
        .map_while(|word| word.parse().ok())
        .collect())
}
