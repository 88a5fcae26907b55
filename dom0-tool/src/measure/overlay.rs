//! Throw-away overlays, which take a guest's writes so that its disks stay as they are.
//!
//! A raw disk gets a device-mapper snapshot, and an image of another format gets a qcow2 file that is
//! backed by it. Either way the guest keeps the backend that it has in production.

use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fs_err as fs;

use crate::sys::{process, say};
use crate::xen::VirtualDisk;

const TIMEOUT: Duration = Duration::from_secs(120);
const MAPPER: &str = "/dev/mapper";
const SECTOR_BYTES: u64 = 512;
/// The unit in which a snapshot copies: one page.
const CHUNK_SECTORS: u64 = 8;

/// It is removed when dropped, which must be after its guest has gone.
pub enum Overlay {
    /// The name of a device-mapper device.
    Snapshot(String),
    Qcow2(PathBuf),
}

impl Overlay {
    /// Fails if the programs for that disk's overlay are not installed.
    pub fn check_programs(disk: &VirtualDisk) -> Result<()> {
        match disk.format.as_str() {
            "raw" => dmsetup().and(losetup()).map(drop),
            _ => qemu_img().map(drop),
        }
    }

    /// The writes go to a file of that `name` in `folder`.
    pub fn create(disk: &VirtualDisk, name: &str, folder: &Path) -> Result<Self> {
        let (origin, file) = (
            Path::new(&disk.target),
            std::path::absolute(folder.join(name))?,
        );
        let made = match disk.format.as_str() {
            "raw" => snapshot(origin, name, &file).map(|()| Self::Snapshot(name.to_owned())),
            format => qcow2(origin, format, &file).map(|()| Self::Qcow2(file)),
        };
        made.with_context(|| format!("cannot make an overlay for {}", disk.target))
    }

    /// What the guest gets in place of `disk`.
    pub fn in_place_of(&self, disk: &VirtualDisk) -> VirtualDisk {
        match self {
            Self::Snapshot(name) => disk.served_from(&Path::new(MAPPER).join(name), "raw"),
            Self::Qcow2(file) => disk.served_from(file, "qcow2"),
        }
    }

    /// Removes the snapshots that a killed run left. Their names start with `prefix`.
    pub fn remove_leftovers(prefix: &str) {
        let devices = fs::read_dir(MAPPER).into_iter().flatten().flatten();
        let names = devices.filter_map(|device| device.file_name().into_string().ok());
        (names.filter(|name| name.starts_with(prefix))).for_each(|it| drop(Self::Snapshot(it)));
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        let removed = match self {
            Self::Snapshot(name) => change_device(name, &["remove", "--retry"]),
            Self::Qcow2(file) => fs::remove_file(file).map_err(Into::into),
        };
        if let Err(error) = removed {
            say!("warning: an overlay is still there; `xptibench abort` removes it: {error:#}");
        }
    }
}

/// The snapshot is not persistent. Its loop devices, and the space in `file`, go with it.
fn snapshot(origin: &Path, name: &str, file: &Path) -> Result<()> {
    let bytes = fs::File::open(origin)?.seek(SeekFrom::End(0))?;
    fs::File::create(file)?.set_len(bytes + CHUNK_SECTORS * SECTOR_BYTES)?;
    let writes = LoopDevice::attach(file, &[]);
    fs::remove_file(file)?;
    let writes = writes?;
    let looped = match fs::metadata(origin)?.file_type().is_block_device() {
        true => None,
        false => Some(LoopDevice::attach(origin, &["--read-only"])?),
    };
    // The table cannot quote a path, and a device's own name has no space.
    let origin = fs::canonicalize(looped.as_ref().map_or(origin, |it| Path::new(&it.0)))?;
    let table = format!(
        "0 {} snapshot {} {} N {CHUNK_SECTORS}",
        bytes / SECTOR_BYTES,
        origin.display(),
        writes.0
    );
    // Without udev there is nothing to load this on demand. A failure shows in the next step.
    let _ = process::installed("modprobe", "kmod")
        .and_then(|mut it| process::run(it.arg("dm-snapshot"), TIMEOUT));
    // udev's rules would activate any volume group of the guest's that they find on the device.
    change_device(name, &["create", "--noudevrules", "--table", &table])
}

/// Runs dmsetup on a device, and then makes or removes its node, which udev is not asked to do.
fn change_device(name: &str, arguments: &[&str]) -> Result<()> {
    let changed = process::run(dmsetup()?.args(arguments).arg(name), TIMEOUT);
    changed
        .and(process::run(dmsetup()?.args(["mknodes", name]), TIMEOUT))
        .map(drop)
}

fn qcow2(origin: &Path, format: &str, file: &Path) -> Result<()> {
    // QEMU calls VHD after Virtual PC.
    let format = if format == "vhd" { "vpc" } else { format };
    let mut command = qemu_img()?;
    command.args(["create", "-f", "qcow2", "-F", format, "-b"]);
    process::run(command.arg(origin).arg(file), TIMEOUT).map(drop)
}

/// Dropping it detaches the device as soon as nothing has that open.
struct LoopDevice(String);

impl LoopDevice {
    fn attach(file: &Path, options: &[&str]) -> Result<Self> {
        let mut command = losetup()?;
        command.args(["--find", "--show"]).args(options).arg(file);
        Ok(Self(process::run(&mut command, TIMEOUT)?.trim().to_owned()))
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        if let Err(error) =
            losetup().and_then(|mut it| process::run(it.args(["-d", &self.0]), TIMEOUT))
        {
            say!("warning: {} is still attached: {error:#}", self.0);
        }
    }
}

fn dmsetup() -> Result<std::process::Command> {
    process::installed("dmsetup", "dmsetup")
}

fn losetup() -> Result<std::process::Command> {
    process::installed("losetup", "mount")
}

fn qemu_img() -> Result<std::process::Command> {
    process::installed("qemu-img", "qemu-utils")
}
