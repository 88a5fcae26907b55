//! From a matrix file to a plan: everything that will be booted and run, in its order.
//!
//! A `Matrix` has been checked once, and nothing downstream checks it again. A `Plan` is stored as
//! `plan.json`, so its types can only gain fields that have defaults.

mod document;
mod estimate;
mod guest;
mod matrix;
pub mod options;
pub mod ready;
mod schedule;
mod tools;
mod variants;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xptibench_workloads::Job;

use crate::dataset::Clock;
use crate::xen::Build;
use crate::xen::xentrace::Events;
pub use document::{MatrixError, suggest};
pub use guest::{Guest, GuestType, Mebibytes};
pub use matrix::Matrix;
pub use options::Options;

/// The version of the results folder that this build writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    /// Random; names this plan's guests, boots and boot entry.
    pub id: String,
    pub created: jiff::Timestamp,
    pub tool_version: String,
    pub seed: u32,
    pub site: Site,
    /// What reports call the machine.
    pub host: String,
    pub emulated: bool,
    pub pcpus: u32,
    pub baseline: String,
    pub repeats: u32,
    pub counters: Counters,
    pub keep_traces: bool,
    /// Whether to go on beside domains that are not ours.
    pub allow_domains: bool,
    /// The hypervisor of variants that name none, where its file is known.
    pub usual_build: Option<Build>,
    /// The version of each package in the image.
    pub packages: BTreeMap<String, String>,
    pub workloads: Vec<Workload>,
    pub variants: Vec<Variant>,
    pub slots: Vec<Slot>,
}

/// Where the plan runs, and how each boot is reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Site {
    Lab(Lab),
    /// `entry` is the host's own menu entry, which ours are made from.
    Grub {
        entry: String,
    },
    ByHand,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lab {
    pub clock: Clock,
    pub pcpus: u32,
    /// Of each core. Two make core scheduling and `smt=` possible.
    pub threads: u32,
}

/// Where switch counts come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Counters {
    Trace,
    Perf,
    None,
}

impl Counters {
    const NAMES: [(&str, Self); 3] = [
        ("trace", Self::Trace),
        ("perf", Self::Perf),
        ("none", Self::None),
    ];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    /// Each point of a sweep has its own: `hackbench[groups=4]`.
    pub name: String,
    pub job: Job,
    /// Its program and that program's version, where known.
    pub tool: Option<String>,
}

/// Paths are the user's in a `Matrix`, and relative to the results folder once a plan is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    pub xen: Options,
    /// For dom0's kernel.
    pub dom0: Options,
    pub hypervisor: Option<Hypervisor>,
    pub tools: Option<PathBuf>,
    pub guest: Guest,
    /// In place of the plan's.
    pub counters: Option<Counters>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hypervisor {
    pub file: PathBuf,
    pub build: Build,
}

/// One boot that the plan needs. It may take several attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// From 1.
    pub round: u32,
    /// An index into the plan's variants.
    pub variant: usize,
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// An index into the plan's workloads.
    pub workload: usize,
    pub pass: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pass {
    /// A timed run, numbered from 1.
    Repeat(u32),
    /// An untimed run that counts entries to Xen, which disturbs the workload.
    Entries,
}

impl Variant {
    /// With no options, as the host boots anyway.
    pub fn named(name: &str, guest: &Guest) -> Self {
        Self {
            name: name.to_owned(),
            xen: Options::default(),
            dom0: Options::default(),
            hypervisor: None,
            tools: None,
            guest: guest.clone(),
            counters: None,
        }
    }
}

impl Plan {
    pub fn baseline_variant(&self) -> &Variant {
        let named = self
            .variants
            .iter()
            .find(|variant| variant.name == self.baseline);
        named.unwrap_or(&self.variants[0])
    }

    pub fn build_of<'a>(&'a self, variant: &'a Variant) -> Option<&'a Build> {
        variant
            .hypervisor
            .as_ref()
            .map(|own| &own.build)
            .or(self.usual_build.as_ref())
    }

    pub fn is_plain_linux(&self) -> bool {
        self.variants[0].guest.kind == GuestType::None
    }

    /// The size of disk that serves every workload that needs one.
    pub fn scratch_disk(&self) -> Option<Mebibytes> {
        self.workloads
            .iter()
            .filter_map(|workload| workload.job.scratch_disk())
            .max()
            .map(Mebibytes)
    }

    pub fn has_client_guest(&self) -> bool {
        self.workloads
            .iter()
            .any(|workload| workload.job.peer().is_some())
    }

    /// What the trace buffer must be sized for.
    pub fn widest_events(&self) -> Events {
        let mut runs = self
            .slots
            .iter()
            .take(self.variants.len())
            .flat_map(|slot| &slot.runs);
        if runs.any(|run| run.pass == Pass::Entries) {
            Events::Entries
        } else {
            Events::Switches
        }
    }

    pub fn variant_of(&self, slot: usize) -> &Variant {
        &self.variants[self.slots[slot].variant]
    }

    pub fn rounds(&self) -> u32 {
        self.slots.last().map_or(0, |slot| slot.round)
    }

    pub fn clock(&self) -> Clock {
        match self.site {
            Site::Lab(lab) => lab.clock,
            Site::Grub { .. } | Site::ByHand => Clock::Wall,
        }
    }

    /// Whether every index points at something, which a plan read from disk has yet to show.
    pub fn is_whole(&self) -> bool {
        !self.variants.is_empty()
            && self.slots.iter().all(|slot| {
                slot.variant < self.variants.len()
                    && (slot.runs.iter()).all(|run| run.workload < self.workloads.len())
            })
    }
}
