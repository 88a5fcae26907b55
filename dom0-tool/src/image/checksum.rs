//! Checksums and digests, used to detect that a file or folder has changed.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use fs_err as fs;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    pub sha256: String,
}

impl Checksum {
    pub fn of(file: &Path) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(1 << 16, fs::File::open(file)?);
        let (mut hash, mut bytes) = (Sha256::new(), 0);
        loop {
            let block = reader.fill_buf()?;
            let length = block.len();
            if length == 0 {
                let sha256 = hex::encode(hash.finalize());
                return Ok(Self { bytes, sha256 });
            }
            hash.update(block);
            reader.consume(length);
            bytes += length as u64;
        }
    }
}

/// Returns a digest that is short enough for a folder name.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    parts.into_iter().for_each(|part| hash.update(part));
    hex::encode(&hash.finalize()[..8])
}

/// Returns a digest of every name, file and symbolic link below `folder`.
pub fn digest_of_tree(folder: &Path) -> Result<String> {
    let mut parts = Vec::new();
    for found in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let found = found?;
        let contents = match found.file_type() {
            kind if kind.is_file() => Checksum::of(found.path())?.sha256.into(),
            kind if kind.is_symlink() => fs::read_link(found.path())?.into_os_string(),
            _ => Default::default(),
        };
        let name = found.path().strip_prefix(folder)?.as_os_str();
        for part in [name, &contents] {
            parts.push([part.as_encoded_bytes(), b"\0"].concat());
        }
    }
    Ok(digest(parts))
}
