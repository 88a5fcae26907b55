//! Parses one `[NAME=]INPUT` argument of the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::InputError;
use super::names::LONGEST_NAME;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The variant name to give to all of the input's samples.
    pub name: Option<String>,
    pub path: PathBuf,
}

impl Input {
    /// An argument that names an existing path is always a path, even if it contains `=`. A name
    /// may contain `=` too, as in `xpti=off=runs/a`, so the name ends at the first `=` that is
    /// followed by an existing path.
    pub fn new(argument: &OsStr) -> Result<Self, InputError> {
        let (bytes, whole) = (argument.as_bytes(), Path::new(argument));
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        let splits = (0..bytes.len()).filter(|&at| bytes[at] == b'=');
        let mut splits = splits.map(|at| {
            let name = String::from_utf8_lossy(&bytes[..at]).trim().to_owned();
            (
                name,
                expand_tilde(Path::new(OsStr::from_bytes(&bytes[at + 1..]))),
            )
        });
        let likely = splits
            .clone()
            .next()
            .filter(|(name, _)| !name.contains('/'));
        let found = splits.find(|(_, path)| exists(path)).or(likely);
        let Some((name, path)) = found.filter(|_| !exists(whole)) else {
            return Ok(Self {
                name: None,
                path: whole.into(),
            });
        };
        let fault = match path.to_string_lossy() {
            _ if name.is_empty() => "has no name before its `=`",
            _ if name.len() > LONGEST_NAME => "has a name of over 1000 bytes",
            text if text.is_empty() => "has no path after its `=`",
            text if !exists(&path) && text.contains(['*', '?', '[']) => {
                "has a pattern, which the shell does not expand after a name; repeat the name for \
                 each input"
            }
            _ => {
                let name = Some(name);
                return Ok(Self { name, path });
            }
        };
        Err(InputError::Argument(whole.into(), fault))
    }
}

/// Expands a leading `~`, because not every shell does so after `=`.
fn expand_tilde(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) if !path.exists() => home.join(rest),
        _ => path.into(),
    }
}
