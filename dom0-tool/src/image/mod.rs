//! Diskless images for guests and for the lab, made from Debian's packages.
//!
//! `apt` fetches and unpacks packages, `tree` picks files out of them, `contents` says which, and
//! `archive` packs them. Nothing is installed on this machine.

mod apt;
mod archive;
mod cache;
mod contents;
pub mod kernel;
mod modules;
mod own;
mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use xptibench_agent::protocol;
use xptibench_workloads::Needs;

use crate::plan::{GuestType, Variant, Workload};
pub use apt::Source;
pub use cache::obtain;

/// The kernel as an ELF file, which boots without unpacking itself.
pub const KERNEL: &str = "vmlinux";
/// The same kernel as Debian ships it, which HVM guests need.
pub const PACKED_KERNEL: &str = "vmlinuz";
pub const GUEST: &str = "guest.cpio";
pub const XEN: &str = "xen";
/// The lab machine's own initramfs. Under Xen it holds the guest's files too.
pub const LAB: &str = "lab.cpio";
const MANIFEST: &str = "image.json";

/// For every kernel that boots an image. The usual tmpfs root stops at half of the memory, and
/// drops the files that do not fit. Self-tests of ciphers take much of an emulated boot.
pub const LINUX_OPTIONS: &str = "rootfstype=ramfs cryptomgr.notests";

/// In the lab machine: where the guest's files are. `/init` knows the lab by this folder.
pub const IN_LAB: &str = "/lab";

/// What an image is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wants {
    pub lab: bool,
    /// The lab machine runs the workloads itself, with no hypervisor.
    pub plain_linux: bool,
    pub hvm: bool,
    pub disk: bool,
    pub network: bool,
    pub needs: Vec<Needs>,
}

impl Wants {
    pub fn new(workloads: &[Workload], variants: &[Variant], lab: bool) -> Self {
        let jobs = || workloads.iter().map(|workload| &workload.job);
        let has = |kind| variants.iter().any(|variant| variant.guest.kind == kind);
        let mut needs: Vec<Needs> = jobs().map(|job| job.needs()).collect();
        needs.retain(|needs| *needs != Needs::default());
        needs.sort_by_cached_key(|needs| format!("{needs:?}"));
        needs.dedup();
        Self {
            lab,
            plain_linux: has(GuestType::None),
            hvm: has(GuestType::Hvm),
            disk: jobs().any(|job| job.scratch_disk().is_some()),
            network: jobs().any(|job| job.peer().is_some()),
            needs,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Of the xptibench that is its `/init`, and so of its built-in benchmarks.
    pub tool_version: String,
    pub protocol: u32,
    /// The version of each package or crate that gave a file.
    pub packages: BTreeMap<String, String>,
    pub made_for: Wants,
}

pub struct Image {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Image {
    pub fn open(folder: &Path) -> Result<Self> {
        let manifest = fs::read(folder.join(MANIFEST))
            .map_err(anyhow::Error::from)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .with_context(|| {
                let folder = folder.display();
                format!("{folder} holds no image; make one with `xptibench image build --out`")
            })?;
        let image = Self {
            folder: folder.to_owned(),
            manifest,
        };
        if let Some(name) = image.files().find(|name| !folder.join(name).is_file()) {
            bail!(
                "the image in {} lacks {name}; copy the whole folder",
                folder.display()
            );
        }
        Ok(image)
    }

    fn files(&self) -> impl Iterator<Item = &'static str> + use<> {
        let Wants {
            lab, plain_linux, ..
        } = self.manifest.made_for;
        let files = [
            (KERNEL, true),
            (PACKED_KERNEL, true),
            (GUEST, true),
            (XEN, lab && !plain_linux),
            (LAB, lab),
            (MANIFEST, true),
        ];
        files
            .into_iter()
            .filter_map(|(name, there)| there.then_some(name))
    }

    pub fn check_serves(&self, wants: &Wants) -> Result<()> {
        let Manifest {
            tool_version,
            made_for,
            ..
        } = &self.manifest;
        let fix = format!(
            "the image in {} must be built again, with `xptibench image build MATRIX`",
            self.folder.display()
        );
        // The lab's /init reads the plan, and a guest's only speaks the protocol.
        let same_version = tool_version == env!("CARGO_PKG_VERSION");
        ensure!(
            self.manifest.protocol == protocol::VERSION && (same_version || !wants.lab),
            "{fix}: it was made by xptibench {tool_version}"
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
        if let Some(needs) = wants
            .needs
            .iter()
            .find(|needs| !held.contains(&portable(needs)))
        {
            bail!("{fix}: it lacks what runs {}", needs.programs.join(", "));
        }
        let lacks = [
            (wants.disk && !made_for.disk, "disks"),
            (wants.network && !made_for.network, "a network"),
            (wants.lab && wants.hvm && !made_for.hvm, "HVM guests"),
            (
                wants.lab && (!made_for.lab || wants.plain_linux != made_for.plain_linux),
                "this lab machine",
            ),
        ];
        match lacks.into_iter().find(|(lacking, _)| *lacking) {
            Some((_, what)) => bail!("{fix}: it was not made for {what}"),
            None => Ok(()),
        }
    }

    /// Links the files where it can. The manifest goes last, so a copy cut short is no image.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        for name in self.files() {
            let (from, to) = (self.folder.join(name), folder.join(name));
            ensure!(
                !to.exists(),
                "{} exists; choose another folder",
                to.display()
            );
            fs::hard_link(&from, &to)
                .or_else(|_| fs::copy(&from, &to).map(drop))
                .with_context(|| format!("cannot write {}", to.display()))?;
        }
        Ok(())
    }
}
