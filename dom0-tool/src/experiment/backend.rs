//! What an experiment asks of the machine that it runs on. Tests replace all of it with a fake.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::builder::CommitBuilder;
use super::preflight::{ExperimentOptions, Preflight};
use crate::host::reboot::unit;
use crate::host::{self, Departure, Host};
use crate::matrix::Matrix;
use crate::plan::{Plan, ResolvedMatrix};
use crate::source::{BuildError, Built, Commit};
use crate::store::LockedFolder;

pub trait Backend {
    /// Returns the host that boots the plan's variants.
    fn host(&self, plan: &Plan, departure: Departure) -> Box<dyn Host>;
    /// Returns whether the machine is now running one of the plan's boots.
    fn is_in_variant(&self, plan: &Plan) -> bool;
    /// Returns the results folder that the installed systemd unit resumes.
    fn unit_owner(&self) -> Option<PathBuf>;
    /// Installs a unit that resumes `root` at the next boot, with a copy of this program in `work`.
    fn install_unit(&self, root: &Path, work: &Path) -> Result<()>;
    fn remove_unit(&self) -> Result<()>;
    /// Builds a commit of a series or bisection, or finds it in the build cache.
    fn build(&self, builder: &CommitBuilder, commit: &Commit) -> Result<Built, BuildError>;
    /// Checks the machine again, and makes the results folder of one step at `root`.
    fn create_step(
        &self,
        matrix: Matrix,
        options: ExperimentOptions,
        root: &Path,
    ) -> Result<LockedFolder>;
}

/// The machine that this process is running on.
pub struct RealBackend;

impl Backend for RealBackend {
    fn host(&self, plan: &Plan, departure: Departure) -> Box<dyn Host> {
        host::of(plan, departure)
    }

    fn is_in_variant(&self, plan: &Plan) -> bool {
        host::marked_boot(plan).is_some()
    }

    fn unit_owner(&self) -> Option<PathBuf> {
        unit::owner().map(PathBuf::from)
    }

    fn install_unit(&self, root: &Path, work: &Path) -> Result<()> {
        unit::provide_program(root, work)?;
        unit::install(root, Departure::Reboot)
    }

    fn remove_unit(&self) -> Result<()> {
        unit::remove()
    }

    fn build(&self, builder: &CommitBuilder, commit: &Commit) -> Result<Built, BuildError> {
        builder.build(commit, builder.builds_tools)
    }

    fn create_step(
        &self,
        matrix: Matrix,
        options: ExperimentOptions,
        root: &Path,
    ) -> Result<LockedFolder> {
        let preflight = Preflight::new(ResolvedMatrix::resolve(matrix)?, options)?;
        let problems = preflight.problems().join("\n");
        ensure!(
            problems.is_empty(),
            "this machine cannot run the next step as it is\n{problems}"
        );
        Ok(preflight.create_folder(root)?)
    }
}
