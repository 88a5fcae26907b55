//! Small text files as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::store::text::decode;

/// With plain line ends and no byte-order mark.
pub fn read(source: impl Read, largest_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take((largest_mib << 20) + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= largest_mib << 20,
        "it is larger than the limit of {largest_mib} MiB"
    );
    let text = decode(bytes);
    ensure!(!text.contains('\0'), "it is not text; save it as UTF-8");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A matrix or an xl.cfg.
pub fn read_settings(file: &Path) -> Result<String> {
    let text = File::open(file)
        .map_err(Into::into)
        .and_then(|file| read(file, 1));
    text.with_context(|| format!("cannot read {}", file.display()))
}
