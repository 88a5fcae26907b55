//! What the journals hold. These types are the stored format: they can only gain variants, and
//! fields that have defaults.

use std::fmt;

use serde::{Deserialize, Serialize};
use xptibench_agent::protocol::GuestFacts;

use super::RunResult;
use crate::xen::{Mitigations, Xpti};

/// Counts a plan's physical boots, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BootNumber(pub u32);

impl fmt::Display for BootNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}", self.0)
    }
}

/// One attempt: which physical boot, made for which of the plan's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId {
    pub boot: BootNumber,
    pub slot: usize,
}

/// A line of the plan's journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum PlanEvent {
    /// Written before the boot is tried. `from` is Linux's id of the boot in progress then.
    Attempt {
        boot: BootNumber,
        slot: usize,
        from: String,
    },
    /// From here on, anything less than the boot's whole journal is damage. Format 1 may lack it.
    Completed {
        boot: BootNumber,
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
    /// The user asked for the slots that were given up to be tried afresh.
    Retry,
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
pub enum BootEvent {
    /// Whose journal this is. Format 1 has only the slot.
    Started {
        slot: usize,
        plan: Option<String>,
        boot: Option<BootNumber>,
        /// Linux's id of this boot.
        #[serde(default)]
        boot_id: String,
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
    /// A first try that gave no number. It is kept, and the run is made again.
    RunStalled {
        run: usize,
        result: Box<RunResult>,
    },
    RunFinished {
        run: usize,
        result: Box<RunResult>,
    },
    Ended {
        ending: BootEnding,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum BootEnding {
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
    pub tuning: Tuning,
}

/// What moves every figure, and is seldom a variant's business. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    pub microcode: Option<String>,
    pub governor: Option<String>,
    pub turbo: Option<bool>,
    pub deepest_c_state: Option<String>,
    pub threads_per_core: Option<u32>,
    pub numa_nodes: Option<u32>,
    /// Xen's `CONFIG_CMDLINE`, which may be empty.
    pub built_in_command_line: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct XenFacts {
    pub version: String,
    pub build_id: String,
    pub commit: Option<String>,
    pub compiler: Option<String>,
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
    /// Xen's own lines on the controls in the CPU's microcode.
    pub microcode_lines: Vec<String>,
    /// Xen's own lines on the host's options that it did not take.
    pub rejected: Vec<String>,
    /// Xen is entered through FRED, and not through the IDT.
    pub fred: bool,
}

impl XenFacts {
    /// Those in force. `xpti_line` is XPTI's line of the log, if XPTI is to be among them.
    pub fn mitigations_with(&self, xpti_line: Option<&str>) -> Option<Mitigations> {
        let lines = self.mitigations.iter().chain(&self.microcode_lines);
        let found = Mitigations::from_lines(lines.map(String::as_str).chain(xpti_line))?;
        Some(found.booted_with(&self.command_line))
    }
}
