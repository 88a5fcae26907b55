//! What dom0 and the agent say to each other.
//!
//! The agent opens with `Hello`. After that each `Request` gets one `Reply`. A run is two
//! requests, so that several guests can be made ready and then started together.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xptibench_workloads::{Moment, Output, Program, Span, Usage};

/// Raised whenever an older agent would misread a request, or lack what it asks for.
pub const VERSION: u32 = 2;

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
    /// Runs the task over and over. The reply is `Ready`, once the guest is busy.
    KeepBusy(Task),
    Rest,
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
    Rested(Load),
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
    #[serde(flatten)]
    pub usage: Usage,
}

impl Outcome {
    /// The part that the workload marks as measured, or else its whole life.
    pub fn window(&self) -> Span {
        self.output.span().unwrap_or(Span {
            start: self.start,
            end: self.end,
            usage: self.usage,
        })
    }
}

/// What a guest did between [`Request::KeepBusy`] and [`Request::Rest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    /// From the first round until the request to rest, or the end of a round that failed.
    pub ran: [Moment; 2],
    /// When it neither used a pCPU nor waited for one.
    pub idle: Vec<[Moment; 2]>,
    /// The last round that ended by itself.
    pub last: Option<Outcome>,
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
