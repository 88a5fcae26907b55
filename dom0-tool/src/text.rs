//! Text files as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

/// With plain line ends and no byte-order mark.
pub fn read(file: &Path, largest_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take((largest_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= largest_mib << 20, "it is larger than the limit of {largest_mib} MiB");
    // A byte-order mark overrides the guess, as in the UTF-16 that PowerShell saves.
    let guess = match str::from_utf8(&bytes) {
        Ok(_) => encoding_rs::UTF_8,
        Err(_) => encoding_rs::WINDOWS_1252,
    };
    let (text, ..) = guess.decode(&bytes);
    ensure!(!text.contains('\0'), "it is not text; save it as UTF-8");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
