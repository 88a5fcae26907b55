//! Gives the variants that name a `rev` the hypervisor and tools that are built from it.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use itertools::Itertools;

use super::{Error, Request};
use crate::host;
use crate::image::{self, Image};
use crate::matrix::{Matrix, NamedPath, VariantKeys};
use crate::plan::Plan;
use crate::source::{BuildCache, BuildError, Built, Commit, Repository};
use crate::sys::text;
use crate::xen::{Build, BuiltFrom, GuestType, Release, toolset};

/// The commits that a matrix names. Finding them builds nothing.
pub struct Revisions {
    repository: Repository,
    config: Option<String>,
    /// Each with the place of its variant.
    commits: Vec<(usize, Commit)>,
}

impl Revisions {
    /// Nothing, if no variant has a `rev`.
    pub fn of(matrix: &Matrix) -> Result<Option<Self>, Error> {
        let variants = matrix.variants.iter().enumerate();
        let named = variants.filter_map(|(at, variant)| Some((at, variant.rev.as_ref()?)));
        let named = named.collect_vec();
        let Some(git) = matrix.source.git.as_ref().filter(|_| !named.is_empty()) else {
            return Ok(None);
        };
        let fault = |place, why| Error::Input(matrix.error(place, format!("{why:#}")).into());
        let cache = image::cache_folder().map_err(Error::Host)?;
        let repository =
            Repository::open(&git.path, &cache).map_err(|why| fault(git.place, why))?;
        let commits = named.into_iter().map(|(at, rev)| {
            let commit = repository.commit(&rev.name);
            Ok((at, commit.map_err(|why| fault(rev.place, why))?))
        });
        Ok(Some(Self {
            commits: commits.collect::<Result<_, _>>()?,
            config: config_of(matrix)?,
            repository,
        }))
    }

    /// A line for each variant.
    pub fn describe(&self, matrix: &Matrix) -> impl Iterator<Item = String> {
        self.commits.iter().map(|(at, commit)| {
            let name = &matrix.variants[*at].name;
            format!("{name} is built from {} {}", commit.short(), commit.subject)
        })
    }

    /// `preview` is the matrix's plan without the builds.
    pub fn build(
        &self,
        mut matrix: Matrix,
        preview: &Plan,
        request: &Request,
    ) -> Result<Matrix, Error> {
        let mut build = || {
            let cache = image::cache_folder()?;
            let at_hand = tools_at_hand(preview, request)?;
            check_idle()?;
            let build_cache = BuildCache::open(&self.repository.objects, &cache)?;
            let lacks_tools = |at: usize| matrix.variants[at].tools.is_none();
            let bare = self.commits.iter().filter(|(at, _)| lacks_tools(*at));
            let own_tools =
                build_cache.needs_tools(&bare.map(|it| &it.1).collect_vec(), at_hand)?;
            check_firmware(preview, own_tools)?;
            for (at, commit) in &self.commits {
                let variant = &mut matrix.variants[*at];
                let with_tools = own_tools && variant.tools.is_none();
                match build_cache.build(commit, self.config.as_deref(), with_tools) {
                    Ok(built) => equip(variant, &self.repository.path, commit, &built),
                    Err(BuildError::Machine(error)) => return Err(error),
                    Err(BuildError::Broken(why)) => {
                        return Err(anyhow!("variant {} does not build:\n{why}", variant.name));
                    }
                }
            }
            Ok(())
        };
        build().map_err(Error::Host)?;
        Ok(matrix)
    }
}

/// Built tools look for hvmloader and a BIOS of their own build, and those are not built.
pub(super) fn check_firmware(preview: &Plan, builds_tools: bool) -> anyhow::Result<()> {
    ensure!(
        !(builds_tools && preview.has_guests(GuestType::Hvm)),
        "these commits need their own tools, which are built without the firmware of HVM guests; use type = \"pvh\", or install a full build and name it as the variant's `tools`"
    );
    Ok(())
}

pub(super) fn config_of(matrix: &Matrix) -> Result<Option<String>, Error> {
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

pub(super) fn equip(variant: &mut VariantKeys, repository: &Path, commit: &Commit, built: &Built) {
    let place = variant.place;
    let named = |path: &Path| NamedPath {
        path: path.to_owned(),
        place,
    };
    variant.hypervisor = Some(named(&built.hypervisor));
    variant.tools = built.tools.as_deref().map(named).or(variant.tools.take());
    variant.built_from = Some(BuiltFrom {
        repository: repository.to_string_lossy().into(),
        commit: commit.for_the_record(),
        compiler: built.compiler.clone(),
    });
}

/// Says of a release whether the lab's image, or else this host, has its tools.
pub(super) fn tools_at_hand(
    preview: &Plan,
    request: &Request,
) -> anyhow::Result<impl Fn(Release) -> bool + use<>> {
    let of_lab = match &request.image {
        _ if !request.lab => None,
        Some(folder) => {
            Image::open(folder)?.check_serves(&preview.image_requirements())?;
            Some(Build::read(&folder.join(image::XEN))?.release)
        }
        None => Some(
            image::resolve_without_building(&preview.image_requirements(), &request.source)
                .context("cannot tell which Xen the lab has tools for")?
                .xen,
        ),
    };
    Ok(
        move |release| {
            of_lab.map_or_else(|| toolset::host_has(release), |its| its == Some(release))
        },
    )
}

/// A compiler at work in dom0 would be part of what another run measures.
pub(super) fn check_idle() -> anyhow::Result<()> {
    ensure!(
        !host::is_in_use(),
        "this host is in a boot of another run, or is measuring; wait for that run, or reboot the host if it has ended"
    );
    Ok(())
}
