//! A small git repository that builds like Xen, and a cache beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use xptibench::source::{BuildCache, BuildError, Built, Repository};

/// This makefile logs each object that it compiles to a file outside the checkout.
const MAKEFILE: &str = "\
export XEN_VERSION = 4
export XEN_SUBVERSION = 17
export XEN_EXTRAVERSION ?= .0
olddefconfig:
build: a.o b.o
\tgcc -nostdlib -static -Wl,--build-id -e a -o xen-syms $^ && cat .config xen-syms >xen
%.o: %.c .config
\techo $@ >>../../../../compiled
\tif [ -e ../../../../stall ]; then echo half >$@; echo $$$$ >../../../../stall; sleep 60; fi
\tgcc -g -c $<
";

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        let clone = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(clone.path().join("xen")).unwrap();
        clone.git(&["init", "--quiet", "--initial-branch=main"]);
        clone.write("xen/Makefile", MAKEFILE);
        clone.write("xen/b.c", "int b(void) { return 0; }\n");
        clone.commit("xen/a.c", "int a(void) { return 1; }\n", "first");
        clone
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn path(&self) -> PathBuf {
        self.beside("my $(clone)")
    }

    pub fn cache(&self) -> PathBuf {
        self.beside("xptibench-cache")
    }

    pub fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.org"]);
        let git = git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(args);
        let output = git.current_dir(self.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn write(&self, file: &str, text: &str) {
        let file = self.path().join(file);
        fs::create_dir_all(file.with_file_name("")).unwrap();
        fs::write(file, text).unwrap();
    }

    pub fn commit(&self, file: &str, text: &str, subject: &str) -> String {
        self.write(file, text);
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--message", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn open(&self) -> Repository {
        Repository::open(&self.path(), &self.cache()).unwrap()
    }

    pub fn build_with(&self, revision: &str, config: Option<&str>) -> Result<Built, BuildError> {
        self.make(revision, config, false)
    }

    pub fn build_tools(&self, revision: &str) -> PathBuf {
        self.make(revision, None, true).unwrap().tools.unwrap()
    }

    fn make(&self, revision: &str, config: Option<&str>, tools: bool) -> Result<Built, BuildError> {
        let (repository, cache) = (self.open(), self.cache());
        let commit = repository.commit(revision).unwrap();
        BuildCache::open(&repository.objects, &cache)?.build(&commit, config, tools)
    }

    pub fn build(&self, revision: &str) -> Built {
        self.build_with(revision, None).unwrap()
    }

    /// Returns the objects that were compiled since the last call.
    pub fn compiled(&self) -> Vec<String> {
        let file = self.cache().join("compiled");
        let text = fs::read_to_string(&file).unwrap_or_default();
        let _ = fs::remove_file(file);
        let mut names: Vec<String> = text.lines().map(String::from).collect();
        names.sort();
        names
    }

    /// Returns the contents of every file in the working tree and in `.git`.
    pub fn contents(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let read = |path: &Path| (path.to_owned(), fs::read(path).unwrap_or_default());
        let entries = walkdir::WalkDir::new(self.path()).sort_by_file_name();
        entries
            .into_iter()
            .map(|entry| read(entry.unwrap().path()))
            .collect()
    }
}
