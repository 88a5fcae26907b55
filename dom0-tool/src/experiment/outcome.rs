//! The ways in which work on an experiment can end.

use crate::dataset::Dataset;
use crate::report::commits::Conclusion;

/// A failure, classed by its cause, which decides the exit code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The matrix, a flag or a folder that the user named is wrong.
    #[error(transparent)]
    Input(anyhow::Error),
    /// The machine or a measurement failed.
    #[error(transparent)]
    Host(anyhow::Error),
}

/// The point at which this process has no more to do for an experiment.
pub enum ExperimentOutcome {
    /// Every slot of the plan has been measured or given up.
    Finished(Box<Dataset>),
    /// A series or bisection has its answer. `as_json` says how the user asked to see it.
    Concluded {
        conclusion: Conclusion,
        as_json: bool,
    },
    /// The machine is rebooting, and the systemd unit will resume the experiment.
    Rebooting,
    /// The user must reboot the machine by hand, following these instructions.
    NeedsBoot(String),
    /// An error or a signal stopped the experiment. Its results are kept, and it can be resumed.
    Stopped(anyhow::Error),
}

/// What `abort` found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aborted {
    /// The experiment was unfinished, and is now recorded as aborted.
    Now,
    HadFinished,
}
