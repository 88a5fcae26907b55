//! The records in the journals. These types define the stored format, so they can only gain enum
//! variants and fields with defaults.

use std::fmt;

use serde::{Deserialize, Serialize};
use xptibench_agent::protocol::GuestFacts;

use super::RunResult;
use crate::xen::{Mitigations, Xpti};

/// The number of a physical boot within its plan, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BootNumber(pub u32);

impl fmt::Display for BootNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}", self.0)
    }
}

/// Identifies an attempt by its boot number and the slot that it was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId {
    pub boot: BootNumber,
    pub slot: usize,
}

/// A line of the plan's journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum PlanEvent {
    /// Written before the boot starts. `from` is the Linux boot id at the time of writing.
    Attempt {
        boot: BootNumber,
        slot: usize,
        from: String,
    },
    /// The boot completed, so an incomplete boot journal now means damage. Format 1 may lack this
    /// event.
    Completed {
        boot: BootNumber,
    },
    /// The boot was stopped from outside, which does not count as a failure of its variant.
    Interrupted {
        boot: BootNumber,
    },
    /// The machine crashed or shut down before the boot's runs were finished.
    Died {
        boot: BootNumber,
        reason: String,
    },
    GaveUp {
        slot: usize,
        reason: String,
    },
    /// The user asked to retry the slots that were given up.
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
    /// Identifies the plan, boot and slot that the journal belongs to. Format 1 has only the slot.
    Started {
        slot: usize,
        plan: Option<String>,
        boot: Option<BootNumber>,
        /// The Linux boot id of this boot.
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
    /// A run's first try gave no number. Its result is kept, and the run is repeated.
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
    /// Verification showed that the variant is not in force. The whole run stops.
    #[error("{0}")]
    Refused(String),
    /// This boot cannot continue, but later boots may succeed.
    #[error("{0}")]
    Failed(String),
    /// The host cannot continue. The whole run stops.
    #[error("{0}")]
    Stopped(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostFacts {
    pub cpu: String,
    pub pcpus: u32,
    /// The kernel release of dom0, or of plain Linux.
    pub kernel: String,
    pub kernel_command_line: String,
    /// `PV` or `PVH`.
    pub dom0_type: Option<String>,
    pub xen: Option<XenFacts>,
    pub tuning: Tuning,
}

/// Host settings that affect every figure but that variants seldom change. `None` means unknown.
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
    /// The lines of Xen's boot log about mitigations other than XPTI.
    pub mitigations: Vec<String>,
    /// The lines of Xen's boot log about the speculation controls in the CPU's microcode.
    pub microcode_lines: Vec<String>,
    /// The lines of Xen's boot log about host options that Xen rejected.
    pub rejected: Vec<String>,
    /// Whether Xen is entered through FRED instead of the IDT.
    pub fred: bool,
}

impl XenFacts {
    /// Returns the mitigations in force. To include XPTI, pass its line of the boot log as
    /// `xpti_line`.
    pub fn mitigations_with(&self, xpti_line: Option<&str>) -> Option<Mitigations> {
        let lines = self.mitigations.iter().chain(&self.microcode_lines);
        let found = Mitigations::from_lines(lines.map(String::as_str).chain(xpti_line))?;
        Some(found.booted_with(&self.command_line))
    }
}
