//! Determines which files belong to an input, so that a report never overwrites one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use super::{phoronix, saved};
use crate::store::{self, Folder};

/// Returns the device and inode numbers, which identify a file through any symbolic or hard link.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let found = fs::metadata(path)
        .ok()
        .filter(|it| it.is_file() || it.is_dir())?;
    Some((found.dev(), found.ino()))
}

/// Whether writing to `file` would change what `input` holds.
pub fn is_part_of(file: &Path, input: &Path) -> bool {
    let mut parts = vec![input.to_owned(), input.join(phoronix::FILE)];
    if Folder::is_at(input) {
        let walk = |name| WalkDir::new(input.join(name)).follow_links(true);
        // Ignore errors: a directory that cannot be listed cannot be read as results either.
        let entries = store::CONTENTS.into_iter().flat_map(walk).flatten();
        parts.extend(entries.map(|entry| entry.path().to_owned()));
    }
    let is_inside = || {
        Some(
            file.canonicalize()
                .ok()?
                .starts_with(input.canonicalize().ok()?),
        )
    };
    if !Folder::is_at(input) && is_inside() == Some(true) && saved::is_output(file) {
        return true;
    }
    let is_part = |path: &Path| {
        identity(path).is_some_and(|it| parts.iter().any(|part| identity(part) == Some(it)))
    };
    if file.exists() {
        return file.is_file() && is_part(file);
    }
    // A new file would be mistaken for part of the results if it is in a subdirectory of them, or
    // has a reserved name.
    let folder = Path::new(".").join(file).with_file_name("");
    let is_reserved = store::CONTENTS.iter().any(|name| file.ends_with(name));
    is_part(&folder) && (is_reserved || identity(&folder) != identity(input))
}
