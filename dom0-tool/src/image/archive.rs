//! An initramfs: files by their absolute paths, packed as an uncompressed cpio archive.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpio::newc::{Builder, Reader, trailer};
use fs_err::{self as fs, File};

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// A file of this machine.
    File(PathBuf),
    Program(Vec<u8>),
    Text(String),
    Link(PathBuf),
    Folder,
}

#[derive(Clone, Default)]
pub struct Archive(BTreeMap<PathBuf, Entry>);

impl Archive {
    /// Adds the folders above it too. False if the path was taken.
    pub fn add(&mut self, path: impl Into<PathBuf>, entry: Entry) -> bool {
        let path = path.into();
        if self.0.contains_key(&path) {
            return false;
        }
        for folder in path
            .ancestors()
            .skip(1)
            .filter(|folder| folder.parent().is_some())
        {
            self.0.entry(folder.to_owned()).or_insert(Entry::Folder);
        }
        self.0.insert(path, entry);
        true
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        let mut out = BufWriter::new(File::create(file)?);
        for (inode, (path, entry)) in (1..).zip(&self.0) {
            let (mode, bytes) = match entry {
                Entry::File(source) => {
                    let bytes = fs::read(source)?;
                    let runs = fs::metadata(source)?.permissions().mode() & 0o100 != 0;
                    (if runs { 0o100_755 } else { 0o100_644 }, bytes)
                }
                Entry::Program(bytes) => (0o100_755, bytes.clone()),
                Entry::Text(text) => (0o100_644, text.clone().into_bytes()),
                Entry::Link(target) => (0o120_777, target.as_os_str().as_encoded_bytes().to_vec()),
                Entry::Folder => (0o040_755, Vec::new()),
            };
            let name = path.strip_prefix("/")?.to_str();
            let name =
                name.with_context(|| format!("{} is not UTF-8; rename it", path.display()))?;
            let size =
                u32::try_from(bytes.len()).with_context(|| format!("{name} is over 4 GiB"))?;
            let mut writer = Builder::new(name)
                .ino(inode)
                .mode(mode)
                .write(&mut out, size);
            writer.write_all(&bytes)?;
            writer.finish()?;
        }
        trailer(&mut out)?;
        Ok(out.into_inner()?.sync_all()?)
    }
}

/// Whether the entries lead, one to the next, to the cpio trailer. The lab's archive holds the
/// guest's, so a trailer at the end of the file would prove nothing.
pub fn is_whole(mut bytes: &[u8]) -> bool {
    while let Ok(reader) = Reader::new(bytes) {
        if reader.entry().is_trailer() {
            return true;
        }
        let Ok(rest) = reader.finish() else { break };
        bytes = rest;
    }
    false
}
