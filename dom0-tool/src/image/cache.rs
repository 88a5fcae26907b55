//! Keeps images under the digest of their inputs, and builds one when there is none.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use xptibench_agent::protocol;
use xptibench_workloads::Crate;

use super::apt::{Apt, Source};
use super::contents::Recipe;
use super::own::Own;
use super::{Image, MANIFEST, Manifest, Wants};
use crate::sys::say;
use crate::sys::{elf, process};

const IMAGES_KEPT: usize = 8;
/// The user's files live in each guest's memory, and go into one archive.
const MOST_OWN_BYTES: u64 = 2 << 30;
const MOST_OWN_FILES: usize = 200_000;

/// `then` runs while nothing else can prune the image.
pub fn obtain<T>(
    wants: &Wants,
    source: &Source,
    then: impl FnOnce(&Image) -> Result<T>,
) -> Result<T> {
    let cache = cache_folder()?;
    let images = cache.join("images");
    fs::create_dir_all(&images)
        .with_context(|| format!("cannot make {}; set XPTIBENCH_CACHE", images.display()))?;
    let lock = File::create(cache.join("lock"))?;
    if lock.try_lock().is_err() {
        say!("Waiting for another xptibench to finish with the image cache");
        lock.lock()?;
    }
    let apt = Apt::open(&cache, source)?;
    let recipe = Recipe::resolve(&apt, wants)?;
    let own = Own::read()?;
    let inputs = format!("{recipe:?} {}", own_files(wants)?);
    let folder = images.join(digest(
        own.0
            .iter()
            .map(|(_, bytes)| &bytes[..])
            .chain([inputs.as_bytes()]),
    ));
    if Image::open(&folder).is_err() {
        let crates = || wants.needs.iter().flat_map(|needs| &needs.crates);
        let programs: Vec<PathBuf> = crates()
            .map(|wanted| install(&cache, wanted))
            .collect::<Result<_>>()?;
        say!("Building the image");
        let part = images.join("part");
        for stale in [&part, &folder].into_iter().filter(|path| path.exists()) {
            fs::remove_dir_all(stale)?;
        }
        fs::create_dir(&part)?;
        let mut packages = recipe.build(&apt, &own, &programs, &part)?;
        packages.extend(crates().map(|built| (built.name.clone(), built.version.clone())));
        let manifest = Manifest {
            tool_version: env!("CARGO_PKG_VERSION").into(),
            protocol: protocol::VERSION,
            packages,
            made_for: wants.clone(),
        };
        fs::write(
            part.join(MANIFEST),
            serde_json::to_string_pretty(&manifest)?,
        )?;
        fs::rename(part, &folder)?;
    }
    File::open(&folder)?.set_modified(SystemTime::now())?;
    prune(&images)?;
    then(&Image::open(&folder)?)
}

fn cache_folder() -> Result<PathBuf> {
    let set = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let usual = || {
        Some(
            set("XDG_CACHE_HOME")
                .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
                .join("xptibench"),
        )
    };
    let folder = set("XPTIBENCH_CACHE").or_else(usual);
    Ok(std::path::absolute(folder.context(
        "there is no home folder; set XPTIBENCH_CACHE",
    )?)?)
}

pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    parts.into_iter().for_each(|part| hash.update(part));
    elf::hex(&hash.finalize()[..8])
}

/// Changes whenever one of the user's files does.
fn own_files(wants: &Wants) -> Result<String> {
    let (mut notes, mut bytes) = (Vec::new(), 0);
    for root in wants.needs.iter().flat_map(|needs| &needs.files) {
        for found in walkdir::WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
        {
            let found = found?;
            let meta = found.metadata()?;
            bytes += meta.len();
            notes.push(format!(
                "{:?} {} {:?} {:?}",
                found.path(),
                meta.len(),
                meta.modified()?,
                meta.permissions()
            ));
            ensure!(
                bytes <= MOST_OWN_BYTES && notes.len() <= MOST_OWN_FILES,
                "a matrix's `files` can hold 2 GiB in {MOST_OWN_FILES} files; for more, use a guest with its own `config`"
            );
        }
    }
    Ok(digest(notes))
}

fn install(cache: &Path, wanted: &Crate) -> Result<PathBuf> {
    let Crate {
        name,
        version,
        program,
    } = wanted;
    let root = cache.join("crates").join(format!("{name}-{version}"));
    let file = root.join("bin").join(program);
    if !file.exists() {
        say!("Compiling {name} {version}, which Debian lacks; this takes minutes, once");
        let mut cargo = process::installed("cargo", "cargo-web")?;
        cargo
            .args(["install", "--locked", name, "--version", version, "--root"])
            .arg(&root);
        process::run(&mut cargo, Duration::from_secs(2 * 3600))?;
    }
    Ok(file)
}

fn prune(images: &Path) -> Result<()> {
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut folders: Vec<_> = fs::read_dir(images)?.flatten().filter_map(dated).collect();
    folders.sort();
    for (_, folder) in folders.iter().rev().skip(IMAGES_KEPT) {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
