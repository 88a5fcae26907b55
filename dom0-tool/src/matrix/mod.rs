//! The matrix file: TOML in, a [`Matrix`] out. It touches no file.
//!
//! What depends on a file that the matrix names is checked by `plan`, which reports its findings
//! through [`Matrix::error`] so that they have a line too.

mod document;
mod guest;
mod lab;
mod neighbour;
mod own;
pub mod presets;
mod source;
mod try_run;
mod variants;
mod workloads;

use std::fmt::Display;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xptibench_workloads::Size;

use crate::units::Mebibytes;
use crate::xen::GuestType;
pub use document::{MatrixError, NamedPath, Place, suggest};
use document::{Node, Result, Table, normal};
pub use guest::GuestKeys;
pub use lab::{CpuModel, Lab};
use lab::{CpuNeeds, LAB_KEYS};
pub use neighbour::NeighbourKeys;
pub use source::{Revision, SourceKeys};
pub use variants::{MitigationKeys, VariantKeys};
use workloads::Definitions;
pub use workloads::WorkloadKeys;

const KEYS: &[&str] = &[
    "baseline",
    "boots",
    "repeats",
    "workloads",
    "counters",
    "seed",
    "workload",
    "guest",
    "lab",
    "variant",
    "cross",
    "mitigations",
    "xen",
    "tools",
    "source",
    "neighbour",
];

#[derive(Clone, Debug)]
pub struct Matrix {
    /// As it was given.
    pub text: String,
    pub size: Size,
    pub platform: Platform,
    pub baseline: String,
    pub boots: u32,
    pub repeats: u32,
    pub counters: Counters,
    pub seed: Option<u32>,
    pub lab: Lab,
    /// The most that a guest gets in the lab.
    pub lab_memory: Mebibytes,
    pub workloads: Vec<WorkloadKeys>,
    pub neighbour: Option<NeighbourKeys>,
    /// One or more. With `mitigations`, only the baseline.
    pub variants: Vec<VariantKeys>,
    pub mitigations: Option<MitigationKeys>,
    pub source: SourceKeys,
    /// Sentences to show before the run.
    pub notes: Vec<String>,
}

impl Matrix {
    pub const MOST_BOOTS: u32 = 100;
    pub const MOST_VARIANTS: usize = 64;
    /// Over all boots. A year of runs of five minutes.
    const MOST_RUNS: usize = 100_000;

    /// Paths in `text` start at `base`.
    pub fn read(text: &str, base: &Path, size: Size) -> Result<Self> {
        Self::read_with(text, base, size, |table, guest, source| {
            let variants = variants::read(table, guest, base, size)?;
            source.check_serves(&variants, table.node)?;
            Ok((baseline(table.get("baseline"), &variants)?, variants))
        })
    }

    /// For a range of commits: it has one variant, the only one or the one named, whose hypervisor
    /// is yet to be built.
    pub fn read_template(text: &str, base: &Path, size: Size, name: Option<&str>) -> Result<Self> {
        Self::read_with(text, base, size, |table, guest, _| {
            let variant = variants::template(table, guest, base, size, name)?;
            Ok((variant.name.clone(), vec![variant]))
        })
    }

    /// `variants` also gives the baseline's name.
    fn read_with(
        text: &str,
        base: &Path,
        size: Size,
        variants: impl FnOnce(&Table<'_>, &GuestKeys, &SourceKeys) -> Result<(String, Vec<VariantKeys>)>,
    ) -> Result<Self> {
        let document = document::parse(text)?;
        let table = Node::root(text, &document).table(KEYS)?;
        let mut definitions = Definitions::read(&table, base, size)?;
        let workloads = definitions.listed(&table)?;
        let guest = table.read("guest", |node| GuestKeys::default().with(node, base))?;
        let guest = guest.unwrap_or_default();
        let neighbour = table.read("neighbour", |node| {
            NeighbourKeys::read(node, &guest, &mut definitions)
        })?;
        let mut notes = definitions.unused()?;
        notes.extend(own::assumed_lengths(&table));
        let source = SourceKeys::read(&table, base)?;
        let (baseline, variants) = variants(&table, &guest, &source)?;
        let guests = variants.iter().map(|variant| &variant.guest);
        let mut guests = guests.chain(neighbour.iter().map(|neighbour| &neighbour.guest));
        let needs = CpuNeeds {
            has_pvh_or_hvm_guests: size == Size::Lab
                && guests.any(|guest| matches!(guest.kind, Some(GuestType::Pvh | GuestType::Hvm))),
            ranks_mitigations: table.get("mitigations").is_some(),
        };
        let (lab, lab_memory) = Lab::read(table.get("lab"), &needs)?;
        let matrix = Self {
            text: text.to_owned(),
            size,
            platform: variants[0].guest.platform,
            lab_memory,
            baseline,
            boots: (table.read("boots", |node| node.number(1..=Self::MOST_BOOTS))?).unwrap_or(5),
            repeats: (table.read("repeats", |node| node.number(1..=100))?).unwrap_or(3),
            counters: (table.read("counters", |node| node.choice(&Counters::NAMES))?)
                .unwrap_or(Counters::Trace),
            seed: table.read("seed", |node| node.number(0..=u32::MAX))?,
            lab,
            workloads,
            neighbour,
            variants,
            mitigations: table.read("mitigations", MitigationKeys::read)?,
            source,
            notes,
        };
        matrix.check_length().map_err(|why| table.node.error(why))?;
        matrix.check_guests().map_err(|why| table.node.error(why))?;
        Ok(matrix)
    }

    pub fn error(&self, place: Place, message: impl Display) -> MatrixError {
        place.error(&self.text, message)
    }

    /// With this many boots of each variant, whatever the file says.
    pub fn with_boots(self, boots: u32) -> Result<Self> {
        let matrix = Self { boots, ..self };
        matrix
            .check_length()
            .map_err(|why| matrix.error(Place::WHOLE, why))?;
        Ok(matrix)
    }

    /// With no workload but this one, this sweep, or this point of one.
    pub fn with_only(mut self, workload: &str) -> Result<Self> {
        let names_of = |it: &WorkloadKeys| [it.job.workload().to_owned(), it.name.clone()];
        let names = self
            .workloads
            .iter()
            .flat_map(names_of)
            .unique()
            .collect_vec();
        (self.workloads).retain(|it| {
            names_of(it)
                .iter()
                .any(|name| normal(name) == normal(workload))
        });
        match self.workloads.is_empty() {
            true => {
                let hint = suggest(workload, &names);
                Err(self.error(
                    Place::WHOLE,
                    format!("it has no workload `{workload}`; {hint}"),
                ))
            }
            false => Ok(self),
        }
    }

    /// Whether every workload can run in every variant's guests.
    fn check_guests(&self) -> std::result::Result<(), String> {
        let is_plain = self.platform == Platform::PlainLinux;
        if is_plain && self.neighbour.is_some() {
            return Err("with type = \"none\" there are no guests; remove [neighbour]".into());
        }
        for WorkloadKeys { name, job, .. } in &self.workloads {
            for guest in self.variants.iter().map(|variant| &variant.guest) {
                if job.is_in_dom0() {
                    let why = match self.size {
                        _ if is_plain => "with type = \"none\" there is none; remove `where`",
                        // A boot has one kernel's symbols.
                        Size::Lab if guest.kernel.is_some() => {
                            "the lab cannot profile that beside a guest's `kernel`; make two matrices"
                        }
                        _ => continue,
                    };
                    return Err(format!("{name} runs in dom0, and {why}"));
                }
                let has_config = guest.config.is_some();
                if job.peer().is_some() && (has_config || guest.has_copies() || is_plain) {
                    return Err(format!(
                        "{name} has its client in a second guest, which needs count = 1, no `config`, and Xen"
                    ));
                }
                if job.role().is_probe() && guest.has_copies() {
                    return Err(format!(
                        "{name} times one operation on a quiet pCPU, so it needs count = 1"
                    ));
                }
                if job.scratch_disk().is_some() && has_config {
                    return Err(format!(
                        "{name} formats a scratch disk, so it does not run in a guest with its own `config`"
                    ));
                }
            }
        }
        Ok(())
    }

    fn check_length(&self) -> std::result::Result<(), String> {
        let each = self.workloads.len() * self.repeats as usize;
        match each * self.variants.len() * self.boots as usize {
            runs if runs > Self::MOST_RUNS => Err(format!(
                "the matrix makes {runs} runs, and the limit is {}; lower `boots` or `repeats`",
                Self::MOST_RUNS
            )),
            _ => Ok(()),
        }
    }
}

fn baseline(node: Option<Node<'_>>, variants: &[VariantKeys]) -> Result<String> {
    let names: Vec<&str> = variants.iter().map(|variant| &*variant.name).collect();
    let Some(node) = node else {
        return Ok(names[0].to_owned());
    };
    let wanted = node.string()?;
    let found = names.iter().find(|name| normal(name) == normal(wanted));
    found.map(|&name| name.to_owned()).ok_or_else(|| {
        let hint = suggest(wanted, &names);
        node.error(format!("the baseline `{wanted}` is no variant; {hint}"))
    })
}

/// Where switch counts come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Counters {
    /// xentrace, in a short pass of its own.
    Trace,
    /// xentrace during the timed runs, which it slows.
    TracedTiming,
    Perf,
    None,
}

impl Counters {
    const NAMES: [(&str, Self); 4] = [
        ("trace", Self::Trace),
        ("traced-timing", Self::TracedTiming),
        ("perf", Self::Perf),
        ("none", Self::None),
    ];

    pub fn needs_xentrace(self) -> bool {
        matches!(self, Self::Trace | Self::TracedTiming)
    }
}

/// What the workloads run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    #[default]
    Xen,
    /// No hypervisor and no guest.
    PlainLinux,
}
