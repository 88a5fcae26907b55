//! What dom0 and the agent say to each other.
//!
//! The agent opens with `Hello`. After that each `Request` gets one `Reply`. A run is two
//! requests, so that several guests can be made ready and then started together.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xptibench_workloads::{Moment, Output, Program};

/// Raised whenever an older agent would misread a request.
pub const VERSION: u32 = 1;

/// How much of each of a workload's two streams is kept: its start and its end.
pub const OUTPUT_LIMIT: usize = 256 * 1024;

/// The agent waits this long on either side of a workload, so that the talk with dom0 falls
/// outside the measured window.
pub const QUIET: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Prepare(Task),
    Go,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub program: Program,
    pub deadline: Duration,
    pub environment: BTreeMap<String, String>,
}

impl Task {
    pub fn new(program: Program, deadline: Duration) -> Self {
        Self {
            program,
            deadline,
            environment: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Hello {
        version: u32,
        facts: GuestFacts,
    },
    Ready(Moment),
    Finished(Outcome),
    /// The request could not be carried out at all.
    Unable(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub output: Output,
    pub timed_out: bool,
    /// Just before the process was made.
    pub start: Moment,
    /// Just after it was reaped.
    pub end: Moment,
    /// Linux's own context switches in between.
    pub task_switches: Option<u64>,
}

/// What a guest finds out about itself. `None` is something that its kernel does not show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuestFacts {
    pub kernel: Option<String>,
    pub command_line: Option<String>,
    pub clocksource: Option<String>,
    pub vcpus: Option<u32>,
    /// Whether Linux's own page-table isolation is on.
    pub pti: Option<bool>,
    /// The active security modules, in order, with commas between.
    pub lsms: Option<String>,
    /// The line in which Linux lists the options that it does not know.
    pub unknown_options: Option<String>,
    /// The files of /sys/devices/system/cpu/vulnerabilities, by name.
    pub vulnerabilities: BTreeMap<String, String>,
    /// Its vCPUs' affinity. dom0 adds this, on a host with several NUMA nodes.
    pub placement: Option<String>,
}
