//! Reads the user's repository. No command here writes to its tree, index, refs or objects.

use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::digest;
use crate::sys::process;

/// The revision that stands for the working tree as it is now.
pub const UNCOMMITTED: &str = "WORKTREE";
pub(super) const LIMIT: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub parents: Vec<String>,
    /// It was made of the working tree, and the user's repository does not have it.
    pub uncommitted: bool,
}

impl Commit {
    /// As long as Xen's `Fixes:` tags have it.
    pub fn short(&self) -> &str {
        self.id.get(..12).unwrap_or(&self.id)
    }

    /// As Xen's own changeset names it.
    pub fn for_the_record(&self) -> String {
        match self.parents.first().filter(|_| self.uncommitted) {
            Some(head) => format!("{head}-dirty"),
            None => self.id.clone(),
        }
    }
}

/// Commits in order, each the first parent of the next. There are two or more.
pub type Range = Vec<Commit>;

/// Where a repository keeps its contents. That is all a build needs of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects {
    folder: PathBuf,
    format: String,
}

pub struct Repository {
    pub path: PathBuf,
    pub objects: Objects,
    /// Takes whatever git writes.
    ours: PathBuf,
}

/// Without the variables by which a hook or `git rebase --exec` would point it elsewhere.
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

/// Its output without the last line end, or else its own words.
pub(super) fn output(git: &mut Command) -> Result<String> {
    let finished = process::finish(git, LIMIT)?;
    ensure!(
        finished.status.success(),
        "git says: {}",
        process::last_lines(&finished.stderr, 6)
    );
    let text = String::from_utf8_lossy(&finished.stdout);
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

impl Objects {
    /// Makes our bare repository that borrows these objects, unless the cache has it.
    fn borrower(&self, cache: &Path) -> Result<PathBuf> {
        ensure!(
            self.folder.is_dir(),
            "{} is gone; put the repository back",
            self.folder.display()
        );
        let path = self.folder.as_os_str().as_encoded_bytes();
        let ours = cache.join("source/git").join(digest([path]));
        if !ours.exists() {
            let all = ours.with_file_name("");
            fs::create_dir_all(&all).context("cannot make the cache; set XPTIBENCH_CACHE")?;
            let made = tempfile::tempdir_in(all)?;
            let format = format!("--object-format={}", self.format);
            let init = ["init", "--quiet", "--bare", "--template=", &format];
            output(git()?.args(init).arg(made.path()))?;
            fs::write(
                made.path().join("objects/info/alternates"),
                [path, b"\n"].concat(),
            )?;
            nix::unistd::syncfs(fs::File::open(made.path())?)?;
            // Another process may have got there first.
            if let Err(error) = fs::rename(made.path(), &ours) {
                ensure!(ours.exists(), error);
            }
        }
        Ok(ours)
    }

    /// git in our own repository, where none of the user's settings can change a file's contents.
    pub(super) fn git(&self, cache: &Path) -> Result<Command> {
        let mut git = git()?;
        git.env("GIT_DIR", self.borrower(cache)?)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        Ok(git)
    }

    /// A line for each of `paths` that the commit has, which changes whenever its contents do.
    pub(super) fn listing(&self, cache: &Path, commit: &Commit, paths: &[&str]) -> Result<String> {
        let list = ["ls-tree", "--full-tree", "--end-of-options", &commit.id];
        output(self.git(cache)?.args(list).args(paths))
            .with_context(|| format!("cannot read commit {}", commit.short()))
    }

    /// The part of a recursive listing that is makefiles.
    pub(super) fn makefiles(&self, cache: &Path, commit: &Commit, folder: &str) -> Result<String> {
        let list = [
            "ls-tree",
            "-r",
            "--full-tree",
            "--end-of-options",
            &commit.id,
            folder,
        ];
        let all = output(self.git(cache)?.args(list))?;
        let is_makefile = |line: &&str| line.contains("/Makefile") || line.ends_with(".mk");
        Ok(all.lines().filter(is_makefile).collect())
    }

    /// The [`listing`](Self::listing) of `paths`, and of all that the symbolic links below them lead to.
    pub(super) fn listing_through_links(
        &self,
        cache: &Path,
        commit: &Commit,
        paths: &[&str],
    ) -> Result<String> {
        let list = [
            "ls-tree",
            "-rz",
            "--full-tree",
            "--end-of-options",
            &commit.id,
        ];
        let all = output(self.git(cache)?.args(list))?;
        let links = all
            .split('\0')
            .filter_map(|line| line.strip_prefix("120000 ")?.split_once('\t'));
        let mut links: Vec<&Path> = links.map(|(_, name)| Path::new(name)).collect();
        let mut reached: Vec<String> = paths.iter().map(|&path| path.into()).collect();
        let is_near = |link: &Path, path: &String| {
            link.starts_with(path) || Path::new(path).starts_with(link)
        };
        while let Some(at) =
            (links.iter()).position(|link| reached.iter().any(|it| is_near(link, it)))
        {
            let link = links.swap_remove(at);
            let target = self.file(cache, commit, &link.to_string_lossy())?;
            reached.push(link.to_string_lossy().into());
            reached.extend(within_tree(&link.with_file_name(target.trim_end())));
        }
        self.listing(
            cache,
            commit,
            &Vec::from_iter(reached.iter().map(String::as_str)),
        )
    }

    pub(super) fn file(&self, cache: &Path, commit: &Commit, path: &str) -> Result<String> {
        let name = format!("{}:{path}", commit.id);
        let show = ["cat-file", "blob", "--end-of-options", &name];
        output(self.git(cache)?.args(show))
    }
}

/// The path without `..`, unless it leads out of the repository.
fn within_tree(path: &Path) -> Option<String> {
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
            output(git()?.arg("-C").arg(path).arg("rev-parse").args(question)).with_context(|| {
                format!("{} is no git repository that can be read", path.display())
            })
        };
        let objects = Objects {
            folder: fs::canonicalize(path.join(ask(&["--git-path", "objects"])?))?,
            format: ask(&["--show-object-format"])?,
        };
        Ok(Self {
            path: fs::canonicalize(path)?,
            ours: objects.borrower(cache)?,
            objects,
        })
    }

    fn git(&self) -> Result<Command> {
        let mut git = git()?;
        git.arg("-C")
            .arg(&self.path)
            .env("GIT_OBJECT_DIRECTORY", self.ours.join("objects"));
        Ok(git)
    }

    /// `revision` is anything that names a commit to git, or [`UNCOMMITTED`]. It must be of Xen.
    pub fn commit(&self, revision: &str) -> Result<Commit> {
        let id = match revision {
            UNCOMMITTED => self.snapshot().context("cannot read the uncommitted work")?,
            _ => self.verify(revision).and_then(|id| self.verify(&format!("{id}^{{commit}}"))).with_context(|| {
                format!(
                    "{revision:?} is no commit of {}; give a hash, a branch, a tag or {UNCOMMITTED}",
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
        // `^name` verifies too.
        (!id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
    }

    /// The oldest first.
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

    /// The commits of `base..tip`, after the one that they start from. As in git, `base` may have
    /// moved on since.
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

    /// From `first` itself to `last`.
    pub fn between(&self, first: &Commit, last: &Commit) -> Result<Range> {
        let commits = self.series(first, last)?;
        ensure!(
            commits[0].id == first.id,
            "the first parents of {} do not lead back to {}; start from {}, where they part",
            last.short(),
            first.short(),
            commits[0].short()
        );
        Ok(commits)
    }

    /// A child of HEAD with all that `git add --all` would take, made with a copy of the index.
    /// The same work gives the same commit.
    fn snapshot(&self) -> Result<String> {
        let scratch = tempfile::tempdir_in(&self.ours)?;
        let index = scratch.path().join("index");
        let theirs = output(self.git()?.args(["rev-parse", "--git-path", "index"]))?;
        let theirs = self.path.join(theirs);
        if theirs.exists() {
            fs::copy(&theirs, &index)?;
            // git trusts an entry only if its file is older than the index.
            std::fs::File::open(&index)?.set_modified(fs::metadata(&theirs)?.modified()?)?;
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
        let message = "Uncommitted work";
        run(&[
            "commit-tree",
            "--no-gpg-sign",
            "-p",
            "HEAD",
            "-m",
            message,
            &tree,
        ])
    }
}

/// Two lines a commit: `commit ID`, and its parents and subject with a NUL between them.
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
