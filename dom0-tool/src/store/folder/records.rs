//! What the journals hold. These types are the stored format: they can only gain variants, and
//! fields that have defaults.

use std::fmt;

use serde::{Deserialize, Serialize};
use xptibench_agent::protocol::{GuestFacts, Outcome};
use xptibench_workloads::{Job, Metric, Output};

use crate::trace::Entries;
use crate::xen::Xpti;
use crate::xen::xenperf::Totals;

/// Counts a plan's physical boots, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootNumber(pub u32);

impl fmt::Display for BootNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}", self.0)
    }
}

/// A line of the plan's journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Written before the boot is tried. `from` is Linux's id of the boot in progress then.
    Attempt {
        boot: BootNumber,
        slot: usize,
        from: String,
    },
    /// The boot was stopped from outside, which is not held against its variant.
    Interrupted {
        boot: BootNumber,
    },
    /// The boot ended by itself before its work did.
    Died {
        boot: BootNumber,
        reason: String,
    },
    GaveUp {
        slot: usize,
        reason: String,
    },
    /// An error ended the run. It can be resumed.
    Stopped {
        reason: String,
    },
    Resumed,
    Aborted,
    Finished,
}

/// A line of one boot's journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    Started {
        slot: usize,
    },
    Verified {
        host: Box<HostFacts>,
    },
    GuestUp {
        guest: GuestFacts,
    },
    /// `run` is an index into the slot's runs.
    RunStarted {
        run: usize,
    },
    RunFinished {
        run: usize,
        result: Box<RunResult>,
    },
    Ended {
        ending: Ending,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    #[error("complete")]
    Complete,
    /// The variant is not in force. The run stops.
    #[error("{0}")]
    Refused(String),
    /// This boot cannot go on, but others may.
    #[error("{0}")]
    Failed(String),
    /// The host cannot go on. The run stops.
    #[error("{0}")]
    Stopped(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostFacts {
    pub cpu: String,
    pub pcpus: u32,
    /// dom0's, or plain Linux's.
    pub kernel: String,
    pub kernel_command_line: String,
    /// `PV` or `PVH`.
    pub dom0_type: Option<String>,
    pub xen: Option<XenFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct XenFacts {
    pub version: String,
    pub build_id: String,
    pub command_line: String,
    pub cpu_mhz: f64,
    pub debug: Option<bool>,
    pub xpti: Option<Xpti>,
    /// Whether a 64-bit PV guest runs with PCID.
    pub pcid: bool,
    pub scheduler: String,
    pub granularity: Option<String>,
    /// Xen's own lines on its other mitigations.
    pub mitigations: Vec<String>,
    /// Xen's own lines on the host's options that it did not take.
    pub rejected: Vec<String>,
}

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

    /// The reason, if a benchmark that ended well had not got its workers going in time.
    pub fn stall(&self, job: &Job) -> Option<String> {
        self.outputs().find_map(|output| match job.read(&output) {
            Err(error @ xptibench_workloads::ReadError::Stalled(_)) => Some(error.to_string()),
            _ => None,
        })
    }

    pub fn timed_out(&self) -> bool {
        self.outcomes
            .iter()
            .chain(&self.peer)
            .any(|outcome| outcome.timed_out)
    }

    /// The mean over the guests, or why the run gives no number.
    pub fn metrics(&self, job: &Job) -> Result<Vec<Metric>, String> {
        if let Some(reason) = &self.lost {
            return Err(reason.clone());
        }
        if self.timed_out() {
            return Err("it was still running at its deadline".into());
        }
        let hint = match &self.console {
            Some(console) if console.contains("Out of memory") => {
                "; the guest has run out of memory, so raise `memory`"
            }
            _ => "",
        };
        let each = self
            .outputs()
            .map(|output| job.read(&output).map_err(|error| format!("{error}{hint}")));
        let each: Vec<Vec<Metric>> = each.collect::<Result<_, _>>()?;
        let mean = |metric: &Metric| {
            let value_in =
                |metrics: &Vec<Metric>| Some(metrics.iter().find(|m| m.name == metric.name)?.value);
            let sum: f64 = each.iter().map(value_in).sum::<Option<f64>>()?;
            Some(Metric {
                value: sum / each.len() as f64,
                ..metric.clone()
            })
        };
        let means: Vec<Metric> = each
            .first()
            .ok_or("no guest reported")?
            .iter()
            .filter_map(mean)
            .collect();
        match means
            .first()
            .filter(|primary| !primary.informational && primary.value <= 0.0)
        {
            Some(primary) => Err(format!("its {} is zero, which has no ratio", primary.name)),
            None => Ok(means),
        }
    }
}
