//! Turns a [`Matrix`](crate::matrix::Matrix) into a [`Plan`], which lists every boot and run in
//! order.
//!
//! [`ResolvedMatrix::resolve`] reads the files that the matrix names. [`ResolvedMatrix::plan`] then
//! adds facts about the host and the image. After that, a `Plan` is never changed or validated
//! again. It is stored as `plan.json`, so any new field of its types needs a default.

mod attachment;
mod bare_metal;
mod description;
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
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xptibench_workloads::{Job, Needs};

use crate::dataset::{Clock, Method, Pass};
use crate::image::{ImageRequirements, PackageSource};
use crate::matrix::{Accelerator, Counters, CpuModel, Lab, Platform};
use crate::profile::{CostMetric, Pricing};
use crate::xen::options::{boolean, name_of};
use crate::xen::xentrace::EventMask;
use crate::xen::{Build, BuiltFrom, GuestType, Options, Release};
pub use attachment::Attachment;
pub use guest::Guest;
pub use members::{GuestRole, Member, Neighbour};
pub use resolved_matrix::{PlanContext, ResolvedMatrix};
pub use versions::Versions;

/// The version of the results folder that this build writes.
pub const FORMAT: u32 = 3;

/// The prefix of every [`Plan::tag`].
pub const TAG: &str = "xptibench-";

/// Everything that an experiment will boot and run, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    /// A random id, which is part of the names of this plan's guests, boots and boot entry.
    pub id: String,
    pub created: jiff::Timestamp,
    pub tool_version: String,
    pub seed: u32,
    pub site: Site,
    /// The machine's name in reports.
    pub host: String,
    /// Whether the figures come from an emulated or virtual machine. Under KVM, this describes the
    /// machine that runs KVM.
    pub emulated: bool,
    pub pcpus: u32,
    pub baseline: String,
    pub repeats: u32,
    pub counters: Counters,
    /// True for lab plans on the instruction clock, except those of format 1. Code should ask
    /// [`Self::uses_profiler`], [`Self::uses_fast_boot`] or [`Self::has_disposable_machine`].
    #[serde(default)]
    pub profiled: bool,
    /// The metric on which profiled workloads are compared. If it is `None`, each workload is
    /// compared on the figure that its benchmark prints.
    #[serde(default)]
    pub primary_metric: Option<CostMetric>,
    #[serde(default)]
    pub method: Method,
    pub keep_traces: bool,
    /// Whether to run even if the host has domains that xptibench did not create.
    pub allow_domains: bool,
    /// The host's default hypervisor, if its file is known. Variants that name no hypervisor use
    /// it.
    pub usual_build: Option<Build>,
    /// Xen's command line when the plan was made. It is empty in the lab.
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
    /// The guest that sends the load, in every variant. In plans of formats 1 and 2 it is `None`,
    /// and the client is a copy of the measured guest.
    #[serde(default)]
    pub client: Option<Guest>,
    /// Whether the lab's plugin keeps the domains apart. It then leaves out the guests that do not
    /// run the workload, and can name the functions of two kernels.
    #[serde(default)]
    pub separates_domains: bool,
    pub variants: Vec<Variant>,
    pub slots: Vec<Slot>,
}

/// Where the plan runs, and how each boot is reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Site {
    Lab(Lab),
    /// A real host that reboots through GRUB. Our menu entries are derived from the host's `entry`.
    Grub {
        entry: String,
    },
    /// A real host that the user reboots into each variant.
    ByHand,
}

impl Site {
    pub fn is_lab(&self) -> bool {
        matches!(self, Self::Lab(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedWorkload {
    /// The unique name. Each point of a sweep has a different one, such as `hackbench[groups=4]`.
    pub name: String,
    pub job: Job,
    /// The values of the swept parameters, such as `groups=4`, if this is a point of a sweep.
    pub point: Option<String>,
    /// The benchmark program and its version, if they are known.
    pub tool: Option<String>,
}

/// One configuration under comparison. Its paths are relative to the results folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    #[serde(default)]
    pub platform: Platform,
    /// Options for Xen's command line.
    pub xen: Options,
    /// Options for the command line of dom0's kernel.
    pub dom0: Options,
    #[serde(default)]
    pub dom0_kernel: Option<Dom0Kernel>,
    pub hypervisor: Option<Hypervisor>,
    pub built_from: Option<BuiltFrom>,
    pub tools: Option<PathBuf>,
    /// The Xen release that `tools` were built for, if it can be determined.
    pub tools_release: Option<Release>,
    pub guest: Guest,
    /// Overrides the plan's `counters`.
    pub counters: Option<Counters>,
    /// For a variant made by `[mitigations]`: the baseline's mitigations that `xen` turns off.
    #[serde(default)]
    pub leaves_out: Vec<String>,
    /// For a variant made by `[cross]`: the item that it takes from each list.
    #[serde(default)]
    pub choices: Vec<String>,
}

impl Variant {
    pub fn is_plain_linux(&self) -> bool {
        self.platform == Platform::PlainLinux
    }

    /// Returns the options for the kernel that the machine itself boots: dom0, or plain Linux.
    pub fn host_linux_options(&self) -> &Options {
        match self.platform {
            Platform::Xen => &self.dom0,
            Platform::PlainLinux => &self.guest.linux,
        }
    }

    /// Returns the file and the release of that kernel, if the variant names one.
    pub fn host_kernel(&self) -> Option<(&Path, &str)> {
        match self.platform {
            Platform::Xen => (self.dom0_kernel.as_ref()).map(|it| (&*it.file, &*it.release)),
            Platform::PlainLinux => {
                (self.guest.kernel.as_deref()).zip(self.guest.release.as_deref())
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dom0Kernel {
    pub file: PathBuf,
    /// The output of `uname -r` under it.
    pub release: String,
    /// On a real host, its initramfs. In the lab, its modules, which are appended to dom0's.
    pub initrd: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hypervisor {
    pub file: PathBuf,
    pub build: Build,
}

/// One boot that the plan needs. It may take several attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// The round, counted from 1.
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
    pub fn uses_kvm(&self) -> bool {
        matches!(self.site, Site::Lab(lab) if lab.accelerator == Accelerator::Kvm)
    }

    /// Whether QEMU is given the lab's plugin. See also [`Self::records_profiles`].
    pub fn uses_profiler(&self) -> bool {
        self.profiled
    }

    /// Whether the lab boots Xen and Linux with the options that shorten an emulated boot.
    pub fn uses_fast_boot(&self) -> bool {
        self.profiled
    }

    /// Whether the machine is created for one boot and discarded afterwards. Such a machine has no
    /// other user's domains and needs no clean-up, so slow `xl` calls can be skipped.
    pub fn has_disposable_machine(&self) -> bool {
        self.profiled
    }

    pub fn baseline_variant(&self) -> &Variant {
        let named = self.variants.iter().find(|it| it.name == self.baseline);
        named.unwrap_or(&self.variants[0])
    }

    pub fn build_of<'a>(&'a self, variant: &'a Variant) -> Option<&'a Build> {
        let named = variant.hypervisor.as_ref().map(|it| &it.build);
        named
            .or(self.usual_build.as_ref())
            .filter(|_| !variant.is_plain_linux())
    }

    /// Whether any variant boots Xen.
    pub fn uses_xen(&self) -> bool {
        self.variants.iter().any(|it| !it.is_plain_linux())
    }

    /// Whether a variant with no hypervisor stands beside one with Xen.
    pub fn compares_with_bare_metal(&self) -> bool {
        !self.variants.iter().map(|it| it.platform).all_equal()
    }

    /// Returns how many CPUs the machine uses under this variant.
    pub fn pcpus_of(&self, variant: &Variant) -> u32 {
        match variant.is_plain_linux() && self.uses_xen() {
            true => variant.guest.shape.vcpus,
            false => self.pcpus,
        }
    }

    pub fn has_guests(&self, kind: GuestType) -> bool {
        self.all_members().any(|it| it.shape.kind == kind)
    }

    /// Lists the jobs of all workloads, including the neighbours' workload.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        let neighbour = self.neighbour.iter().map(|it| &it.workload);
        self.workloads.iter().chain(neighbour).map(|it| &it.job)
    }

    /// Whether the lab's plugin records a profile of each timed run. It can leave out a neighbour,
    /// but not the I/O that dom0 does for one.
    pub fn records_profiles(&self) -> bool {
        let is_left_out = |it: &Neighbour| self.separates_domains && !it.workload.job.does_io();
        self.uses_profiler() && self.neighbour.iter().all(is_left_out)
    }

    /// Whether the lab's plugin records dom0's kernel apart from the guest's.
    pub fn separates_kernels(&self, variant: &Variant) -> bool {
        let names_a_kernel = variant.dom0_kernel.is_some() || variant.guest.kernel.is_some();
        self.separates_domains && names_a_kernel && !variant.is_plain_linux()
    }

    pub fn estimates_cycles(&self) -> bool {
        self.primary_metric == Some(CostMetric::Cycles)
    }

    /// Returns the facts needed to convert a run's counts to cycles, if the plan estimates cycles.
    pub fn pricing(&self, slot: usize, run: usize) -> Option<Pricing> {
        let (variant, run) = (self.variant_of(slot), self.slots[slot].runs.get(run)?);
        let in_dom0 = self.workloads[run.workload].job.is_in_dom0();
        let is_pv =
            !variant.is_plain_linux() && (in_dom0 || variant.guest.shape.kind == GuestType::Pv);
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

    /// Returns the mitigation options on the host's command line, `usual`, that stay in force in at
    /// least one variant. A variant can override `xpti` with a boolean; the other options
    /// accumulate.
    pub fn inherited_mitigation_options<'a>(&self, usual: &'a str) -> Vec<&'a str> {
        let sets_xpti =
            |variant: &Variant| variant.xen.values("xpti").any(|it| boolean(it).is_some());
        let stays_in_force = |word: &&str| match name_of(word) {
            "xpti" => !(self.variants.iter()).all(|it| sets_xpti(it) || it.is_plain_linux()),
            name => ["spec-ctrl", "pv-l1tf"].contains(&name),
        };
        // With manual reboots, the plan may have been made while a variant was booted. That
        // variant's options are then on the command line, but are not the host's defaults.
        let is_from_a_variant = |word: &&str| {
            let mut options = self.variants.iter().flat_map(|it| it.xen.words());
            self.site == Site::ByHand && options.any(|option| option == *word)
        };
        usual
            .split(' ')
            .filter(|word| stays_in_force(word) && !is_from_a_variant(word))
            .collect()
    }

    /// Whether any variant gives Xen the option `name`.
    pub fn sets_xen_option(&self, name: &str) -> bool {
        self.variants.iter().any(|variant| variant.xen.has(name))
    }

    pub fn counters_of(&self, variant: &Variant) -> Counters {
        variant.counters.unwrap_or(self.counters)
    }

    /// Whether Xen's context switches are counted during this run. A timed run is not traced if its
    /// workload has a separate counted pass in any boot of its variant.
    pub fn counts_switches_during(&self, slot: usize, run: PlannedRun) -> bool {
        let counted = PlannedRun {
            pass: Pass::Counted,
            ..run
        };
        let mut boots = self
            .slots
            .iter()
            .filter(|it| it.variant == self.slots[slot].variant);
        !matches!(run.pass, Pass::Repeat(_)) || !boots.any(|it| it.runs.contains(&counted))
    }

    pub fn job_of(&self, run: PlannedRun) -> Job {
        let job = &self.workloads[run.workload].job;
        match run.pass {
            Pass::Counted => job.shortened().0,
            Pass::Repeat(_) | Pass::Entries => job.clone(),
        }
    }

    /// Returns the prefix of the names of this plan's domains, boot entry and file in /boot.
    pub fn tag(&self) -> String {
        format!("{TAG}{}", self.id)
    }

    /// Returns the largest set of events that any run traces. The trace buffer is sized for it.
    pub fn widest_events(&self) -> EventMask {
        let first_round = self.slots.iter().take(self.variants.len());
        let mut runs = first_round.flat_map(|slot| &slot.runs);
        if runs.any(|run| run.pass == Pass::Entries) {
            EventMask::Entries
        } else {
            EventMask::Switches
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

    /// Whether any guest, dom0's workloads or the lab machine needs an image built by xptibench.
    pub fn needs_image(&self) -> bool {
        self.site.is_lab() && !self.uses_xen()
            || self.compares_with_bare_metal()
            || self.runs_in_dom0()
            || self.all_members().any(|it| it.guest.config.is_none())
    }

    /// Returns what the plan's image must contain.
    pub fn image_requirements(&self) -> ImageRequirements {
        let mut needs: Vec<Needs> = self.jobs().map(Job::needs).collect();
        needs.retain(|needs| *needs != Needs::default());
        needs.sort_by_cached_key(|needs| format!("{needs:?}"));
        needs.dedup();
        ImageRequirements {
            lab: self.site.is_lab(),
            kvm: self.uses_kvm(),
            xen: self.uses_xen(),
            plain_linux: self.variants.iter().any(Variant::is_plain_linux),
            pv_on_one_pcpu: self.uses_fast_boot()
                && self.pcpus == 1
                && !self.variants.iter().any(Variant::is_plain_linux)
                && self
                    .all_members()
                    .all(|it| it.guest.shape.kind == GuestType::Pv)
                && self
                    .variants
                    .iter()
                    .all(|it| it.xen.values("dom0").next().is_none()),
            times_guest_start: self.jobs().any(|job| job.started_guest().is_some()),
            hvm: self.has_guests(GuestType::Hvm),
            disk: self.has_disks(),
            network: self.has_client_guest(),
            needs,
        }
    }
}
