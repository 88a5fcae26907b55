//! The stored record of one run: raw output and counts.

use serde::{Deserialize, Serialize};
use xptibench_agent::protocol::Outcome;
use xptibench_workloads::Output;

use crate::trace::Entries;
use crate::xen::xenperf::Totals;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunResult {
    /// One for each measured guest.
    pub outcomes: Vec<Outcome>,
    /// The client guest's, where the workload has one.
    pub peer: Option<Outcome>,
    /// Why the guests gave no outcome.
    pub lost: Option<String>,
    /// The end of the guests' consoles, kept for a run that failed.
    pub console: Option<String>,
    /// Why a first try gave no number, if this is the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_try: Option<String>,
    pub counted: Counted,
}

/// `None` was not counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counted {
    pub seconds: Option<f64>,
    pub host_switches: Option<u64>,
    pub guest_switches: Option<u64>,
    pub dom0_switches: Option<u64>,
    pub task_switches: Option<u64>,
    pub scheduler_runs: Option<u64>,
    /// The CPU time of our guests and of dom0.
    pub guest_seconds: Option<f64>,
    pub dom0_seconds: Option<f64>,
    /// Guest switches in equal parts of the window.
    pub timeline: Vec<u64>,
    pub entries: Option<Entries>,
    /// Xen's own counters, over a window that is a little wider.
    pub perf: Option<Totals>,
    /// The trace's counts over that wider window.
    pub traced_beside_perf: Option<Totals>,
    /// Why a trace gave no counts.
    pub void: Option<String>,
}

impl RunResult {
    /// What each measured guest printed, with what its client did.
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
        self.outcomes
            .iter()
            .chain(&self.peer)
            .any(|outcome| outcome.timed_out)
    }
}
