//! Reads the user's git repository. No command here writes to its working tree, index, refs or
//! objects.

use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::digest;
use crate::sys::{files, process};

/// The revision name that means the working tree with its uncommitted changes.
pub const UNCOMMITTED: &str = "WORKTREE";
const TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub parents: Vec<String>,
    /// Whether this is a snapshot of the working tree, which the user's repository does not
    /// contain.
    pub uncommitted: bool,
}

impl Commit {
    /// Returns the id abbreviated to 12 digits, as in Xen's `Fixes:` tags.
    pub fn short(&self) -> &str {
        self.id.get(..12).unwrap_or(&self.id)
    }

    /// Returns the id to store in results. Like Xen's changeset string, uncommitted work is
    /// `HEAD-dirty`, with HEAD's full id.
    pub fn recorded_id(&self) -> String {
        match self.parents.first().filter(|_| self.uncommitted) {
            Some(head) => format!("{head}-dirty"),
            None => self.id.clone(),
        }
    }
}

/// Two or more commits, oldest first. Each is the first parent of the next.
pub type Range = Vec<Commit>;

/// A repository's object store, which is all that a build needs from the repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects {
    folder: PathBuf,
    format: String,
}

pub struct Repository {
    pub path: PathBuf,
    pub objects: Objects,
    /// A bare repository in the cache, which receives every object that git writes.
    private: PathBuf,
}

/// Returns a git command without the environment variables through which a hook or `git rebase
/// --exec` would select another repository.
fn git() -> Result<Command> {
    let mut git = process::installed("git", "git")?;
    let variables = "DIR WORK_TREE INDEX_FILE COMMON_DIR OBJECT_DIRECTORY PREFIX NAMESPACE";
    for name in variables.split(' ') {
        git.env_remove(format!("GIT_{name}"));
    }
    git.env("GIT_OPTIONAL_LOCKS", "0")
        .env("GIT_NO_LAZY_FETCH", "1");
    for setting in [
        "core.hooksPath=/dev/null",
        "core.fsmonitor=false",
        "core.splitIndex=false",
    ] {
        git.args(["-c", setting]);
    }
    Ok(git)
}

/// Runs git and returns its output without the final newline. An error quotes git's stderr.
pub(super) fn output(git: &mut Command) -> Result<String> {
    let finished = process::finish(git, TIMEOUT)?;
    ensure!(
        finished.status.success(),
        "git says: {}",
        process::last_lines(&finished.stderr, 6)
    );
    let text = String::from_utf8_lossy(&finished.stdout);
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

impl Objects {
    /// Returns a bare repository in the cache that has this object store as an alternate. It is
    /// created on first use.
    fn private_repository(&self, cache: &Path) -> Result<PathBuf> {
        ensure!(
            self.folder.is_dir(),
            "{} is gone; put the repository back",
            self.folder.display()
        );
        let path = self.folder.as_os_str().as_encoded_bytes();
        let private = cache.join("source/git").join(digest([path]));
        if !private.exists() {
            let all = private.with_file_name("");
            fs::create_dir_all(&all).context("cannot make the cache; set XPTIBENCH_CACHE")?;
            let made = tempfile::tempdir_in(all)?;
            let format = format!("--object-format={}", self.format);
            let init = ["init", "--quiet", "--bare", "--template=", &format];
            output(git()?.args(init).arg(made.path()))?;
            fs::write(
                made.path().join("objects/info/alternates"),
                [path, b"\n"].concat(),
            )?;
            files::sync_file_system(made.path())?;
            // Another process may have created it first.
            if let Err(error) = fs::rename(made.path(), &private) {
                ensure!(private.exists(), error);
            }
        }
        Ok(private)
    }

    /// Returns a git command for the private repository. It ignores the user's git configuration,
    /// which could change the contents of checked-out files.
    pub(super) fn git(&self, cache: &Path) -> Result<Command> {
        let mut git = git()?;
        git.env("GIT_DIR", self.private_repository(cache)?)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        Ok(git)
    }

    /// Runs `git ls-tree` on a commit.
    fn ls_tree(
        &self,
        cache: &Path,
        commit: &Commit,
        flags: &[&str],
        paths: &[&str],
    ) -> Result<String> {
        let mut git = self.git(cache)?;
        git.args(["ls-tree", "--full-tree"]).args(flags);
        output(git.args(["--end-of-options", &commit.id]).args(paths))
            .with_context(|| format!("cannot read commit {}", commit.short()))
    }

    /// Returns one line for each of `paths` that the commit has. A line includes the object id, so
    /// it changes whenever the path's contents do.
    pub(super) fn listing(&self, cache: &Path, commit: &Commit, paths: &[&str]) -> Result<String> {
        self.ls_tree(cache, commit, &[], paths)
    }

    /// Returns the listing of all makefiles below `folder`.
    pub(super) fn makefiles(&self, cache: &Path, commit: &Commit, folder: &str) -> Result<String> {
        let all = self.ls_tree(cache, commit, &["-r"], &[folder])?;
        let is_makefile = |line: &&str| line.contains("/Makefile") || line.ends_with(".mk");
        Ok(all.lines().filter(is_makefile).collect())
    }

    /// Returns the [`listing`](Self::listing) of `paths` and of the targets of all symbolic links
    /// below them.
    pub(super) fn listing_through_links(
        &self,
        cache: &Path,
        commit: &Commit,
        paths: &[&str],
    ) -> Result<String> {
        let all = self.ls_tree(cache, commit, &["-rz"], &[])?;
        // 120000 is git's file mode for a symbolic link.
        let links = all
            .split('\0')
            .filter_map(|line| line.strip_prefix("120000 ")?.split_once('\t'));
        let mut links: Vec<&Path> = links.map(|(_, name)| Path::new(name)).collect();
        let mut reached: Vec<String> = paths.iter().map(|&path| path.into()).collect();
        let overlaps = |link: &Path, path: &String| {
            link.starts_with(path) || Path::new(path).starts_with(link)
        };
        while let Some(at) =
            (links.iter()).position(|link| reached.iter().any(|it| overlaps(link, it)))
        {
            let link = links.swap_remove(at);
            let target = self.file(cache, commit, &link.to_string_lossy())?;
            reached.push(link.to_string_lossy().into());
            reached.extend(normalize_in_tree(&link.with_file_name(target.trim_end())));
        }
        let reached: Vec<&str> = reached.iter().map(String::as_str).collect();
        self.listing(cache, commit, &reached)
    }

    pub(super) fn file(&self, cache: &Path, commit: &Commit, path: &str) -> Result<String> {
        let name = format!("{}:{path}", commit.id);
        let show = ["cat-file", "blob", "--end-of-options", &name];
        output(self.git(cache)?.args(show))
    }
}

/// Resolves `..` in a relative path. Returns `None` if the path leads out of the repository.
fn normalize_in_tree(path: &Path) -> Option<String> {
    let mut plain = PathBuf::from(".");
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir if plain != Path::new(".") => drop(plain.pop()),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(plain.to_string_lossy().trim_start_matches("./").into())
}

impl Repository {
    pub fn open(path: &Path, cache: &Path) -> Result<Self> {
        let ask = |question: &[&str]| {
            output(git()?.arg("-C").arg(path).arg("rev-parse").args(question))
                .with_context(|| format!("{} is not a readable git repository", path.display()))
        };
        let objects = Objects {
            folder: fs::canonicalize(path.join(ask(&["--git-path", "objects"])?))?,
            format: ask(&["--show-object-format"])?,
        };
        Ok(Self {
            path: fs::canonicalize(path)?,
            private: objects.private_repository(cache)?,
            objects,
        })
    }

    fn git(&self) -> Result<Command> {
        let mut git = git()?;
        git.arg("-C")
            .arg(&self.path)
            .env("GIT_OBJECT_DIRECTORY", self.private.join("objects"));
        Ok(git)
    }

    /// Resolves a revision, which is any name that git accepts or [`UNCOMMITTED`]. The commit must
    /// be a Xen tree.
    pub fn commit(&self, revision: &str) -> Result<Commit> {
        let id = match revision {
            UNCOMMITTED => self.snapshot().context("cannot read the uncommitted work")?,
            _ => self.verify(revision).and_then(|id| self.verify(&format!("{id}^{{commit}}"))).with_context(|| {
                format!(
                    "{revision:?} is not a commit of {}; give a hash, a branch, a tag or {UNCOMMITTED}",
                    self.path.display()
                )
            })?,
        };
        ensure!(
            self.verify(&format!("{id}:xen/Makefile")).is_some(),
            "{revision:?} of {} has no xen/Makefile; name a clone of Xen",
            self.path.display()
        );
        let found = self.list(&["--max-count=1", &id])?.pop();
        Ok(Commit {
            uncommitted: revision == UNCOMMITTED,
            ..found.with_context(|| format!("git does not list {id}"))?
        })
    }

    fn verify(&self, name: &str) -> Option<String> {
        let verify = ["rev-parse", "--verify", "--quiet", "--end-of-options", name];
        let id = output(self.git().ok()?.args(verify)).ok()?;
        // git also accepts `^name`, and then prints `^id`.
        (!id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
    }

    /// Lists the selected commits along first parents, oldest first.
    fn list(&self, selection: &[&str]) -> Result<Vec<Commit>> {
        let list = [
            "rev-list",
            "--first-parent",
            "--reverse",
            "--encoding=UTF-8",
            "--format=%P%x00%s",
        ];
        Ok(parse_list(&output(
            self.git()?.args(list).args(selection).arg("--"),
        )?))
    }

    /// Returns the commits of `base..tip`, preceded by the parent of the first one. As in git,
    /// `base` may have gained commits since `tip` branched from it.
    pub fn series(&self, base: &Commit, tip: &Commit) -> Result<Range> {
        let mut commits = self.list(&[&tip.id, &format!("^{}", base.id)])?;
        let Some(first) = commits.first() else {
            bail!(
                "{} has no commit that {} lacks; name the older commit first",
                tip.short(),
                base.short()
            );
        };
        let parent = first.parents.first().with_context(|| {
            format!(
                "{} and {} share no history here; in a shallow clone, fetch more of it",
                base.short(),
                tip.short()
            )
        })?;
        commits.insert(0, self.commit(parent)?);
        commits.pop();
        commits.push(tip.clone());
        Ok(commits)
    }

    /// Returns the commits from `first` to `last`, including both.
    pub fn between(&self, first: &Commit, last: &Commit) -> Result<Range> {
        let commits = self.series(first, last)?;
        ensure!(
            commits[0].id == first.id,
            "the first parents of {} do not lead back to {}; start from {}, where they diverge",
            last.short(),
            first.short(),
            commits[0].short()
        );
        Ok(commits)
    }

    /// Commits everything that `git add --all` would stage, as a child of HEAD, using a copy of the
    /// index. The author and date are fixed, so the same changes always give the same commit.
    fn snapshot(&self) -> Result<String> {
        let scratch = tempfile::tempdir_in(&self.private)?;
        let index = scratch.path().join("index");
        let user_index = output(self.git()?.args(["rev-parse", "--git-path", "index"]))?;
        let user_index = self.path.join(user_index);
        if user_index.exists() {
            fs::copy(&user_index, &index)?;
            // Keep the index's date: git trusts an entry only if its file is older than the index.
            std::fs::File::open(&index)?.set_modified(fs::metadata(&user_index)?.modified()?)?;
        }
        let run = |args: &[&str]| {
            let mut git = self.git()?;
            for role in ["AUTHOR", "COMMITTER"] {
                git.env(format!("GIT_{role}_NAME"), "xptibench")
                    .env(format!("GIT_{role}_EMAIL"), "")
                    .env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
            }
            output(git.env("GIT_INDEX_FILE", &index).args(args))
        };
        run(&["add", "--all"])?;
        let tree = run(&["write-tree"])?;
        let commit_tree = ["commit-tree", "--no-gpg-sign", "-p", "HEAD"];
        run(&[&commit_tree[..], &["-m", "Uncommitted work", &tree]].concat())
    }
}

/// Parses `git rev-list` output. Each commit has two lines: `commit ID`, then its parents and its
/// subject separated by a NUL.
fn parse_list(text: &str) -> Vec<Commit> {
    let mut lines = text.split('\n');
    std::iter::from_fn(|| {
        let id = lines.next()?.strip_prefix("commit ")?;
        let (parents, subject) = lines.next()?.split_once('\0')?;
        Some(Commit {
            id: id.to_owned(),
            subject: subject.chars().take(200).collect(),
            parents: parents.split_whitespace().map(String::from).collect(),
            uncommitted: false,
        })
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_subject_cannot_pass_for_a_commit(
            subjects in prop::collection::vec("(commit [0-9a-f]{4})?[^\n\0]{0,40}", 0..6)
        ) {
            let entries = subjects.iter().enumerate();
            let entries = entries.map(|(id, subject)| format!("commit {id}\na b\0{subject}"));
            let commits = parse_list(&entries.collect::<Vec<_>>().join("\n"));
            let read: Vec<&String> = commits.iter().map(|commit| &commit.subject).collect();
            prop_assert_eq!(read, subjects.iter().collect::<Vec<_>>());
            prop_assert!(commits.iter().all(|commit| commit.parents == ["a", "b"]));
        }
    }
}
