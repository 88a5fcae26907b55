//! One run of one workload, for its output alone.

use std::path::Path;

use anyhow::{Context, anyhow};
use xptibench_workloads::Metric;

use super::{Error, Experiment, Outcome, Preflight};
use crate::import::folder::reading;
use crate::store::{Folder, RunResult};

pub struct TryRun {
    pub result: RunResult,
    /// What was read from it, or why it gives no number.
    pub metrics: Result<Vec<Metric>, String>,
    pub operations: Option<u64>,
}

impl TryRun {
    /// The proposal has one boot and one run. Its results folder is made at `root`.
    pub fn make(preflight: &Preflight, root: &Path) -> Result<Self, Error> {
        let mut experiment = Experiment::create(preflight, root)?;
        experiment.tells_of_runs = false;
        let read = match experiment.run(|outcome| outcome)? {
            Outcome::Finished(_) => Self::read(root),
            Outcome::Stopped(error) => Err(error),
            Outcome::Rebooting | Outcome::NeedsBoot(_) => Err(anyhow!(
                "the workload cannot be tried on this host as it is booted"
            )),
        };
        read.map_err(Error::Host)
    }

    fn read(root: &Path) -> anyhow::Result<Self> {
        let folder = Folder::open(root)?;
        let (state, job) = (folder.state()?, &folder.plan.workloads[0].job);
        let run = state.analysed(0).and_then(|it| folder.runs(it).next());
        let (_, result) = run.with_context(|| {
            let why = state.gave_up.values().next();
            format!("the boot failed: {}", why.map_or("", String::as_str))
        })??;
        let operations = result.outputs().next().and_then(|it| job.operations(&it));
        Ok(Self {
            metrics: reading::metrics(&result, job),
            operations,
            result,
        })
    }
}
