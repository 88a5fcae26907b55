//! Runs one workload once, for `xptibench try`, and reads its output back.

use std::path::Path;

use anyhow::{Context, anyhow};
use xptibench_workloads::Metric;

use super::backend::RealBackend;
use super::outcome::{Error, ExperimentOutcome};
use super::plan_runner::PlanRunner;
use super::preflight::Preflight;
use crate::host::Departure;
use crate::import::folder::reading;
use crate::store::{Folder, RunResult};

pub struct TryRun {
    pub result: RunResult,
    /// The metrics that were parsed from the run's output, or the reason why there are none.
    pub metrics: Result<Vec<Metric>, String>,
    pub operations: Option<u64>,
}

impl TryRun {
    /// Carries out a plan of one boot and one run, in a new results folder at `root`.
    pub fn make(preflight: &Preflight, root: &Path) -> Result<Self, Error> {
        let locked = preflight.create_folder(root)?;
        let mut runner = PlanRunner::new(&RealBackend, locked, Departure::Reboot);
        runner.shows_runs = false;
        let read = match runner.run(|outcome| outcome)? {
            ExperimentOutcome::Finished(_) => Self::read(root),
            ExperimentOutcome::Stopped(error) => Err(error),
            _ => Err(anyhow!(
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
