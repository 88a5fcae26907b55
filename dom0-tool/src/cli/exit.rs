//! Exit codes, and errors that carry one.

use std::io::{self, Write};
use std::process::ExitCode;

/// The public exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Regression = 1,
    BadInput = 2,
    /// The host or a measurement failed.
    Failed = 3,
    /// `--require-within` was not shown.
    NotWithin = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Why a command stopped early.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub error: anyhow::Error,
}

impl Failure {
    pub(super) fn announce(self) -> Exit {
        // With stderr gone there is nowhere left to say anything.
        let _ = writeln!(io::stderr(), "error: {:#}", self.error);
        self.exit
    }
}

/// Gives an error its exit code.
pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> Result<T, Failure>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit) -> Result<T, Failure> {
        self.map_err(|error| Failure {
            exit,
            error: error.into(),
        })
    }
}
