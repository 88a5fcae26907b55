//! The cache folder: its lock, how things enter it whole, and sweeping what killed builds leave.
//!
//! | Below it | Holds |
//! |---|---|
//! | `apt/` | Package lists, one folder for each [`Source`](super::Source) |
//! | `packages/`, `crates/` | Unpacked packages and compiled crates, each with its digest beside it |
//! | `images/` | Images, named by the digest of their inputs |
//! | `qemu/` | The QEMU that scripts/setup unpacks where apt cannot install one |
//! | `lab-speed` | How long the lab's last boots took here, for the next estimate |
//! | `source/` | Builds of Xen, which the `source` module keeps |
//! | `scratch/` | Work in progress, which belongs to whoever holds `lock` |

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use fs_err as fs;
use tempfile::TempDir;

use super::MANIFEST;
use super::checksum::digest_of_tree;
use crate::sys::say;

const IMAGES_KEPT: usize = 8;
/// The folder that `XPTIBENCH_CACHE` names may hold the user's files, so all of ours are in this one.
const OWN_FOLDER: &str = "xptibench-cache";
const DIGEST_END: &str = ".digest";

pub struct Cache(PathBuf);

impl Cache {
    pub fn find() -> Result<Self> {
        let chosen = variable("XPTIBENCH_CACHE").map(|place| Self(place.join(OWN_FOLDER)));
        let Self(folder) = (chosen.or_else(Self::usual))
            .context("there is no home folder; set XPTIBENCH_CACHE")?;
        let absolute = std::path::absolute(&folder)
            .with_context(|| format!("cannot find {}; set XPTIBENCH_CACHE", folder.display()))?;
        Ok(Self(absolute))
    }

    /// Where it is without `XPTIBENCH_CACHE`.
    pub fn usual() -> Option<Self> {
        let in_home = || Some(std::env::home_dir()?.join(".cache"));
        let caches = variable("XDG_CACHE_HOME").or_else(in_home)?;
        Some(Self(caches.join("xptibench")))
    }

    pub fn into_folder(self) -> PathBuf {
        self.0
    }

    pub fn apt(&self) -> PathBuf {
        self.0.join("apt")
    }

    pub fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    pub fn crates(&self) -> PathBuf {
        self.0.join("crates")
    }

    pub fn lab_speed(&self) -> PathBuf {
        self.0.join("lab-speed")
    }

    pub fn images(&self) -> PathBuf {
        self.0.join("images")
    }

    pub fn qemu(&self) -> PathBuf {
        self.0.join("qemu")
    }

    fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// Waits for the right to build, and sweeps up after whoever had it last.
    pub fn lock(&self) -> Result<Locked<'_>> {
        for folder in [
            self.packages(),
            self.crates(),
            self.images(),
            self.scratch(),
        ] {
            fs::create_dir_all(folder).context("cannot make the cache; set XPTIBENCH_CACHE")?;
        }
        let lock = fs::File::create(self.0.join("lock"))?;
        if lock.try_lock().is_err() {
            say!("Waiting for another xptibench to finish with the image cache");
            lock.lock()?;
        }
        sweep(&self.scratch(), |_| true);
        sweep(&self.images(), |image| {
            image.ends_with("part") || !image.join(MANIFEST).exists()
        });
        for folder in [self.packages(), self.crates()] {
            sweep(&folder, |path| {
                match path.to_str().and_then(|path| path.strip_suffix(DIGEST_END)) {
                    Some(entry) => !Path::new(entry).exists(),
                    None => !digest_file(path).exists(),
                }
            });
        }
        Ok(Locked {
            cache: self,
            _lock: lock,
        })
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

pub struct Locked<'a> {
    cache: &'a Cache,
    _lock: fs::File,
}

impl Locked<'_> {
    /// Each has a new name, since a killed build's apt or cargo may still be writing to the last.
    pub fn scratch(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(self.cache.scratch())?)
    }

    /// Moves the folder `made` to `entry`, with the digest that [`is_intact`] checks.
    pub fn keep(&self, made: &Path, entry: &Path) -> Result<()> {
        remove(entry)?;
        fs::write(digest_file(entry), digest_of_tree(made)?)?;
        Ok(fs::rename(made, entry)?)
    }

    /// Marks `image` as just used, and removes those that have gone unused for longest.
    pub fn prune_around(&self, image: &Path) -> Result<()> {
        fs::File::open(image)?.set_modified(SystemTime::now())?;
        let dated =
            |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let entries = fs::read_dir(self.cache.images())?.flatten();
        let mut others: Vec<_> = entries.filter_map(dated).collect();
        others.retain(|(_, folder)| folder != image);
        others.sort();
        for (_, folder) in others.iter().rev().skip(IMAGES_KEPT - 1) {
            remove(folder)?;
        }
        Ok(())
    }
}

fn digest_file(entry: &Path) -> PathBuf {
    let mut name = entry.as_os_str().to_owned();
    name.push(DIGEST_END);
    name.into()
}

/// Whether a package or crate is there, and as it was when it was kept.
pub fn is_intact(entry: &Path) -> bool {
    fs::read_to_string(digest_file(entry))
        .is_ok_and(|kept| digest_of_tree(entry).is_ok_and(|found| found == kept))
}

/// A file or a whole folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// What cannot be removed only wastes room, so it stops no build.
pub fn sweep(folder: &Path, is_left_over: impl Fn(&Path) -> bool) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for path in entries.map(|entry| entry.path()) {
        if is_left_over(&path)
            && let Err(error) = remove(&path)
        {
            say!("warning: cannot sweep the cache: {error}");
        }
    }
}
