//! The user that servers run as. PostgreSQL and Apache refuse to be root.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::builtin::Doing;

const NOBODY: u32 = 65_534;

/// `nobody` if we are root, and otherwise ourselves.
pub struct Account(Option<u32>);

impl Account {
    /// Gives `folder` to the account alone.
    pub fn owning(folder: &Path) -> io::Result<Self> {
        let id = nix::unistd::geteuid().is_root().then_some(NOBODY);
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        let account = Self(id);
        account.give(folder)?;
        Ok(account)
    }

    pub fn give(&self, path: &Path) -> io::Result<()> {
        chown(path, self.0, self.0)
            .doing(format_args!("give {} to the servers' user", path.display()))
    }

    pub fn adopt(&self, command: &mut Command) {
        if let Some(id) = self.0 {
            command.uid(id).gid(id);
        }
    }
}
