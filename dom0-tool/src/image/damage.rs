//! Detects a truncated or changed file in an image, which would otherwise make a boot panic.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::checksum::Checksum;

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

/// Compares a file with its recorded checksum. An error's text is used as [`Damaged::why`].
pub fn check(file: &Path, recorded: Option<&Checksum>) -> Result<()> {
    ensure!(file.is_file(), "it is missing");
    let recorded = recorded.context("the image has no checksum of it")?;
    let found = Checksum::of(file)?;
    let (bytes, made) = (found.bytes, recorded.bytes);
    ensure!(
        bytes == made,
        "it has {bytes} bytes, and was made with {made}"
    );
    ensure!(found == *recorded, "its SHA-256 has changed");
    Ok(())
}
