//! Makes a results folder. The plan goes in last: without it the folder is no run, and a later
//! `run` may clear it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fs_err::{self as fs, File};

use super::journal::Journal;
use super::{Folder, INQUIRY, JOURNAL, LOCK, LockedFolder, PLAN, WORK, lock};
use crate::plan::{Plan, ResolvedMatrix};
use crate::sys::files::{as_argument, make_private_folder, replace_file};

pub const MATRIX: &str = "matrix.toml";
/// What is written after the lock and the journal, and before the plan.
const CONTENTS: [&str; 4] = [MATRIX, "files", WORK, "plan.xptibench-part"];

/// Whether the folder holds only what a `run` leaves when it is killed before its plan is written.
pub(super) fn is_half_made(root: &Path) -> bool {
    let is_empty_file = |name| {
        root.join(name)
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() == 0)
    };
    let has_journal = is_empty_file(JOURNAL);
    let is_ours = |entry: fs::DirEntry| {
        let name = entry.file_name();
        name == LOCK
            || has_journal && (name == JOURNAL || CONTENTS.iter().any(|ours| name == *ours))
    };
    is_empty_file(LOCK)
        && fs::read_dir(root).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_ours)))
}

pub fn check_unused(root: &Path) -> Result<()> {
    let empty = fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none());
    let shown = root.display();
    ensure!(
        !Folder::is_at(root) && !root.join(INQUIRY).exists(),
        "{shown} already holds a run; continue it with `xptibench resume {}`, or choose another --out",
        as_argument(root)
    );
    ensure!(
        empty || is_half_made(root) || root.symlink_metadata().is_err(),
        "{shown} already exists; choose another --out"
    );
    ensure!(
        root.to_str()
            .is_some_and(|name| !name.contains(char::is_control)),
        "the name {root:?} cannot be passed to xl or QEMU; choose another --out"
    );
    Ok(())
}

impl LockedFolder {
    /// `fill` adds the work folder's contents.
    pub fn create(
        root: &Path,
        resolved: &ResolvedMatrix,
        plan: Plan,
        fill: impl FnOnce(&Folder) -> Result<()>,
    ) -> Result<Self> {
        check_unused(root)?;
        let cannot = || format!("cannot make the results folder {}", root.display());
        make_private_folder(root).with_context(cannot)?;
        let lock = lock(root)?;
        // Another `run` may have had the folder since it was looked at.
        ensure!(
            !Folder::is_at(root),
            "{} already holds a run; choose another --out",
            root.display()
        );
        let folder = Folder {
            root: fs::canonicalize(root)?,
            plan,
        };
        let write = || {
            let journal = Journal::open(&folder.journal_file())?;
            for left in CONTENTS
                .map(|name| root.join(name))
                .into_iter()
                .filter(|path| path.is_dir())
            {
                fs::remove_dir_all(left)?;
            }
            fs::write(root.join(MATRIX), &resolved.matrix.text)?;
            for attachment in &resolved.attachments {
                attachment.copy_into(root)?;
            }
            fs::create_dir(folder.work())?;
            for attachment in resolved.attachments.iter().filter(|_| folder.plan.profiled) {
                attachment.keep_dwarf(&folder.work())?;
            }
            fill(&folder)?;
            nix::unistd::syncfs(File::open(root)?)?;
            replace_file(&root.join(PLAN), &serde_json::to_vec_pretty(&folder.plan)?)?;
            anyhow::Ok(journal)
        };
        // All that is in it is ours, and none of it is a result.
        let journal = write()
            .inspect_err(|_| drop(fs::remove_dir_all(root)))
            .with_context(cannot)?;
        Ok(Self {
            folder,
            journal,
            _lock: lock,
        })
    }
}
