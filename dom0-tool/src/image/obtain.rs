//! Finds an image in the cache by the digest of its inputs, and builds it if it is absent or damaged.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use fs_err as fs;
use itertools::Itertools;
use xptibench_workloads::Crate;

use super::apt::{self, Apt, PackageSource};
use super::cache::{self, Cache, Locked};
use super::checksum::{Checksum, digest};
use super::contents::Recipe;
use super::init::Init;
use super::{Damaged, Image, ImageRequirements, MANIFEST, Manifest, files_key};
use crate::sys::{process, say};
use crate::xen::Release;

/// The user's files live in each guest's memory, and go into one archive.
const MOST_USER_BYTES: u64 = 2 << 30;
const MOST_USER_FILES: usize = 200_000;

/// What [`obtain`] would give.
pub struct Forecast {
    /// Of the lab's hypervisor and toolstack. `None` if the image holds no Xen.
    pub xen: Option<Release>,
    /// The image, if the cache has it undamaged. Nothing keeps it from being pruned.
    pub cached: Option<Image>,
}

/// Resolves the packages from apt's lists, which it fetches if they are a day old. It downloads no
/// package, builds nothing and waits for no build.
///
/// The error may be an [`UnknownPackage`](super::UnknownPackage) or
/// [`NoPackageLists`](super::NoPackageLists), as may that of [`obtain`].
pub fn resolve_without_building(
    requirements: &ImageRequirements,
    source: &PackageSource,
) -> Result<Forecast> {
    let cache = Cache::find()?;
    let recipe = Recipe::resolve(&Apt::open(&cache, source)?, requirements)?;
    let folder = folder_for(&cache, &recipe, &Init::read()?)?;
    Ok(Forecast {
        xen: recipe.xen_release()?,
        cached: Image::open(&folder).ok(),
    })
}

/// `then` runs while nothing else can prune the image.
pub fn obtain<T>(
    requirements: &ImageRequirements,
    source: &PackageSource,
    then: impl FnOnce(&Image) -> Result<T>,
) -> Result<T> {
    let cache = Cache::find()?;
    let locked = cache.lock()?;
    apt::sweep(&cache);
    let apt = Apt::open(&cache, source)?;
    let recipe = Recipe::resolve(&apt, requirements)?;
    let init = Init::read()?;
    let folder = folder_for(&cache, &recipe, &init)?;
    let image = Image::open(&folder).or_else(|error| {
        if let Some(Damaged { file, why }) = error.downcast_ref() {
            say!("The cached {} is damaged: {why}", file.display());
        }
        cache::remove(&folder)?;
        let crates = requirements.needs.iter().flat_map(|needs| &needs.crates);
        let programs: Vec<PathBuf> = crates
            .map(|wanted| install(&cache, &locked, wanted))
            .collect::<Result<_>>()?;
        say!("Building the image");
        apt.unpack(&recipe.packages(), &locked)?;
        let scratch = locked.scratch()?;
        let made = scratch.path().join("image");
        fs::create_dir(&made)?;
        let packages = recipe.build(&apt, &init, &programs, &made)?;
        write_manifest(&made, requirements, packages)?;
        fs::rename(made, &folder)?;
        Image::open(&folder)
    })?;
    drop(apt);
    locked.prune_around(&folder)?;
    then(&image)
}

fn folder_for(cache: &Cache, recipe: &Recipe<'_>, init: &Init) -> Result<PathBuf> {
    let inputs = format!("{recipe:?} {:?}", user_files(recipe.requirements)?);
    let name = digest(init.contents().chain([inputs.as_bytes()]));
    Ok(cache.images().join(name))
}

fn write_manifest(
    folder: &Path,
    requirements: &ImageRequirements,
    packages: impl IntoIterator<Item = (String, String)>,
) -> Result<()> {
    let crates = requirements.needs.iter().flat_map(|needs| &needs.crates);
    let crates = crates.map(|built| (built.name.clone(), built.version.clone()));
    let checksum = |name: &str| Ok((name.to_owned(), Checksum::of(&folder.join(name))?));
    let manifest = Manifest {
        tool_version: env!("CARGO_PKG_VERSION").into(),
        packages: (packages.into_iter().chain(crates))
            .chain(user_files(requirements)?)
            .collect(),
        made_for: requirements.clone(),
        files: requirements.files().map(checksum).collect::<Result<_>>()?,
    };
    let text = serde_json::to_string_pretty(&manifest)?;
    Ok(fs::write(folder.join(MANIFEST), text)?)
}

/// A digest of each of the user's files and folders, under [`files_key`]. It is the same on any
/// machine that has a copy.
pub(super) fn user_files(requirements: &ImageRequirements) -> Result<BTreeMap<String, String>> {
    let (mut digests, mut count, mut bytes) = (BTreeMap::new(), 0, 0);
    for root in requirements
        .needs
        .iter()
        .flat_map(|needs| &needs.files)
        .unique()
    {
        let mut notes = Vec::new();
        for found in walkdir::WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
        {
            let found = found?;
            let meta = found.metadata()?;
            (count, bytes) = (count + 1, bytes + meta.len());
            ensure!(
                bytes <= MOST_USER_BYTES && count <= MOST_USER_FILES,
                "a matrix's `files` can hold 2 GiB in {MOST_USER_FILES} files; for more, use a guest with its own `config`"
            );
            let contents = meta.is_file().then(|| Checksum::of(found.path()));
            notes.push(format!(
                "{:?} {:o} {:?}",
                found.path().strip_prefix(root)?,
                fs::metadata(found.path())?.permissions().mode() & 0o105,
                contents.transpose()?.map(|it| it.sha256)
            ));
        }
        let entry = digests.entry(files_key(root)).or_insert_with(String::new);
        *entry += &digest(notes);
    }
    Ok(digests)
}

fn install(cache: &Cache, locked: &Locked<'_>, wanted: &Crate) -> Result<PathBuf> {
    let Crate {
        name,
        version,
        program,
    } = wanted;
    let root = cache.crates().join(format!("{name}-{version}"));
    if !cache::is_intact(&root) {
        say!("Compiling {name} {version}, which Debian lacks; this takes minutes, once");
        let scratch = locked.scratch()?;
        let made = scratch.path().join("root");
        let mut cargo = process::installed("cargo", "cargo-web")?;
        cargo
            .args(["install", "--locked", name, "--version", version, "--root"])
            .arg(&made)
            .arg("--target-dir")
            .arg(scratch.path().join("target"));
        process::run(&mut cargo, Duration::from_secs(2 * 3600))?;
        locked.keep(&made, &root)?;
    }
    Ok(root.join("bin").join(program))
}
