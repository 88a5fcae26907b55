//! Builds Xen commits and gives them to variants, for `rev`, `series` and `bisect` alike.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::outcome::Error;
use super::preflight::Preflight;
use crate::host;
use crate::image::{self, Image};
use crate::matrix::{Matrix, NamedPath, VariantKeys};
use crate::plan::Plan;
use crate::source::{self, BuildCache, BuildError, Built, Commit, Objects, Repository};
use crate::sys::text;
use crate::xen::{Build, BuiltFrom, GuestType, Release, toolset};

/// The settings with which every commit of one experiment is built. `inquiry.json` stores them.
#[derive(Serialize, Deserialize)]
pub struct CommitBuilder {
    pub repository: PathBuf,
    objects: Objects,
    /// The cache's path is stored because a systemd unit does not have the user's environment.
    cache: PathBuf,
    /// The Kconfig settings that the matrix names as `source.config`.
    pub config: Option<String>,
    /// Whether each commit's toolstack is built along with its hypervisor.
    #[serde(rename = "own_tools")]
    pub builds_tools: bool,
}

impl CommitBuilder {
    pub fn new(repository: Repository, cache: PathBuf, matrix: &Matrix) -> Result<Self, Error> {
        Ok(Self {
            repository: repository.path,
            objects: repository.objects,
            cache,
            config: read_kconfig(matrix)?,
            builds_tools: false,
        })
    }

    /// Decides whether to build toolstacks, and checks that the build's packages are installed.
    /// `commits` leaves out those whose variant names its `tools`.
    pub fn choose_tools(&mut self, commits: &[&Commit], preflight: &Preflight) -> Result<()> {
        if commits.is_empty() {
            return source::check_hypervisor_packages();
        }
        let has_tools = available_tools(preflight)?;
        self.builds_tools =
            BuildCache::open(&self.objects, &self.cache)?.needs_tools(commits, has_tools)?;
        Ok(())
    }

    /// Refuses HVM guests if toolstacks are built. A toolstack looks for the hvmloader and BIOS of
    /// its own build, and xptibench does not build those.
    pub fn check_firmware(&self, plan: &Plan) -> Result<()> {
        ensure!(
            !(self.builds_tools && plan.has_guests(GuestType::Hvm)),
            "these commits need their own tools, which are built without the firmware of HVM guests; use type = \"pvh\", or install a full build and name it as the variant's `tools`"
        );
        Ok(())
    }

    /// Refuses to build while another run uses the host, since the compiler would disturb it.
    pub fn build(&self, commit: &Commit, with_tools: bool) -> Result<Built, BuildError> {
        if host::is_in_use() {
            return Err(BuildError::Machine(anyhow::anyhow!(
                "this host is in a boot of another run, or is measuring; wait for that run, or reboot the host if it has ended"
            )));
        }
        let cache = BuildCache::open(&self.objects, &self.cache)?;
        cache.build(commit, self.config.as_deref(), with_tools)
    }

    /// Makes the variant boot the hypervisor, and use any tools, that were built from `commit`.
    pub fn assign(&self, variant: &mut VariantKeys, commit: &Commit, built: &Built) {
        let place = variant.place;
        let named = |path: &Path| NamedPath {
            path: path.to_owned(),
            place,
        };
        variant.hypervisor = Some(named(&built.hypervisor));
        variant.tools = built.tools.as_deref().map(named).or(variant.tools.take());
        variant.built_from = Some(BuiltFrom {
            repository: self.repository.to_string_lossy().into(),
            commit: commit.recorded_id(),
            compiler: built.compiler.clone(),
        });
    }
}

fn read_kconfig(matrix: &Matrix) -> Result<Option<String>, Error> {
    let Some(named) = &matrix.source.config else {
        return Ok(None);
    };
    let read = || {
        let config = text::read_settings(&named.path)?;
        ensure!(
            config.contains("CONFIG_"),
            "{} sets no CONFIG_ option; name a .config of Xen, or some lines of one",
            named.path.display()
        );
        Ok(config)
    };
    read()
        .map(Some)
        .map_err(|why| Error::Input(matrix.error(named.place, format!("{why:#}")).into()))
}

/// Returns a test of whether the tools of a Xen release are available without building them: in
/// the image for the lab, and otherwise on this host.
fn available_tools(preflight: &Preflight) -> Result<impl Fn(Release) -> bool + use<>> {
    let (options, requirements) = (&preflight.options, preflight.preview.image_requirements());
    let is_lab = options.lab;
    let lab_release = match &options.image {
        _ if !is_lab => None,
        Some(folder) => {
            Image::open(folder)?.check_meets(&requirements)?;
            Build::read(&folder.join(image::XEN))?.release
        }
        None => {
            image::resolve_without_building(&requirements, &options.source)
                .context("cannot tell which Xen the lab has tools for")?
                .xen
        }
    };
    Ok(move |release| match is_lab {
        true => lab_release == Some(release),
        false => toolset::host_has(release),
    })
}
