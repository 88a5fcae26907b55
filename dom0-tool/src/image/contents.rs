//! What goes into each image.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use xptibench_workloads::FILES_FOLDER;

use super::apt::{Apt, Package};
use super::archive::Entry;
use super::init::Init;
use super::modules::Modules;
use super::tree::{Picker, Tree};
use super::{GUEST, IN_LAB, ImageRequirements, KERNEL, LAB, PACKED_KERNEL, XEN, kernel};
use crate::xen::{Build, Release, toolset};

/// The lab machine reaches the results folder over 9p.
const SHARE_MODULES: [&str; 5] = ["virtio_ring", "virtio", "virtio_pci", "9pnet_virtio", "9p"];
const DOM0_MODULES: [&str; 5] = [
    "xen-evtchn",
    "xen-privcmd",
    "xenfs",
    "xen-gntdev",
    "xen-gntalloc",
];

/// What Xen's hotplug scripts call, where busybox will not do.
const HOTPLUG_PACKAGES: [&str; 7] = [
    "bash",
    "busybox",
    "coreutils",
    "iproute2",
    "mount",
    "util-linux",
    "xenstore-utils",
];
const HOTPLUG_PROGRAMS: [&str; 12] = [
    "bash",
    "busybox",
    "stat",
    "ip",
    "losetup",
    "flock",
    "xenstore-read",
    "xenstore-write",
    "xenstore-list",
    "xenstore-rm",
    "xenstore-exists",
    "readlink",
];

const SETTINGS: [(&str, &str); 3] = [
    (
        "/etc/passwd",
        "root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/false\n",
    ),
    ("/etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("/etc/hosts", "127.0.0.1 localhost guest\n"),
];

/// Every input of an image but this program.
#[derive(Debug)]
pub struct Recipe<'a> {
    pub requirements: &'a ImageRequirements,
    kernel: Package,
    /// The same as `kernel`, up to Debian 13.
    modules: Package,
    /// The hypervisor, and the packages of the lab's dom0.
    xen: Option<(Package, Vec<Package>)>,
    guest: Vec<Package>,
    /// Those of `guest` that go in whole.
    whole: Vec<Package>,
}

impl<'a> Recipe<'a> {
    pub fn resolve(apt: &Apt, requirements: &'a ImageRequirements) -> Result<Self> {
        let mut names = vec![
            "libc6".to_owned(),
            "libgcc-s1".to_owned(),
            "busybox".to_owned(),
        ];
        names.extend(
            requirements
                .needs
                .iter()
                .flat_map(|needs| needs.packages.clone()),
        );
        let whole = requirements
            .needs
            .iter()
            .filter(|needs| needs.whole_packages);
        let whole: Vec<String> = whole.flat_map(|needs| needs.packages.clone()).collect();
        let dom0 = || {
            let hypervisor = apt.behind("xen-system-amd64", "xen-hypervisor-4")?;
            let mut names = vec![apt.behind("xen-system-amd64", "xen-utils-4")?.name];
            if requirements.disk || requirements.network {
                names.extend(HOTPLUG_PACKAGES.map(String::from));
            }
            if requirements.hvm {
                names.extend(["qemu-system-xen", "seabios"].map(String::from));
            }
            anyhow::Ok((hypervisor, apt.closure(&names)?))
        };
        // Each call of apt takes up to a second, and a dry run waits for them all.
        let (xen, guest) = rayon::join(
            || (requirements.lab && !requirements.plain_linux).then(dom0),
            || anyhow::Ok((kernel_packages(apt)?, apt.closure(&names)?)),
        );
        let ((kernel, modules), guest) = guest?;
        Ok(Self {
            requirements,
            kernel,
            modules,
            xen: xen.transpose()?,
            guest,
            whole: apt.closure(&whole)?,
        })
    }

    pub fn xen_release(&self) -> Result<Option<Release>> {
        let xen = self.xen.as_ref();
        xen.map(|(hypervisor, _)| release_of(hypervisor))
            .transpose()
    }

    /// All that `build` expects to find unpacked.
    pub fn packages(&self) -> BTreeSet<&Package> {
        let xen = (self.xen.iter()).flat_map(|(hypervisor, dom0)| dom0.iter().chain([hypervisor]));
        self.guest
            .iter()
            .chain(xen)
            .chain([&self.kernel, &self.modules])
            .collect()
    }

    /// Fills `out`, and returns the version of each package that gave a file or that a workload names.
    pub fn build(
        &self,
        apt: &Apt,
        init: &Init,
        crates: &[PathBuf],
        out: &Path,
    ) -> Result<BTreeMap<String, String>> {
        let kernel_folder = apt.folder_of(&self.kernel);
        let packed = boot_file(&kernel_folder, |name| name.starts_with("vmlinuz"))?;
        let mut unpacked = kernel::unpack(&packed)?;
        if self.requirements.lab {
            super::hotplug::lower_limit(&mut unpacked);
        }
        fs::write(out.join(KERNEL), unpacked)?;
        fs::copy(packed, out.join(PACKED_KERNEL))?;
        let modules = Modules::index(&apt.folder_of(&self.modules))?;

        let tree = Tree::index(apt, &self.guest)?;
        let guest = self.guest(&tree, init, crates)?;
        let mut used: Vec<Package> = guest
            .used
            .iter()
            .copied()
            .chain([&self.kernel])
            .cloned()
            .collect();
        // A workload's version is that of the packages it names, and some of those hold only links.
        let named = || {
            self.requirements
                .needs
                .iter()
                .flat_map(|needs| &needs.packages)
        };
        used.extend(
            self.guest
                .iter()
                .filter(|package| named().any(|name| *name == package.name))
                .cloned(),
        );
        let workload_modules = self
            .requirements
            .needs
            .iter()
            .flat_map(|needs| &needs.modules);
        let write = |mut archive: super::archive::Archive, drivers: Vec<&'static str>, name| {
            let names: Vec<&str> = [
                drivers,
                workload_modules.clone().map(String::as_str).collect(),
            ]
            .concat();
            modules.add_to(&mut archive, &names)?;
            archive.write(&out.join(name))
        };
        let drivers = [
            (self.requirements.disk, "xen-blkfront"),
            (self.requirements.network, "xen-netfront"),
        ];
        write(guest.archive.clone(), wanted(&drivers), GUEST)?;

        if let Some((hypervisor, packages)) = &self.xen {
            let file = boot_file(&apt.folder_of(hypervisor), |name| {
                name.ends_with("-amd64.gz")
            })?;
            fs::write(out.join(XEN), Build::unpack(&file)?)?;
            let release = release_of(hypervisor)?;
            let tree = Tree::index(apt, packages)?;
            let dom0 = self.dom0(&tree, release, init, &modules, out)?;
            dom0.archive.write(&out.join(LAB))?;
            used.extend(dom0.used.iter().copied().chain([hypervisor]).cloned());
        } else if self.requirements.lab {
            let mut archive = guest.archive;
            archive.add(IN_LAB, Entry::Folder);
            write(
                archive,
                [
                    &SHARE_MODULES[..],
                    &wanted(&[(self.requirements.disk, "virtio_blk")]),
                ]
                .concat(),
                LAB,
            )?;
        }
        Ok(used
            .into_iter()
            .map(|package| (package.name, package.version))
            .collect())
    }

    fn guest<'t>(&self, tree: &'t Tree<'t>, init: &Init, crates: &[PathBuf]) -> Result<Picker<'t>> {
        let mut guest = base(tree, init);
        guest.take_whole(&self.whole)?;
        for needs in &self.requirements.needs {
            for program in &needs.programs {
                let built = crates.iter().any(|file| file.ends_with(program));
                if !built {
                    guest.take_program(program)?;
                }
            }
            for pattern in &needs.paths {
                guest.take_below(pattern)?;
            }
            for file in &needs.files {
                add_local(&mut guest, file, Path::new(FILES_FOLDER))?;
            }
        }
        for program in crates {
            add_local(&mut guest, program, Path::new("/usr/bin"))?;
        }
        if !self.requirements.needs.is_empty() {
            // No DT_NEEDED names libgcc_s: glibc dlopens it in pthread_exit and pthread_cancel.
            guest.take_library("libgcc_s.so.1")?;
        }
        if self.requirements.network || !self.whole.is_empty() {
            guest.take_program("busybox")?;
        }
        Ok(guest)
    }

    fn dom0<'t>(
        &self,
        tree: &'t Tree<'t>,
        release: Release,
        init: &Init,
        modules: &Modules,
        out: &Path,
    ) -> Result<Picker<'t>> {
        let ImageRequirements {
            disk, network, hvm, ..
        } = *self.requirements;
        let mut dom0 = base(tree, init);
        for program in toolset::REQUIRED.iter().chain(&toolset::OPTIONAL) {
            dom0.take_program(&release.debian_folder().join(program).to_string_lossy())?;
        }
        // A variant's toolstack brings every library but these.
        for library in toolset::GLIBC.into_iter().chain(["libgcc_s.so.1"]) {
            dom0.take_library(library)?;
        }
        dom0.archive.add("/var/run", Entry::Link("/run".into()));
        dom0.archive.add("/var/lock", Entry::Folder);
        dom0.archive.add("/run", Entry::Folder);
        dom0.archive
            .add("/etc/xen/xl.conf", Entry::Text(String::new()));
        if disk || network {
            dom0.take_below("/etc/xen/scripts")?;
            for program in HOTPLUG_PROGRAMS {
                dom0.take_program(program)?;
            }
        }
        if hvm {
            dom0.take_program("/usr/libexec/xen-qemu-system-i386")?;
            for pattern in [
                &format!("/usr/lib/xen-{release}/boot/hvmloader"),
                "/usr/share/seabios",
                "/usr/share/qemu/keymaps/en-us",
                "/usr/share/qemu/linuxboot.bin",
                "/usr/share/qemu/linuxboot_dma.bin",
                "/usr/share/qemu/kvmvapic.bin",
            ] {
                dom0.take_below(pattern)?;
            }
        }
        for name in [KERNEL, GUEST]
            .into_iter()
            .chain(hvm.then_some(PACKED_KERNEL))
        {
            dom0.archive
                .add(Path::new(IN_LAB).join(name), Entry::File(out.join(name)));
        }
        let backends = [
            (disk, "loop"),
            (disk, "xen-blkback"),
            (network, "bridge"),
            (network, "xen-netback"),
        ];
        let names = [&SHARE_MODULES[..], &DOM0_MODULES, &wanted(&backends)].concat();
        modules.add_to(&mut dom0.archive, &names)?;
        Ok(dom0)
    }
}

/// The packages with the kernel and with its modules. Later suites split `linux-image` in these two.
fn kernel_packages(apt: &Apt) -> Result<(Package, Package)> {
    let image = apt.behind("linux-image-amd64", "linux-image-")?;
    Ok(match apt.behind(&image.name, "linux-binary-") {
        Ok(binary) => (binary, apt.behind(&image.name, "linux-modules-")?),
        Err(_) => (image.clone(), image),
    })
}

fn release_of(Package { name, version }: &Package) -> Result<Release> {
    Release::parse(version).with_context(|| format!("{name} {version} names no release of Xen"))
}

fn wanted<'a>(choices: &[(bool, &'a str)]) -> Vec<&'a str> {
    choices
        .iter()
        .filter_map(|&(wanted, name)| wanted.then_some(name))
        .collect()
}

fn base<'t>(tree: &'t Tree<'t>, init: &Init) -> Picker<'t> {
    let mut picker = tree.picker();
    init.add_to(&mut picker.archive);
    for (path, text) in SETTINGS {
        picker.archive.add(path, Entry::Text(text.to_owned()));
    }
    picker
}

/// Adds a file or folder of this machine to `folder`, with any libraries that the packages have for it.
fn add_local(picker: &mut Picker<'_>, source: &Path, folder: &Path) -> Result<()> {
    for found in walkdir::WalkDir::new(source).follow_links(true) {
        let found = found?;
        let path = folder.join(
            found
                .path()
                .strip_prefix(source.parent().unwrap_or(source))?,
        );
        if found.file_type().is_file() {
            picker.take_needs_of(found.path(), &path)?;
            picker.archive.add(path, Entry::File(found.into_path()));
        } else if found.file_type().is_dir() {
            picker.archive.add(path, Entry::Folder);
        }
    }
    Ok(())
}

fn boot_file(package: &Path, is_it: impl Fn(&str) -> bool) -> Result<PathBuf> {
    let mut files = walkdir::WalkDir::new(package).into_iter().flatten();
    let found =
        files.find(|it| it.file_type().is_file() && is_it(&it.file_name().to_string_lossy()));
    Ok(found
        .with_context(|| format!("{} has nothing to boot", package.display()))?
        .into_path())
}
