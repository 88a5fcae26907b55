//! What the catalogue knows about each workload.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Metric, Output, Parameter, Parser, ReadError, Settings};

/// What a guest runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A program found on `PATH`, and its arguments.
    Installed(Vec<String>),
    /// Arguments for [`crate::builtin::main`].
    BuiltIn(Vec<String>),
}

/// What a guest image must hold. A built-in benchmark needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// Debian packages.
    pub packages: Vec<String>,
    /// The programs to take from them.
    pub programs: Vec<String>,
    /// Whether all of the packages' files are needed, not only those programs.
    pub whole_packages: bool,
}

impl Needs {
    pub(crate) fn program(program: &str, package: &str) -> Self {
        Self {
            packages: vec![package.to_owned()],
            programs: vec![program.to_owned()],
            whole_packages: false,
        }
    }
}

/// Where dom0 must put the guest's vCPUs for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pinning {
    /// Wherever the matrix put them.
    AsGuest,
    /// vCPUs 0 and 1 on one pCPU.
    FirstTwoTogether,
}

/// An entry of the catalogue.
pub trait Workload: Sync {
    /// Plans store the name, so a workload is never renamed or removed.
    fn name(&self) -> &'static str;

    /// One line on what it stresses.
    fn summary(&self) -> &'static str;

    fn parameters(&self) -> &'static [Parameter];

    fn program(&self, settings: &Settings) -> Program;

    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// A rough length of one run when the guest has `pcpus` (at least 1) to run on.
    fn expected(&self, settings: &Settings, pcpus: u32) -> Duration;

    /// Whether it reaches dom0's backends, so that dom0's own speed matters to it.
    fn does_io(&self) -> bool {
        false
    }

    fn pinning(&self) -> Pinning {
        Pinning::AsGuest
    }

    /// The metrics, primary first, once `text` (both streams) shows that the work was done.
    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError>;

    /// How many operations the process did in its whole life, where that is known exactly.
    fn operations(&self, _output: &Output) -> Option<u64> {
        None
    }

    /// The parser behind [`Self::read`], where users may have such output of their own.
    fn parser(&self) -> Option<Parser> {
        None
    }
}
