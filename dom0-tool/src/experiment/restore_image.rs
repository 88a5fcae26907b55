//! Makes sure that a plan's work folder holds the image that the plan was made with.

use std::path::Path;

use anyhow::{Context, Result, bail};
use fs_err as fs;

use crate::image::{self, Image};
use crate::plan::Versions;
use crate::store::Folder;
use crate::sys::say;

/// Replaces the image if it is damaged, or missing because the plan had finished. `spare` is the
/// replacement that the user named; without one, the image is built again.
///
/// It also refuses a plan whose built-in workloads have changed since the plan was made.
pub fn restore_image(folder: &Folder, spare: Option<&Path>) -> Result<()> {
    let (plan, work) = (&folder.plan, folder.work());
    fs::create_dir_all(&work)?;
    if let Some(changed) = plan.workloads.iter().find(|it| it.job.is_outdated()) {
        bail!(
            "{} does different work than it did in xptibench {}; finish the run with that version, or start a new one",
            changed.name,
            plan.tool_version
        );
    }
    if !plan.needs_image() {
        return Ok(());
    }
    let Err(why) = Image::open(&work) else {
        return Ok(());
    };
    if fs::read_dir(&work)?.next().is_some() {
        say!("warning: the run's image is being replaced: {why:#}");
    }
    let requirements = plan.image_requirements();
    let install = |image: &Image| {
        image.check_meets(&requirements)?;
        if let Some(package) = Versions::from(&image.manifest).lacks(plan) {
            bail!("the other boots ran {package}, and this image has another version");
        }
        fs::remove_dir_all(&work)?;
        image.copy_to(&work)
    };
    match spare {
        Some(spare) => Image::open(spare).and_then(|image| install(&image)),
        None => image::obtain(&requirements, &plan.source, install),
    }
    .context("the run needs its image again; give `resume` a matching one with --image, or start a new run")
}
