//! What an inquiry's folder holds. These types are a stored format: they can only gain variants,
//! and fields that have defaults.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use serde::{Deserialize, Serialize};
use xptibench_workloads::Size;

use crate::analysis::Margin;
use crate::experiment::Request;
use crate::host::reboot::unit;
use crate::matrix::Matrix;
use crate::source::{Built, Objects, Range};
use crate::store::INQUIRY;
use crate::xen::Options;

pub const FORMAT: u32 = 2;
const STEPS: &str = "steps";

/// All that was asked. It is written once, and never changes.
#[derive(Serialize, Deserialize)]
pub struct Charter {
    pub format: u32,
    pub question: Question,
    pub margin: Margin,
    pub template: Template,
    pub request: Request,
    pub repository: PathBuf,
    pub objects: Objects,
    /// systemd's units do not have the user's environment.
    pub cache: PathBuf,
    pub config: Option<String>,
    pub own_tools: bool,
    pub commits: Range,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Question {
    Series,
    Bisect { json: bool },
}

/// A matrix, of which one variant is made again for each commit.
#[derive(Clone, Serialize, Deserialize)]
pub struct Template {
    /// As the user named it, if at all.
    pub name: Option<PathBuf>,
    pub text: String,
    /// Where its paths start.
    pub base: PathBuf,
    pub variant: Option<String>,
    pub workload: Option<String>,
    pub boots: Option<u32>,
    /// Added to the variant's Xen options.
    #[serde(default)]
    pub xen: Options,
}

/// A line of the inquiry's journal. A commit is known by its place in the charter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Entry {
    Built { commit: usize, built: Built },
    Broken { commit: usize, error: String },
    Stopped { reason: String },
    Resumed,
    Aborted,
    Finished,
}

impl Template {
    /// With one variant, which is yet to be built.
    pub fn matrix(&self, lab: bool) -> Result<Matrix> {
        let size = if lab { Size::Lab } else { Size::Full };
        let read = || {
            let mut matrix =
                Matrix::read_template(&self.text, &self.base, size, self.variant.as_deref())?;
            if let Some(name) = &self.workload {
                matrix = matrix.with_only(name)?;
            }
            let boots = self.boots.unwrap_or(matrix.boots);
            for variant in &mut matrix.variants {
                variant.xen = variant.xen.and(&self.xen).context("cannot add --xen")?;
            }
            anyhow::Ok(matrix.with_boots(boots)?)
        };
        read().with_context(|| self.label())
    }

    pub fn label(&self) -> String {
        let name = self.name.as_deref();
        name.map_or("the default matrix".into(), |name| {
            name.display().to_string()
        })
    }

    /// The arguments that give it again.
    pub fn arguments(&self) -> Vec<String> {
        let matrix = self
            .name
            .as_ref()
            .map(|name| format!("--matrix={}", name.display()));
        let variant = self
            .variant
            .as_ref()
            .map(|name| format!("--variant={name}"));
        let xen = (!self.xen.is_empty()).then(|| format!("--xen={}", self.xen));
        matrix.into_iter().chain(variant).chain(xen).collect()
    }
}

pub struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub fn around(path: &Path) -> Option<PathBuf> {
        if path.join(INQUIRY).exists() {
            return Some(path.to_owned());
        }
        let step = fs::canonicalize(path).ok()?;
        let root = step.parent().filter(|it| it.ends_with(STEPS))?.parent()?;
        root.join(INQUIRY).exists().then(|| root.to_owned())
    }

    pub fn charter(&self) -> Result<Charter> {
        let file = self.root.join(INQUIRY);
        let read = || {
            let charter: Charter = serde_json::from_slice(&fs::read(&file)?)?;
            ensure!(
                charter.format <= FORMAT,
                "a newer xptibench made it; use that one"
            );
            ensure!(charter.commits.len() > 1, "it has no range of commits");
            Ok(charter)
        };
        read().with_context(|| format!("cannot use {}", file.display()))
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal.jsonl")
    }

    /// What only an unfinished inquiry needs.
    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    /// The one image of all steps.
    pub fn image(&self) -> PathBuf {
        self.work().join("image")
    }

    pub fn step_name(index: usize) -> String {
        format!("{STEPS}/{:03}", index + 1)
    }

    pub fn step(&self, index: usize) -> PathBuf {
        self.root.join(Self::step_name(index))
    }

    /// Whether the next boot resumes the inquiry or one of its steps.
    pub fn has_unit(&self) -> bool {
        unit::owner().is_some_and(|owner| Path::new(&owner).starts_with(&self.root))
    }

    /// Removes the unit that resumes between steps. A step removes its own.
    pub fn release_unit(&self) -> Result<()> {
        match unit::owner() {
            Some(owner) if Path::new(&owner) == self.root => unit::remove(),
            _ => Ok(()),
        }
    }
}
