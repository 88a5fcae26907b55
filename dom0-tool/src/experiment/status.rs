//! Where a plan stands, boot by boot. The keys and values of its JSON are public.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::Error;
use super::commit_range::{self, Standing};
use super::pace::Pace;
use crate::host::reboot::unit;
use crate::host::{self, marked_boot};
use crate::import::folder::{damage, reading};
use crate::plan::Pass;
use crate::plan::Site;
use crate::store::{Attempt, BootEnding, Folder, INQUIRY, PlanEvent};

#[derive(Default, Serialize)]
pub struct Status {
    pub state: RunState,
    pub reason: Option<String>,
    /// This machine is in one of the plan's boots.
    pub in_variant: bool,
    pub planned: usize,
    pub complete: usize,
    pub given_up: usize,
    pub seconds_left: u64,
    pub boots: Vec<BootStatus>,
    /// What is wrong with the folder itself.
    pub warnings: Vec<String>,
    /// Of a series or a bisection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inquiry: Option<Standing>,
}

#[derive(Serialize)]
pub struct BootStatus {
    pub boot: String,
    pub round: u32,
    pub variant: String,
    pub state: BootState,
    pub reason: Option<String>,
    pub runs: usize,
    pub failures: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    Running,
    /// For the user to boot the next variant.
    Waiting,
    #[default]
    Stopped,
    Aborted,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BootState {
    Running,
    Complete,
    Interrupted,
    Failed,
    Refused,
    Damaged,
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for BootState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Status {
    /// Takes no lock, and holds one run's output in memory at a time.
    pub fn read(root: &Path) -> Result<Self, Error> {
        if root.join(INQUIRY).exists() {
            return commit_range::status(root).map_err(Error::Input);
        }
        Folder::open(root)
            .and_then(|folder| Self::of(&folder))
            .map_err(Error::Input)
    }

    pub(super) fn of(folder: &Folder) -> Result<Self> {
        let (plan, state) = (&folder.plan, folder.state()?);
        let running = folder.holder().is_some() || unit::resumes(folder);
        let (word, reason) = match &state.last {
            _ if state.is_finished() => (RunState::Finished, None),
            _ if running => (RunState::Running, None),
            Some(PlanEvent::Aborted) => (RunState::Aborted, None),
            Some(PlanEvent::Stopped { reason }) => (RunState::Stopped, Some(reason.clone())),
            _ if plan.site == Site::ByHand => (RunState::Waiting, None),
            _ => (RunState::Stopped, None),
        };
        let boots = state
            .attempts
            .iter()
            .map(|attempt| boot(folder, attempt, running));
        Ok(Self {
            state: word,
            reason,
            in_variant: marked_boot(plan).is_some(),
            planned: plan.slots.len(),
            complete: (0..plan.slots.len())
                .filter_map(|slot| state.analysed(slot))
                .count(),
            given_up: state.gave_up.len(),
            seconds_left: (Pace::new(plan, &state, running))
                .time_left(plan, host::parallel_jobs(plan), jiff::Timestamp::now())
                .as_secs(),
            inquiry: None,
            boots: boots.collect::<Result<_>>()?,
            warnings: damage::of_folder(plan, &state),
        })
    }
}

fn boot(folder: &Folder, attempt: &Attempt, running: bool) -> Result<BootStatus> {
    let (plan, slot) = (&folder.plan, &folder.plan.slots[attempt.slot]);
    let (state, reason) = match (&attempt.damage, &attempt.journal.ending, &attempt.died) {
        (Some(damage), ..) => (BootState::Damaged, Some(damage.to_string())),
        (_, Some(BootEnding::Complete), _) => (BootState::Complete, None),
        (_, Some(BootEnding::Refused(why)), _) => (BootState::Refused, Some(why.clone())),
        (.., Some(why)) => (BootState::Failed, Some(why.clone())),
        _ if attempt.is_open() && running => (BootState::Running, None),
        _ => (BootState::Interrupted, None),
    };
    let mut failures = Vec::new();
    for run in folder.runs(attempt) {
        let (run, result) = run?;
        let run = slot.runs[run];
        let (workload, job) = (&plan.workloads[run.workload], plan.job_of(run));
        let failure = match run.pass {
            Pass::Counted => reading::undone(&result, &job),
            Pass::Repeat(_) | Pass::Entries => reading::metrics(&result, &job).err(),
        };
        if let Some(why) = failure {
            failures.push(format!("{}: {why}", workload.name));
        }
    }
    Ok(BootStatus {
        boot: attempt.boot.to_string(),
        round: slot.round,
        variant: plan.variants[slot.variant].name.clone(),
        state,
        reason,
        runs: attempt.journal.finished_runs,
        failures,
    })
}
