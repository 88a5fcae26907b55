//! A tree of our own that moves from commit to commit, so that make rebuilds only what changed.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use super::git::{Commit, Objects, output};

const INDEX: &str = "index";
/// Holds the setting that the tree was last built in.
const SETTING: &str = "setting";
/// Exists from the start of a build until all that it wrote is on disk.
const BUSY: &str = "busy";

pub struct Checkout {
    folder: PathBuf,
}

impl Checkout {
    /// What earlier builds left is kept only where make can be trusted to bring it up to date: in
    /// the same `setting`, and if the only change below `inputs` is to the contents of regular files.
    /// A new header can hide an old one, and make gives a link its target's date.
    pub fn of(
        folder: PathBuf,
        (objects, cache): (&Objects, &Path),
        commit: &Commit,
        inputs: &[&str],
        setting: &str,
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
        let in_setting =
            fs::read_to_string(checkout.folder.join(SETTING)).is_ok_and(|last| last == setting);
        // It is written again after the files are, so a checkout that is cut short is not kept.
        absent(fs::remove_file(checkout.folder.join(SETTING)))?;
        if in_setting && has_only_edits() {
            checkout.undo_killed_build()?;
        } else {
            absent(fs::remove_dir_all(&checkout.folder))?;
        }
        fs::create_dir_all(checkout.tree())?;
        git(&["read-tree", "--reset", "-u", &commit.id]).with_context(|| {
            format!(
                "cannot check out {}; a clone made with --filter lacks its files",
                commit.short()
            )
        })?;
        fs::write(checkout.folder.join(BUSY), "")?;
        checkout.sync()?;
        fs::write(checkout.folder.join(SETTING), setting)?;
        Ok(checkout)
    }

    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log")
    }

    /// make has ended by itself, well or badly.
    pub fn settle(&self) -> Result<()> {
        self.sync()?;
        Ok(fs::remove_file(self.folder.join(BUSY))?)
    }

    fn sync(&self) -> Result<()> {
        Ok(nix::unistd::syncfs(fs::File::open(&self.folder)?)?)
    }

    /// A half-written object file is newer than its source, so make would take it as it is.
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

/// For removing what may not be there.
pub(super) fn absent(removed: io::Result<()>) -> io::Result<()> {
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
