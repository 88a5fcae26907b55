//! Diskless images for guests and for the lab, made from Debian's packages.
//!
//! `apt` fetches and unpacks packages, `tree` picks files out of them, `contents` says which, and
//! `archive` packs them. `obtain` drives these and keeps the result in the `cache`. Nothing is
//! installed on this machine.

mod apt;
mod archive;
mod cache;
mod checksum;
mod contents;
mod damage;
mod hotplug;
mod init;
pub mod kernel;
mod modules;
mod obtain;
mod tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xptibench_workloads::Needs;

pub use apt::{NoPackageLists, PackageSource, UnknownPackage};
pub use archive::unpack;
pub(crate) use cache::Cache;
pub use checksum::{Checksum, digest};
pub use damage::Damaged;
pub use obtain::{Forecast, obtain, resolve_without_building};

/// The kernel as an ELF file, which boots without unpacking itself.
pub const KERNEL: &str = "vmlinux";
/// The same kernel as Debian ships it, which HVM guests need.
pub const PACKED_KERNEL: &str = "vmlinuz";
pub const GUEST: &str = "guest.cpio";
pub const XEN: &str = "xen";
/// The lab machine's initramfs. Under Xen it holds the guest's files too.
pub const LAB: &str = "lab.cpio";
const MANIFEST: &str = "image.json";

/// For every kernel that boots an image. The usual tmpfs root stops at half of the memory, and
/// drops the files that do not fit. Self-tests of ciphers take much of an emulated boot.
pub const LINUX_OPTIONS: &str = "rootfstype=ramfs cryptomgr.notests";

/// In the lab machine: where the guest's files are. `/init` knows the lab by this folder.
pub const IN_LAB: &str = "/lab";

/// The folder that holds all of xptibench's caches.
pub fn cache_folder() -> Result<PathBuf> {
    Ok(Cache::find()?.into_folder())
}

/// The QEMU that boots the lab machine: the installed one, or else the one that scripts/setup unpacked.
pub fn qemu() -> Option<PathBuf> {
    const PROGRAM: &str = "qemu-system-x86_64";
    let caches = [Cache::find().ok(), Cache::usual()].into_iter().flatten();
    let unpacked = caches.map(|cache| cache.qemu().join(PROGRAM));
    let mut places = [PROGRAM.into()].into_iter().chain(unpacked);
    places.find_map(crate::sys::process::which)
}

/// Names one of a workload's `files` in [`Manifest::packages`].
pub fn files_key(file: &Path) -> String {
    format!("files/{}", file.file_name().unwrap_or_default().display())
}

/// What an image is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRequirements {
    pub lab: bool,
    /// The lab machine runs the workloads itself, with no hypervisor.
    pub plain_linux: bool,
    pub hvm: bool,
    pub disk: bool,
    pub network: bool,
    pub needs: Vec<Needs>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Of the xptibench that is its `/init`, and so of its built-in benchmarks.
    pub tool_version: String,
    /// The version of each package or crate that gave a file, and the digest of each of the user's `files`.
    pub packages: BTreeMap<String, String>,
    pub made_for: ImageRequirements,
    /// By file name.
    pub files: BTreeMap<String, Checksum>,
}

impl ImageRequirements {
    /// Those of an image made for this, apart from its manifest.
    fn files(&self) -> impl Iterator<Item = &'static str> + use<> {
        let files = [
            (KERNEL, true),
            (PACKED_KERNEL, true),
            (GUEST, true),
            (XEN, self.lab && !self.plain_linux),
            (LAB, self.lab),
        ];
        (files.into_iter()).filter_map(|(name, there)| there.then_some(name))
    }
}

pub struct Image {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Image {
    /// Reads every file, and refuses an image in which one is missing, cut short or changed: that
    /// error is a [`Damaged`].
    pub fn open(folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let manifest = fs::read(folder.join(MANIFEST)).with_context(|| {
            format!("{shown} holds no image; make one with `xptibench image build --out`")
        })?;
        let damaged = |name: &str, why: anyhow::Error| Damaged {
            file: folder.join(name),
            why: why.to_string(),
        };
        let manifest: serde_json::Value =
            serde_json::from_slice(&manifest).map_err(|why| damaged(MANIFEST, why.into()))?;
        let made_by = manifest["tool_version"]
            .as_str()
            .unwrap_or("of no known version");
        ensure!(
            made_by == env!("CARGO_PKG_VERSION"),
            "the image in {shown} was made by xptibench {made_by}; build it again with `xptibench image build MATRIX`"
        );
        let manifest =
            Manifest::deserialize(manifest).map_err(|why| damaged(MANIFEST, why.into()))?;
        let check = |name: &&str| {
            let checked = damage::check(&folder.join(name), manifest.files.get(*name));
            checked.err().map(|why| damaged(name, why))
        };
        let names: Vec<&str> = manifest.made_for.files().collect();
        match names.par_iter().find_map_first(check) {
            Some(damaged) => Err(damaged.into()),
            None => Ok(Self {
                folder: folder.to_owned(),
                manifest,
            }),
        }
    }

    pub fn check_serves(&self, requirements: &ImageRequirements) -> Result<()> {
        let made_for = &self.manifest.made_for;
        let fix = format!(
            "the image in {} must be built again, with `xptibench image build MATRIX`",
            self.folder.display()
        );
        // The user's files are named by their paths on the machine that built the image.
        let portable = |needs: &Needs| Needs {
            files: needs
                .files
                .iter()
                .filter_map(|file| file.file_name())
                .map(PathBuf::from)
                .collect(),
            ..needs.clone()
        };
        let held: Vec<Needs> = made_for.needs.iter().map(portable).collect();
        if let Some(needs) = requirements
            .needs
            .iter()
            .find(|needs| !held.contains(&portable(needs)))
        {
            bail!("{fix}: it lacks what runs {}", needs.programs.join(", "));
        }
        let lacks = [
            (requirements.disk && !made_for.disk, "disks"),
            (requirements.network && !made_for.network, "a network"),
            (
                requirements.lab && requirements.hvm && !made_for.hvm,
                "HVM guests",
            ),
            (
                requirements.lab
                    && (!made_for.lab || requirements.plain_linux != made_for.plain_linux),
                "this lab machine",
            ),
        ];
        match lacks.into_iter().find(|(lacking, _)| *lacking) {
            Some((_, what)) => bail!("{fix}: it was not made for {what}"),
            None => Ok(()),
        }
    }

    /// Refuses an image that was made before the user's files were last edited.
    pub fn check_has_files_of(&self, requirements: &ImageRequirements) -> Result<()> {
        for (key, digest) in obtain::user_files(requirements)? {
            ensure!(
                self.manifest.packages.get(&key) == Some(&digest),
                "the image in {} must be built again, with `xptibench image build MATRIX`: its {key} is not the matrix's",
                self.folder.display()
            );
        }
        Ok(())
    }

    /// Links the files where it can. The manifest goes last, so a copy cut short is no image.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for name in self.manifest.made_for.files().chain([MANIFEST]) {
            let (from, to) = (self.folder.join(name), folder.join(name));
            ensure!(
                !to.exists(),
                "{} exists; choose another folder",
                to.display()
            );
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
        Ok(())
    }
}
