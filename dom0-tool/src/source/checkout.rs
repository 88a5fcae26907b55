//! A private working tree that is moved from commit to commit, so that make rebuilds only what
//! changed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use super::git::{Commit, Objects, output};
use crate::sys::files;

const INDEX: &str = "index";
/// The file that records the toolchain, configuration and build rules of the tree's last build.
const ENVIRONMENT: &str = "setting";
/// A marker file that exists from the start of a build until all of its output is on disk.
const BUSY: &str = "busy";

pub struct Checkout {
    folder: PathBuf,
}

impl Checkout {
    /// Checks out `commit` in `folder`.
    ///
    /// The output of earlier builds is kept only if make can be trusted to update it. That requires
    /// the same `environment`, and that nothing below `inputs` changed except the contents of regular
    /// files. make would miss a new header that hides an old one, and it uses the date of a link's
    /// target.
    pub fn of(
        folder: PathBuf,
        (objects, cache): (&Objects, &Path),
        commit: &Commit,
        inputs: &[&str],
        environment: &str,
    ) -> Result<Self> {
        let checkout = Self { folder };
        let git = |args: &[&str]| {
            let mut git = objects.git(cache)?;
            git.env("GIT_WORK_TREE", checkout.tree())
                .env("GIT_INDEX_FILE", checkout.folder.join(INDEX))
                .current_dir(checkout.tree());
            output(git.args(args))
        };
        let compare = ["diff-index", "--cached", "--raw", &commit.id, "--"];
        // Each line starts with the file's two modes, and a regular file's is 100644 or 100755.
        let is_edit = |line: &str| line.starts_with(":100") && line.get(7..11) == Some(" 100");
        let has_only_edits =
            || git(&[&compare[..], inputs].concat()).is_ok_and(|it| it.lines().all(is_edit));
        let is_same_environment = fs::read_to_string(checkout.folder.join(ENVIRONMENT))
            .is_ok_and(|last| last == environment);
        // This file is rewritten after the checkout, so an interrupted checkout is discarded next
        // time.
        files::remove(&checkout.folder.join(ENVIRONMENT))?;
        if is_same_environment && has_only_edits() {
            checkout.undo_killed_build()?;
        } else {
            files::remove(&checkout.folder)?;
        }
        fs::create_dir_all(checkout.tree())?;
        git(&["read-tree", "--reset", "-u", &commit.id]).with_context(|| {
            format!(
                "cannot check out {}; a clone made with --filter lacks its files",
                commit.short()
            )
        })?;
        fs::write(checkout.folder.join(BUSY), "")?;
        files::sync_file_system(&checkout.folder)?;
        fs::write(checkout.folder.join(ENVIRONMENT), environment)?;
        Ok(checkout)
    }

    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log")
    }

    /// Records that make has exited without being killed, whether or not it succeeded.
    pub fn mark_finished(&self) -> Result<()> {
        files::sync_file_system(&self.folder)?;
        Ok(fs::remove_file(self.folder.join(BUSY))?)
    }

    /// Removes the files that a killed build wrote. A half-written object file is newer than its
    /// source, so make would consider it up to date.
    fn undo_killed_build(&self) -> Result<()> {
        let Ok(busy) = fs::metadata(self.folder.join(BUSY)) else {
            return Ok(());
        };
        for entry in walkdir::WalkDir::new(self.tree()) {
            let entry = entry?;
            if !entry.file_type().is_dir() && entry.metadata()?.modified()? >= busy.modified()? {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
