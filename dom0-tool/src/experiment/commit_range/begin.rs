//! All that can be known of an inquiry before anything is built, and the making of its folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use fs_err as fs;
use itertools::Itertools;

use super::RangeRun;
use super::charter::{Charter, FORMAT, Layout, Question, Template};
use crate::analysis::Margin;
use crate::experiment::revisions::{check_firmware, config_of, tools_at_hand};
use crate::experiment::{Error, Preflight, Request};
use crate::host::checks::Severity;
use crate::host::reboot::unit;
use crate::image::{self, Image};
use crate::matrix::Matrix;
use crate::plan::{ResolvedMatrix, Site};
use crate::source::{self, BuildCache, Range, Repository};
use crate::store::{self, INQUIRY};
use crate::sys::files::replace_file;
use crate::sys::interrupt;

pub struct RangePreflight {
    /// For one variant, on the host's or the lab's own Xen.
    pub preflight: Preflight,
    charter: Charter,
}

impl RangePreflight {
    /// `range` picks the commits.
    pub fn new(
        question: Question,
        repository: &Path,
        range: impl FnOnce(&Repository) -> anyhow::Result<Range>,
        (template, margin): (Template, Margin),
        request: Request,
    ) -> Result<Self, Error> {
        let cache: PathBuf = image::cache_folder().map_err(Error::Host)?;
        let repository = Repository::open(repository, &cache).map_err(Error::Input)?;
        let commits = range(&repository).map_err(Error::Input)?;
        if matches!(question, Question::Series) && commits.len() > Matrix::MOST_VARIANTS {
            return Err(Error::Input(anyhow!(
                "the range has {} commits, and a series holds {}; split it, or use `xptibench bisect`",
                commits.len() - 1,
                Matrix::MOST_VARIANTS - 1
            )));
        }
        let matrix = template.matrix(request.lab).map_err(Error::Input)?;
        let config = config_of(&matrix)?;
        let resolved = ResolvedMatrix::resolve(matrix).with_context(|| template.label());
        Ok(Self {
            preflight: Preflight::new(resolved.map_err(Error::Input)?, request.clone())?,
            charter: Charter {
                format: FORMAT,
                question,
                margin,
                template,
                request,
                repository: repository.path,
                objects: repository.objects,
                cache,
                config,
                own_tools: false,
                commits,
            },
        })
    }

    /// Not counting the first, which the others are compared with.
    pub fn commits(&self) -> usize {
        self.charter.commits.len() - 1
    }

    /// Settles whose tools will run, gets the image, and makes the folder at `root`.
    pub fn create(mut self, root: &Path) -> Result<RangeRun, Error> {
        self.preflight.check(Severity::Warning)?;
        self.charter.own_tools = self.needs_tools().map_err(Error::Host)?;
        let (preview, request) = (&self.preflight.preview, &self.charter.request);
        check_firmware(preview, self.charter.own_tools).map_err(Error::Input)?;
        let write = |image: Option<&Image>| {
            (self.write(root, image))
                .with_context(|| format!("cannot make the results folder {}", root.display()))
        };
        match &request.image {
            _ if !preview.needs_image() => write(None),
            Some(given) => {
                let image = Image::open(given).map_err(Error::Input)?;
                image
                    .check_serves(&preview.image_requirements())
                    .map_err(Error::Input)?;
                write(Some(&image))
            }
            None => image::obtain(&preview.image_requirements(), &request.source, |image| {
                write(Some(image))
            }),
        }
        .map_err(Error::Host)?;
        RangeRun::open(root, None)
    }

    fn needs_tools(&self) -> anyhow::Result<bool> {
        let charter = &self.charter;
        if self.preflight.resolved.matrix.variants[0].tools.is_some() {
            return source::check_hypervisor_packages().map(|()| false);
        }
        let at_hand = tools_at_hand(&self.preflight.preview, &charter.request)?;
        let ends = [0, self.commits()].map(|end| &charter.commits[end]);
        let commits = match charter.question {
            Question::Series => charter.commits.iter().collect_vec(),
            Question::Bisect { .. } => ends.into(),
        };
        BuildCache::open(&charter.objects, &charter.cache)?.needs_tools(&commits, at_hand)
    }

    /// The charter goes in last: without it the folder is no inquiry.
    fn write(&self, root: &Path, image: Option<&Image>) -> anyhow::Result<()> {
        // A signal now waits for a folder that can be resumed.
        interrupt::catch()?;
        store::check_unused(root)?;
        crate::sys::files::make_private_folder(root)?;
        let _lock = store::lock(root)?;
        store::check_unused(root)?;
        let layout = Layout {
            root: fs::canonicalize(root)?,
        };
        let fill = || {
            fs::write(layout.journal(), "")?;
            if layout.work().exists() {
                fs::remove_dir_all(layout.work())?;
            }
            fs::create_dir(layout.work())?;
            image
                .map(|image| image.copy_to(&layout.image()))
                .transpose()?;
            if let Site::Grub { .. } = self.preflight.preview.site {
                unit::provide_program(&layout.root, &layout.work())?;
            }
            nix::unistd::syncfs(fs::File::open(root)?)?;
            let charter = serde_json::to_vec_pretty(&self.charter)?;
            anyhow::Ok(replace_file(&root.join(INQUIRY), &charter)?)
        };
        // All that is in it is ours, and none of it is a result.
        fill().inspect_err(|_| drop(fs::remove_dir_all(root)))
    }
}
