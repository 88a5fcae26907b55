//! The stored record of one run: raw output and counts.

use serde::{Deserialize, Serialize};
use xptibench_agent::protocol::Outcome;
use xptibench_workloads::Output;

use crate::dataset::Counts;
use crate::xen::xenperf::Totals;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunResult {
    /// The outcome in each measured guest.
    pub outcomes: Vec<Outcome>,
    /// The outcome in the client guest, if the workload has one.
    pub peer: Option<Outcome>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<NeighbourRun>,
    /// The reason why the guests returned no outcome, if they did not.
    pub lost: Option<String>,
    /// The last lines of the guests' consoles, kept if the run failed.
    pub console: Option<String>,
    /// If this is a second try, the reason why the first gave no number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_try: Option<String>,
    pub counted: CheckedCounts,
}

/// What one neighbour did during a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NeighbourRun {
    /// The fraction of the run during which the neighbour was running or runnable.
    pub busy: f64,
    /// The outcome of the last iteration of its workload that finished without being stopped.
    pub last: Option<Outcome>,
}

/// A run's counts, with the data that is used to cross-check them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckedCounts {
    #[serde(flatten)]
    pub counts: Counts,
    /// Xen's perf counters (`xenperf`), over a slightly wider window than the run.
    pub perf: Option<Totals>,
    /// The trace's counts over the same window as `perf`.
    pub traced_beside_perf: Option<Totals>,
    /// The reason why the trace gave no counts, if it did not.
    pub void: Option<String>,
}

impl RunResult {
    /// Returns each measured guest's output, with the client's output and failure status merged in.
    pub fn outputs(&self) -> impl Iterator<Item = Output> {
        self.outcomes.iter().map(|outcome| {
            let mut output = outcome.output.clone();
            if let Some(Outcome { output: peer, .. }) = &self.peer {
                output.stdout += &peer.stdout;
                output.stderr += &peer.stderr;
                if output.status == Some(0) {
                    output.status = peer.status;
                }
            }
            output
        })
    }

    pub fn timed_out(&self) -> bool {
        let mut all = self.outcomes.iter().chain(&self.peer);
        all.any(|outcome| outcome.timed_out)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_keep_their_stored_keys_whatever_their_names() {
        let stored = json!({
            "seconds": 0.25, "host_switches": 7, "task_switches": null, "cr3_writes": 12,
            "timeline": [3, 4], "entries": { "irets": 5 }, "void": null,
            "perf": { "switches": 8, "scheduler_runs": 9 }, "of_a_later_version": { "a": 1 },
        });
        let read: CheckedCounts = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(read.counts.iter().count(), 3);
        assert_eq!(read.counts.get("cr3_writes"), Some(12.0));
        assert_eq!(read.counts.get("task_switches"), None);
        let written = serde_json::to_value(&read).unwrap();
        for key in ["seconds", "host_switches", "cr3_writes", "timeline", "perf"] {
            assert_eq!(written[key], stored[key], "{key}");
        }
        assert_eq!(written["entries"]["irets"], 5);
    }
}
