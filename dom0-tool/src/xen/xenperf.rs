//! Reads Xen's scheduler counters with `xenperf`. Only builds with `CONFIG_PERF_COUNTERS` have
//! them.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{TOOL_TIMEOUT, Tools};
use crate::sys::process;

/// One reading of each pCPU's counters, which are 32 bits wide and wrap around.
pub struct Reading {
    switches: Vec<u32>,
    scheduler_runs: Vec<u32>,
}

/// The increase between two readings, summed over all pCPUs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub switches: u64,
    pub scheduler_runs: u64,
}

impl Tools {
    pub fn perf_counters(&self) -> Result<Reading> {
        let text = process::run(self.command("xenperf").arg("-f"), TOOL_TIMEOUT)?;
        Reading::parse(&text)
    }
}

impl Reading {
    fn parse(text: &str) -> Result<Self> {
        let counter = |wanted: &str| {
            let values = text.lines().find_map(|line| {
                let (name, values) = line.split_once("T=")?;
                let per_cpu = values
                    .split_whitespace()
                    .skip(1)
                    .map(|value| value.parse().ok());
                (name.trim() == wanted).then(|| per_cpu.collect())?
            });
            values.with_context(|| format!("xenperf shows no `{wanted}`"))
        };
        Ok(Self {
            switches: counter("sched: context switches")?,
            scheduler_runs: counter("sched: runs through scheduler")?,
        })
    }

    pub fn since(&self, earlier: &Self) -> Totals {
        // xenperf prints no per-pCPU values for a counter that is zero on every pCPU.
        let increase = |now: &[u32], then: &[u32]| {
            let then = then.iter().chain(std::iter::repeat(&0));
            (now.iter().zip(then))
                .map(|(now, then)| u64::from(now.wrapping_sub(*then)))
                .sum()
        };
        Totals {
            switches: increase(&self.switches, &earlier.switches),
            scheduler_runs: increase(&self.scheduler_runs, &earlier.scheduler_runs),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_survive_a_wrap() {
        let earlier = "sched: context switches T=4294967295 4294967290 5\n\
                       sched: runs through scheduler T=         0 \n";
        let now = include_str!("../../tests/samples/hackbench-16vcpu.xenperf.txt");
        let totals = Reading::parse(now)
            .unwrap()
            .since(&Reading::parse(earlier).unwrap());
        assert_eq!(
            (totals.switches, totals.scheduler_runs),
            (17_333 + 6 - 5, 17_596)
        );
    }
}
