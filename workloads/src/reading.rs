//! A benchmark's raw output, and what every parser of it shares.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Metric;

/// Everything that one run left behind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// `None` when a signal ended the program.
    pub status: Option<i32>,
    pub elapsed: Duration,
}

impl Output {
    /// Both streams, since tools have moved their results from one to the other.
    pub(crate) fn text(&self) -> String {
        format!("{}\n{}", self.stderr, self.stdout)
    }

    pub(crate) fn check_status(&self) -> Result<(), ReadError> {
        let how = match self.status {
            Some(0) => return Ok(()),
            Some(status) => format!("exit status {status}"),
            None => "ended by a signal".to_owned(),
        };
        let said = lines(&self.stderr)
            .next_back()
            .or_else(|| lines(&self.stdout).next_back());
        Err(ReadError::Failed(match said {
            Some(line) => format!("{how}, after {}", quote(line)),
            None => how,
        }))
    }
}

/// Why output gives no number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the run failed: {0}")]
    Failed(String),
    #[error("found no {0}")]
    Missing(String),
    #[error("cannot read the number in {0}")]
    BadNumber(String),
    #[error("the run did not do the work asked of it: {0}")]
    NotDone(String),
    #[error("the run is too short to measure: {0}")]
    TooShort(String),
    #[error("this is the output of more than one run; put each run in a file of its own")]
    SeveralRuns,
}

/// What a parser found in a tool's output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    pub metrics: Vec<Metric>,
    /// Figures that were left out or deserve doubt, and why.
    pub warnings: Vec<String>,
}

/// Reads one tool's output without knowing how the tool was started.
#[derive(Clone, Copy, Debug)]
pub struct Parser {
    pub tool: &'static str,
    pub parse: fn(&str) -> Result<Parsed, ReadError>,
}

/// The lines that say something, without indentation or the `>` of a quoted mail.
pub(crate) fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let is_margin = |c: char| c.is_whitespace() || c == '>' || c == '\u{feff}';
    text.split(['\n', '\r'])
        .map(move |line| line.trim_start_matches(is_margin).trim_end())
        .filter(|line| !line.is_empty())
}

/// A line for an error message: short, and harmless to a terminal whatever a guest wrote.
pub(crate) fn quote(line: &str) -> String {
    const LONGEST: usize = 160;
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let mut shown: String = line.chars().take(LONGEST).map(printable).collect();
    if line.chars().nth(LONGEST).is_some() {
        shown.push_str("...");
    }
    format!("`{shown}`")
}

/// `word` as a finite number that is not negative. Rust alone would accept `nan` and `inf`.
pub(crate) fn number(word: &str, line: &str) -> Result<f64, ReadError> {
    word.parse::<f64>()
        .ok()
        .filter(|value| value.is_finite() && value.is_sign_positive())
        .ok_or_else(|| ReadError::BadNumber(quote(line)))
}

/// The whole number that stands just before the word `label`.
pub(crate) fn count_before(line: &str, label: &str) -> Option<u64> {
    let (before, _) = line.split_once(label)?;
    before
        .trim_end()
        .rsplit(|c: char| c.is_whitespace() || c == '(')
        .next()?
        .parse()
        .ok()
}

/// Fills `slot`, which one run fills only once.
pub(crate) fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), ReadError> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(ReadError::SeveralRuns),
    }
}
