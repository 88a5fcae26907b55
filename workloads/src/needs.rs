//! What a guest image must hold for a workload to run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A built-in benchmark that starts no other program needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// Debian packages. The first holds the benchmark itself.
    pub packages: Vec<String>,
    /// The programs to take from them, with their shared libraries.
    pub programs: Vec<String>,
    /// Further files and folders to take from them, with the shared libraries of any that are
    /// programs or plug-ins. Absolute; a component `*` stands for any name, such as a version.
    pub paths: Vec<String>,
    /// Whether all of the packages' files are needed, not only those programs and paths.
    pub whole_packages: bool,
    /// Kernel modules to load at boot. The drivers of the guest's disk and network are not
    /// listed, since they depend on the hypervisor.
    pub modules: Vec<String>,
    /// Programs that Debian lacks, to put on `PATH`.
    pub crates: Vec<Crate>,
    /// The user's files and folders on the host. Each goes into [`FILES_FOLDER`] under its own
    /// name.
    pub files: Vec<PathBuf>,
}

/// Where [`Needs::files`] appear in a guest. A command that has any starts in this folder.
pub const FILES_FOLDER: &str = "/files";

/// A program that `cargo install --locked NAME --version VERSION` builds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Crate {
    pub name: String,
    pub version: String,
    pub program: String,
}

impl Needs {
    pub(crate) fn program(program: &str, package: &str) -> Self {
        Self::default().and_program(program, package)
    }

    pub(crate) fn and_paths(mut self, paths: &[&str]) -> Self {
        self.paths.extend(paths.iter().map(|&path| path.to_owned()));
        self
    }

    pub(crate) fn and_program(mut self, program: &str, package: &str) -> Self {
        if !self.packages.iter().any(|known| known == package) {
            self.packages.push(package.to_owned());
        }
        self.programs.push(program.to_owned());
        self
    }
}
