//! Samples and what is known about them: what `store` reads and `analysis` takes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xptibench_workloads::Better;

use crate::trace::Entries;

/// A string that many samples share.
pub type Text = Arc<str>;

/// What measured time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// The lab's: one nanosecond an instruction.
    #[default]
    Instructions,
    Wall,
}

/// Everything read from one input.
#[derive(Clone, Debug, Default)]
pub struct Dataset {
    /// The baseline that the input names, if it names one.
    pub baseline: Option<Text>,
    /// In the input's order, including variants that have no sample.
    pub variants: Vec<Text>,
    /// In the input's order, including workloads that have no sample.
    pub workloads: Vec<Text>,
    /// The input is a plan that has not been finished.
    pub interim: bool,
    /// Linux ran with no hypervisor, so its task switches are the only switches there are.
    pub no_hypervisor: bool,
    pub samples: Vec<Sample>,
    pub failures: Vec<FailedRun>,
    pub saturations: Vec<SaturatedRun>,
    pub entry_passes: Vec<EntryPass>,
    pub boots: Vec<Boot>,
    /// Whole sentences that every report must show.
    pub warnings: Vec<String>,
}

/// One metric of one run. A workload's primary metric comes first.
#[derive(Clone, Debug)]
pub struct Sample {
    pub variant: Text,
    /// Each point of a sweep has its own name: `hackbench[groups=4]`.
    pub workload: Text,
    pub metric: Text,
    pub unit: Text,
    pub better: Better,
    /// Shown but never judged, like a CPU share: zero is legal, and `better` means nothing.
    pub informational: bool,
    /// Names one physical boot of this variant on this host.
    pub boot: Text,
    pub repeat: u32,
    pub value: f64,
    pub counts: Counts,
    pub conditions: Arc<Conditions>,
}

/// What was counted during a run. `None` is unknown, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The length of the window that the counts cover.
    pub seconds: Option<f64>,
    pub host_switches: Option<u64>,
    pub guest_switches: Option<u64>,
    pub dom0_switches: Option<u64>,
    pub task_switches: Option<u64>,
    pub scheduler_runs: Option<u64>,
    /// The operations that the workload did in the window, where it counts them.
    pub operations: Option<f64>,
    /// Switches in equal parts of the window, adding up to `guest_switches` or `host_switches`.
    /// Only the primary metric's is read.
    pub timeline: Vec<u64>,
}

/// What must agree before samples are pooled. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions {
    pub host: Option<Text>,
    pub emulated: Option<bool>,
    pub clock: Option<Clock>,
    /// The workload's parameters: `groups=4 loops=10`.
    pub parameters: Option<Text>,
    /// The benchmark program and its version: `rt-tests 2.4-1`, `built in, xptibench 0.1.0`.
    pub tool: Option<Text>,
    /// The guests' shape: `1 x pv, 16 vCPUs, 512 MiB`.
    pub guest: Option<Text>,
}

/// A run that gave no sample. A boot that failed whole counts once for each workload.
#[derive(Clone, Debug)]
pub struct FailedRun {
    pub variant: Text,
    pub workload: Text,
    pub host: Option<Text>,
    pub boot: Text,
    pub reason: String,
}

/// A run that could not keep up with its fixed request rate. Its latency is that of a growing
/// queue, so the workload is not compared.
#[derive(Clone, Debug)]
pub struct SaturatedRun {
    pub variant: Text,
    pub workload: Text,
    pub host: Option<Text>,
    pub boot: Text,
    /// The requests a second that it reached.
    pub rate: f64,
}

/// An untimed run with PV tracing. Tracing slows it, so only its counts per unit of work are used.
#[derive(Clone, Debug)]
pub struct EntryPass {
    pub variant: Text,
    pub workload: Text,
    pub host: Option<Text>,
    pub boot: Text,
    /// The length of the window that `entries` covers.
    pub seconds: f64,
    /// As in [`Counts`].
    pub operations: Option<f64>,
    /// The workload's primary metric in this run. For a throughput, it tells the work done.
    pub value: f64,
    /// The CPU time that the guests used in the window. Not needed under the instruction clock.
    pub cpu_seconds: Option<f64>,
    pub entries: Entries,
}

/// What was verified about one boot whose samples are in the dataset.
#[derive(Clone, Debug)]
pub struct Boot {
    pub variant: Text,
    pub host: Option<Text>,
    pub boot: Text,
    pub cpu: String,
    pub xen_version: String,
    pub build_id: String,
    pub command_line: String,
    /// Further findings as label and value: `("XPTI", "dom0 on, domU on")`.
    pub facts: Vec<(String, String)>,
}
