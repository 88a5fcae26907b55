//! From a [`Matrix`](crate::matrix::Matrix) to a [`Plan`]: all that will be booted and run, in order.
//!
//! [`ResolvedMatrix::resolve`] reads the files that a matrix names, once. [`ResolvedMatrix::plan`] adds what the host
//! and the image have to say. A `Plan` never changes after that, and nothing checks it again. It is
//! stored as `plan.json`, so its types can only gain fields that have defaults.

mod attachment;
mod estimate;
mod format;
mod guest;
mod members;
mod resolved_matrix;
mod schedule;
#[cfg(test)]
pub(crate) mod tests;
mod versions;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xptibench_workloads::{Job, Needs};

pub use crate::dataset::Pass;
use crate::dataset::{Clock, Method};
use crate::image::{ImageRequirements, PackageSource};
pub use crate::matrix::{Counters, CpuModel, Lab, Platform};
use crate::profile::{CostMetric, Pricing};
use crate::xen::options::{boolean, name_of};
use crate::xen::xentrace::Events;
use crate::xen::{Build, BuiltFrom, GuestType, Options, Release};
pub use attachment::Attachment;
pub use format::FormatError;
pub use guest::Guest;
pub use members::{GuestRole, Member, Neighbour};
pub use resolved_matrix::{PlanContext, ResolvedMatrix};
pub use versions::Versions;

/// The version of the results folder that this build writes.
pub const FORMAT: u32 = 3;

/// What every plan's [`Plan::tag`] starts with.
pub const TAG: &str = "xptibench-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    /// Random; names this plan's guests, boots and boot entry.
    pub id: String,
    pub created: jiff::Timestamp,
    pub tool_version: String,
    pub seed: u32,
    pub site: Site,
    pub platform: Platform,
    /// What reports call the machine.
    pub host: String,
    pub emulated: bool,
    pub pcpus: u32,
    pub baseline: String,
    pub repeats: u32,
    pub counters: Counters,
    /// The QEMU plugin profiles timed runs. This also enables the lab's fast-boot options. All plans
    /// on the instruction clock have it, except those of format 1.
    #[serde(default)]
    pub profiled: bool,
    /// What a profiled workload is judged on. Without it, each is judged on its benchmark's figure.
    #[serde(default)]
    pub primary_metric: Option<CostMetric>,
    #[serde(default)]
    pub method: Method,
    pub keep_traces: bool,
    /// Whether to go on beside domains that are not ours.
    pub allow_domains: bool,
    /// The hypervisor of variants that name none, where its file is known.
    pub usual_build: Option<Build>,
    /// The command line that Xen had when the plan was made. Empty in the lab.
    #[serde(default)]
    pub usual_options: String,
    /// Where the image's packages came from.
    #[serde(default)]
    pub source: PackageSource,
    /// The version of each package in the image.
    pub packages: BTreeMap<String, String>,
    pub workloads: Vec<PlannedWorkload>,
    #[serde(default)]
    pub neighbour: Option<Neighbour>,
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

impl Site {
    pub fn is_lab(&self) -> bool {
        matches!(self, Self::Lab(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedWorkload {
    /// Each point of a sweep has its own: `hackbench[groups=4]`.
    pub name: String,
    pub job: Job,
    /// In a sweep, the swept parameters: `groups=4`.
    pub point: Option<String>,
    /// Its program and that program's version, where known.
    pub tool: Option<String>,
}

/// Paths start at the results folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    pub xen: Options,
    /// For dom0's kernel.
    pub dom0: Options,
    pub hypervisor: Option<Hypervisor>,
    pub built_from: Option<BuiltFrom>,
    pub tools: Option<PathBuf>,
    /// The Xen release that `tools` are for, where they show it.
    pub tools_release: Option<Release>,
    pub guest: Guest,
    /// In place of the plan's.
    pub counters: Option<Counters>,
    /// Under `[mitigations]`: those of the baseline's that `xen` turns off.
    #[serde(default)]
    pub leaves_out: Vec<String>,
    /// Under `[cross]`: its choice from each list.
    #[serde(default)]
    pub choices: Vec<String>,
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
    pub runs: Vec<PlannedRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedRun {
    /// An index into the plan's workloads.
    pub workload: usize,
    pub pass: Pass,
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
            .map(|hypervisor| &hypervisor.build)
            .or(self.usual_build.as_ref())
    }

    pub fn is_plain_linux(&self) -> bool {
        self.platform == Platform::PlainLinux
    }

    pub fn has_guests(&self, kind: GuestType) -> bool {
        let mut members = self.variants.iter().flat_map(|it| self.members(it));
        !self.is_plain_linux() && members.any(|it| it.guest.shape.kind == kind)
    }

    /// `1 x pv, 16 vCPUs, 512 MiB`, or what runs the workloads in their place, and any neighbours.
    pub fn describe_guests(&self, variant: &Variant) -> String {
        self.describe_domains(variant, !self.runs_in_guests())
    }

    pub fn describe_domains(&self, variant: &Variant, in_dom0: bool) -> String {
        let measured = match self.platform {
            Platform::Xen if in_dom0 => "dom0".into(),
            Platform::Xen => variant.guest.to_string(),
            Platform::PlainLinux => "plain Linux".into(),
        };
        match &self.neighbour {
            Some(Neighbour { workload, guest }) => format!(
                "{measured}, beside {guest} running {} ({})",
                workload.name,
                workload.job.describe_parameters()
            ),
            None => measured,
        }
    }

    /// The neighbours' too.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        let beside = self.neighbour.iter().map(|it| &it.workload);
        self.workloads.iter().chain(beside).map(|it| &it.job)
    }

    /// Whether the lab's plugin counts its timed runs. It cannot tell one guest from another.
    pub fn records_profiles(&self) -> bool {
        self.profiled && self.neighbour.is_none()
    }

    pub fn estimates_cycles(&self) -> bool {
        self.primary_metric == Some(CostMetric::Cycles)
    }

    /// How the recording of a slot's run is priced, if the plan estimates cycles.
    pub fn pricing(&self, slot: usize, run: usize) -> Option<Pricing> {
        let (variant, run) = (self.variant_of(slot), self.slots[slot].runs.get(run)?);
        let in_dom0 = self.workloads[run.workload].job.is_in_dom0();
        let is_pv =
            !self.is_plain_linux() && (in_dom0 || variant.guest.shape.kind == GuestType::Pv);
        let is_off = |name| variant.xen.values(name).last().and_then(boolean) == Some(false);
        let forbids_pcid = match is_pv {
            true => is_off("pcid") || is_off("invpcid"),
            false => variant.guest.linux.words().any(|word| word == "nopcid"),
        };
        self.estimates_cycles().then_some(Pricing {
            linux_is_pv: is_pv,
            verw_clears_buffers: matches!(self.site, Site::Lab(lab) if lab.cpu == CpuModel::Skylake),
            allows_pcid: !forbids_pcid,
        })
    }

    /// For the kernel that the machine itself boots: dom0's, or plain Linux's.
    pub fn host_linux_options<'a>(&self, variant: &'a Variant) -> &'a Options {
        match self.platform {
            Platform::Xen => &variant.dom0,
            Platform::PlainLinux => &variant.guest.linux,
        }
    }

    /// The words of the host's own command line that set mitigations, and that not every variant
    /// overrides. Only `xpti` with a boolean overrides; the rest add up.
    pub fn lasting_controls<'a>(&self, usual: &'a str) -> Vec<&'a str> {
        let sets_xpti = |variant: &Variant| {
            variant
                .xen
                .values("xpti")
                .any(|value| boolean(value).is_some())
        };
        let lasts = |word: &&str| match name_of(word) {
            "xpti" => !self.variants.iter().all(sets_xpti),
            name => ["spec-ctrl", "pv-l1tf"].contains(&name),
        };
        // By hand, the plan may have been made in a variant's boot.
        let is_a_variants = |word: &&str| {
            self.site == Site::ByHand
                && self
                    .variants
                    .iter()
                    .any(|variant| variant.xen.words().any(|own| own == *word))
        };
        usual
            .split(' ')
            .filter(|word| lasts(word) && !is_a_variants(word))
            .collect()
    }

    pub fn counters_of(&self, variant: &Variant) -> Counters {
        variant.counters.unwrap_or(self.counters)
    }

    /// Whether Xen's switches are counted during this very run.
    pub fn watches(&self, slot: usize, run: PlannedRun) -> bool {
        let pass = Pass::Counted;
        !matches!(run.pass, Pass::Repeat(_))
            || !self.slots[slot].runs.contains(&PlannedRun { pass, ..run })
    }

    pub fn job_of(&self, run: PlannedRun) -> Job {
        let job = &self.workloads[run.workload].job;
        match run.pass {
            Pass::Counted => job.shortened().0,
            Pass::Repeat(_) | Pass::Entries => job.clone(),
        }
    }

    /// How the names of this plan's domains, boot entry and file in /boot start.
    pub fn tag(&self) -> String {
        format!("{TAG}{}", self.id)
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

    /// Whether guests or the lab machine boot an image of ours.
    pub fn needs_image(&self) -> bool {
        match self.platform {
            Platform::PlainLinux => self.site.is_lab(),
            Platform::Xen => {
                let mut members = self.variants.iter().flat_map(|it| self.members(it));
                self.runs_in_dom0() || members.any(|it| it.guest.config.is_none())
            }
        }
    }

    /// What that image must hold.
    pub fn image_requirements(&self) -> ImageRequirements {
        let mut needs: Vec<Needs> = self.jobs().map(Job::needs).collect();
        needs.retain(|needs| *needs != Needs::default());
        needs.sort_by_cached_key(|needs| format!("{needs:?}"));
        needs.dedup();
        ImageRequirements {
            lab: self.site.is_lab(),
            plain_linux: self.is_plain_linux(),
            hvm: self.has_guests(GuestType::Hvm),
            disk: self.has_disks(),
            network: self.has_client_guest(),
            needs,
        }
    }
}
