//! All that a trace tells. These types are the keys of `trace --format json`.
//!
//! `None` always means that this trace cannot say.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Cycles, DomId, Entries, Loads, Mhz, Pcpu};

/// Xen describes each of the scheduler's decisions twice, under two masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Mask 0x21000, which is right under core scheduling too.
    Runstates,
    /// Mask 0x28000.
    Switches,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub format: u32,
    /// Host switches: into any vCPU, dom0's and the idle domain's included.
    pub switches: Option<u64>,
    #[serde(flatten)]
    pub kinds: SwitchKinds,
    #[serde(flatten)]
    pub counts: Activity,
    /// Under core scheduling, the times that a whole core went from one unit to another.
    pub unit_switches: Option<u64>,
    pub lost_records: u64,
    pub truncated: bool,
    pub source: Option<Source>,
    pub core_scheduling: bool,
    pub cpu_mhz: Option<Mhz>,
    /// From the first record to the last.
    pub cycles: Cycles,
    pub seconds: Option<f64>,
    /// Host switches a second.
    pub switch_rate: Option<f64>,
    /// Of every domain but the idle one.
    pub detail: Option<Detail>,
    pub warnings: Vec<Warning>,
    pub pcpus: Vec<PcpuSummary>,
    pub domains: Vec<DomainSummary>,
    pub timeline: Vec<Bin>,
}

/// A full switch loads a vCPU's state. A lazy one is to idle, or back to the vCPU whose state is still loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SwitchKinds {
    pub full_switches: Option<u64>,
    pub lazy_switches: Option<u64>,
}

impl From<Option<Loads>> for SwitchKinds {
    fn from(loads: Option<Loads>) -> Self {
        Self {
            full_switches: loads.map(|loads| loads.full),
            lazy_switches: loads.map(|loads| loads.lazy),
        }
    }
}

/// What every level reports. Here a guest is any domain but the idle one, so dom0 is one too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Activity {
    pub guest_to_guest: Option<u64>,
    pub guest_to_idle: Option<u64>,
    pub idle_to_guest: Option<u64>,
    /// The record of the vCPU that left was lost, or came before the trace.
    pub unknown_to_guest: Option<u64>,
    pub scheduler_runs: Option<u64>,
    /// Changes from blocked or offline to runnable or running.
    pub wakeups: Option<u64>,
    /// Attempts to wake a vCPU, whether it was asleep or not.
    pub wake_calls: Option<u64>,
    pub entries: Option<Entries>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PcpuSummary {
    pub pcpu: Pcpu,
    /// The other pCPUs that these counts cover. Under core scheduling any pCPU of a core writes
    /// the records of all, so only their sum is right.
    pub siblings: Vec<Pcpu>,
    pub switches: Option<u64>,
    #[serde(flatten)]
    pub counts: Activity,
    pub lost_records: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DomainSummary {
    pub domid: DomId,
    pub switches_in: Option<u64>,
    #[serde(flatten)]
    pub kinds: SwitchKinds,
    #[serde(flatten)]
    pub counts: Activity,
    pub detail: Option<Detail>,
    pub vcpus: Vec<VcpuSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VcpuSummary {
    pub vcpu: u16,
    pub switches_in: Option<u64>,
    #[serde(flatten)]
    pub kinds: SwitchKinds,
    #[serde(flatten)]
    pub counts: Activity,
    pub detail: Option<Detail>,
}

/// What needs the pCPUs merged in time. An idle vCPU has only `running_seconds`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Detail {
    /// Times that a vCPU began to run on another pCPU than it last ran on.
    pub migrations: u64,
    pub running_seconds: Option<f64>,
    pub runnable_seconds: Option<f64>,
    pub blocked_seconds: Option<f64>,
    pub offline_seconds: Option<f64>,
    pub wait_us: Option<Waits>,
}

/// Waits from becoming runnable to running, in microseconds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waits {
    pub count: u64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// A stretch of the timeline. Its start is counted from the trace's first record.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Bin {
    pub start_cycles: Cycles,
    pub cycles: Cycles,
    pub start_seconds: Option<f64>,
    pub switches: u64,
    /// No records are known to be missing from this stretch.
    pub complete: bool,
    pub switch_rate: Option<f64>,
}

/// Why figures are missing or too low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warning {
    CutShort { offset: u64 },
    LostRecords(u64),
    NoSchedulerRecords,
    OnlyUnits,
    MaskChanged,
    OutOfOrder,
    Contradictions(u64),
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutShort { offset } => write!(
                f,
                "the trace is cut short at byte offset {offset}; the counts go up to the cut"
            ),
            Self::LostRecords(records) => write!(
                f,
                "Xen lost {records} records, so the counts are too low and there is no overall \
                 rate; record with a larger xentrace -S, which takes a reboot, or a narrower -e"
            ),
            Self::NoSchedulerRecords => f.write_str(
                "the trace holds no scheduler records; record with 0x21000 in xentrace's -e mask",
            ),
            Self::OnlyUnits => f.write_str(
                "under core scheduling, mask 0x28000 shows switches of whole cores and not of \
                 vCPUs; record with 0x21000 in xentrace's -e mask",
            ),
            Self::MaskChanged => f.write_str(
                "the event mask changed part way, so the counts may be too low and --detail is \
                 left out; record with xentrace -D, which drops older records",
            ),
            Self::OutOfOrder => f.write_str(
                "time runs backwards in this trace, so --detail is left out; was it joined from \
                 several, or were its windows reordered?",
            ),
            Self::Contradictions(records) => write!(
                f,
                "{records} records do not follow from their vCPU's last state, so the time before \
                 each is left out of --detail; were all pCPUs traced (xentrace -c all)?"
            ),
        }
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
