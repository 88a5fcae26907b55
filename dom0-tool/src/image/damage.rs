//! Finds an image's file that was cut short or changed, before a boot panics on it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fs_err as fs;

use super::checksum::Checksum;
use super::{GUEST, LAB, PACKED_KERNEL, archive, kernel};
use crate::sys::elf;

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is damaged: {why}; copy the whole image again, or make a new one with \
     `xptibench image build --out`",
    file.display()
)]
pub struct Damaged {
    pub file: PathBuf,
    pub why: String,
}

/// An error is a [`Damaged::why`].
pub fn check(file: &Path, recorded: Option<&Checksum>) -> Result<()> {
    ensure!(file.is_file(), "it is missing");
    let Some(recorded) = recorded else {
        ensure!(reaches_its_end(file)?, "it is cut short");
        return Ok(());
    };
    let found = Checksum::of(file)?;
    let (bytes, made) = (found.bytes, recorded.bytes);
    ensure!(
        bytes == made,
        "it has {bytes} bytes, and was made with {made}"
    );
    ensure!(found == *recorded, "its SHA-256 has changed");
    Ok(())
}

/// For a manifest with no checksums: whether the file holds all that its headers promise.
fn reaches_its_end(file: &Path) -> Result<bool> {
    let bytes = fs::read(file)?;
    Ok(match file.file_name().and_then(|name| name.to_str()) {
        Some(GUEST | LAB) => archive::is_whole(&bytes),
        Some(PACKED_KERNEL) => kernel::is_whole(&bytes),
        _ => elf::is_whole(&bytes),
    })
}
