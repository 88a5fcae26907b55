//! `status` and `abort` for an inquiry, from outside the process that runs it.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::RangeRun;
use super::charter::{Entry, Layout};
use super::course::{Course, Task};
use crate::experiment::abort::{abort_plan, stop_holder, take_over};
use crate::experiment::{Aborted, Error, RunState, Status};
use crate::host::Departure;
use crate::store::{self, Folder};

/// What a [`Status`] adds for an inquiry. Its keys are public.
#[derive(Serialize)]
pub struct Standing {
    pub commits: usize,
    pub built: usize,
    pub broken: usize,
    pub finished_steps: usize,
    /// Of a bisection: how many commits the change may still be in.
    pub commits_left: Option<usize>,
    /// The commit that is to be built next.
    pub building: Option<String>,
}

fn steps(layout: &Layout) -> impl Iterator<Item = std::path::PathBuf> {
    let all = (0..).map(|index| layout.step(index));
    all.take_while(|step| Folder::is_at(step))
}

/// The boots are those of all its steps so far.
pub fn status(root: &Path) -> Result<Status> {
    let mut course = Course::read(root)?;
    let task = course.next()?;
    let mut whole = Status::default();
    for (index, step) in steps(&course.layout).enumerate() {
        let mut status = Status::of(&Folder::open(&step)?)?;
        for boot in &mut status.boots {
            boot.boot = format!("{:03}/{}", index + 1, boot.boot);
        }
        whole.state = status.state;
        whole.in_variant |= status.in_variant;
        whole.planned += status.planned;
        whole.complete += status.complete;
        whole.given_up += status.given_up;
        whole.seconds_left += status.seconds_left;
        whole.boots.extend(status.boots);
        whole.warnings.extend(status.warnings);
    }
    let running = store::holder(root).is_some() || course.layout.has_unit();
    (whole.state, whole.reason) = match &course.last {
        Some(Entry::Finished) if matches!(task, Task::Conclude) => (RunState::Finished, None),
        _ if running => (RunState::Running, None),
        Some(Entry::Aborted) => (RunState::Aborted, None),
        Some(Entry::Stopped { reason }) => (RunState::Stopped, Some(reason.clone())),
        _ if whole.state == RunState::Waiting => (RunState::Waiting, None),
        _ => (RunState::Stopped, None),
    };
    let built = course.builds.values().flatten().count();
    whole.inquiry = Some(Standing {
        commits: course.charter.commits.len() - 1,
        built,
        broken: course.builds.len() - built,
        finished_steps: course.steps.len(),
        commits_left: (course.search.as_ref())
            .map(|search| search.bracket()[1] - search.bracket()[0]),
        building: match task {
            Task::Build(commit) => Some(course.charter.commits[commit].id.clone()),
            _ => None,
        },
    });
    Ok(whole)
}

pub fn abort(root: &Path, departure: Departure, tell: impl FnOnce(Aborted)) -> Result<(), Error> {
    let layout = Layout {
        root: fs_err::canonicalize(root).map_err(|error| Error::Input(error.into()))?,
    };
    let last_step = steps(&layout).last();
    (last_step
        .iter()
        .try_for_each(|step| take_over(&Folder::open(step)?)))
    .and_then(|()| stop_holder(root))
    .and_then(|()| layout.release_unit())
    .map_err(Error::Host)?;
    let record = || {
        let mut inquiry = RangeRun::open(root, None)?;
        if inquiry.course.last == Some(Entry::Finished) {
            return Ok(Aborted::HadFinished);
        }
        (inquiry.record(Entry::Aborted).map_err(Error::Host)).map(|()| Aborted::Now)
    };
    // The host comes first: a journal that is damaged must not keep it waiting.
    let Some(step) = steps(&layout).last() else {
        return record().map(tell);
    };
    let mut recorded = Ok(());
    abort_plan(&step, departure, |_| recorded = record().map(tell))?;
    recorded
}
