//! A benchmark's raw output, the errors in parsing it, and the helpers that all parsers use.

use std::collections::HashSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Metric;
use crate::labels::{BUILTIN_FAILED, PEER_FAILED};

/// The output, exit status and duration of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// `None` when a signal ended the program.
    pub status: Option<i32>,
    pub elapsed: Duration,
}

impl Output {
    /// Joins stderr and stdout, because some tools have moved their results from one to the other
    /// between versions.
    pub(crate) fn text(&self) -> String {
        format!("{}\n{}", self.stderr, self.stdout)
    }

    pub fn check_status(&self) -> Result<(), ReadError> {
        let how = match self.status {
            Some(0) => return Ok(()),
            Some(status) => format!("exit status {status}"),
            None => "ended by a signal".to_owned(),
        };
        // A built-in command prints `error: ...` and then a log. When both guests of a pair fail,
        // prefer the real error to the report that the peer failed.
        let errors = lines(&self.stderr).filter_map(|line| line.strip_prefix("error: "));
        let said = match errors.min_by_key(|&line| line == PEER_FAILED) {
            Some(error) if self.status == Some(BUILTIN_FAILED.into()) => {
                return Err(ReadError::Failed(printable(error, 600)));
            }
            Some(error) => Some(quote(error)),
            None => first_and_last_lines(&self.stderr)
                .or_else(|| lines(&self.stdout).next_back().map(quote)),
        };
        Err(ReadError::Failed(match said {
            Some(said) => format!("{how}, after {said}"),
            None => how,
        }))
    }
}

/// Quotes the first and last lines of `text`, since programs print the cause of a failure in one or
/// the other.
pub(crate) fn first_and_last_lines(text: &str) -> Option<String> {
    let mut said = lines(text).filter(|line| !crate::capture::is_gap(line));
    let first = quote_up_to(said.next()?, 200);
    let last = said.next_back().map(|line| quote_up_to(line, 200));
    Some(match (last, said.next()) {
        (None, _) => first,
        (Some(last), None) => format!("{first} and {last}"),
        (Some(last), Some(_)) => format!("{first} ... {last}"),
    })
}

/// The reason that a run's output gives no result.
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
    /// The workers stalled although the program is working, so a retry may succeed.
    #[error("the run did not do the work asked of it: {0}")]
    Stalled(String),
    #[error("the run is too short to measure: {0}")]
    TooShort(String),
    /// The program ran with an option that produces a format which the parser does not read.
    #[error("{0}")]
    OtherForm(String),
    #[error("this is the output of more than one run; put each run in a file of its own")]
    SeveralRuns,
}

impl ReadError {
    /// `what` completes the sentence "found no ...".
    pub(crate) fn missing(what: &str) -> Self {
        Self::Missing(what.to_owned())
    }
}

/// What a parser found in a tool's output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    pub metrics: Vec<Metric>,
    /// Each warning explains why a figure was omitted or is unreliable.
    pub warnings: Vec<String>,
}

impl From<Vec<Metric>> for Parsed {
    fn from(metrics: Vec<Metric>) -> Self {
        let warnings = Vec::new();
        Self { metrics, warnings }
    }
}

impl Parsed {
    pub(crate) fn push(&mut self, metric: Metric) {
        self.metrics.push(metric);
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    /// Fails if two metrics have the same name, which means that the text holds several runs.
    pub(crate) fn distinct(self) -> Result<Self, ReadError> {
        let mut names = HashSet::new();
        if self.metrics.iter().all(|metric| names.insert(&metric.name)) {
            Ok(self)
        } else {
            Err(ReadError::SeveralRuns)
        }
    }

    /// Selects the metrics that a workload reports: `rate`, renamed to `throughput`, and then each
    /// of `others` that is above zero, with times in milliseconds. Any warning from the parser
    /// fails the run.
    pub(crate) fn workload_metrics(
        &self,
        rate: &str,
        others: &[&str],
    ) -> Result<Vec<Metric>, ReadError> {
        if let Some(warning) = self.warnings.first() {
            return Err(ReadError::Failed(warning.clone()));
        }
        let rate = self
            .get(rate)
            .ok_or_else(|| ReadError::Missing(format!("`{rate}`")))?;
        let primary = Metric {
            name: "throughput".to_owned(),
            ..rate.clone()
        };
        let others = others
            .iter()
            .filter_map(|name| self.get(name))
            .filter(|metric| metric.value > 0.0);
        Ok([primary]
            .into_iter()
            .chain(others.cloned().map(Metric::in_milliseconds))
            .collect())
    }
}

/// Removes terminal escape sequences, and replaces no-break spaces with ordinary ones.
pub(crate) fn plain(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    // An escape sequence for a colour or a cursor movement is some numbers followed by one letter.
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || ";?".contains(c));
        plain += rest
            .strip_prefix(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(rest);
    }
    plain.replace(['\u{a0}', '\u{202f}'], " ")
}

/// Returns the non-empty lines, without indentation or the `>` of a quoted mail.
pub(crate) fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let is_margin = |c: char| c.is_whitespace() || c == '>' || c == '\u{feff}';
    text.split(['\n', '\r'])
        .map(move |line| line.trim_start_matches(is_margin).trim_end())
        .filter(|line| !line.is_empty())
}

/// Quotes untrusted text for an error message. The text is truncated, and control characters become
/// spaces.
pub fn quote_up_to(text: &str, longest: usize) -> String {
    format!("`{}`", printable(text, longest))
}

fn printable(text: &str, longest: usize) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let mut shown: String = text.chars().take(longest).map(printable).collect();
    if text.chars().nth(longest).is_some() {
        shown.push_str("...");
    }
    shown
}

pub(crate) fn quote(line: &str) -> String {
    quote_up_to(line, 240)
}

/// Returns a warning that quotes the first few of the omitted `lines`, or `None` if there are none.
pub(crate) fn left_out(lines: &[&str]) -> Option<String> {
    const MOST: usize = 4;
    let shown: Vec<_> = (lines.iter().take(MOST).map(|line| quote_up_to(line, 80))).collect();
    let more = match lines.len().saturating_sub(MOST) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!lines.is_empty()).then(|| format!("left out {}{more}", shown.join(", ")))
}

/// Parses `word` as a finite, non-negative number. `str::parse` alone would accept `nan` and `inf`.
/// An error quotes `line`.
pub(crate) fn number(word: &str, line: &str) -> Result<f64, ReadError> {
    word.parse::<f64>()
        .ok()
        .filter(|value| value.is_finite() && value.is_sign_positive())
        .ok_or_else(|| ReadError::BadNumber(quote(line)))
}

/// Returns the integer that comes just before `label` in `line`.
pub(crate) fn count_before(line: &str, label: &str) -> Option<u64> {
    let (before, _) = line.split_once(label)?;
    before
        .trim_end()
        .rsplit(|c: char| c.is_whitespace() || c == '(')
        .next()?
        .parse()
        .ok()
}

/// Stores a value that one run prints only once. A second value means that the text holds several
/// runs.
pub(crate) fn set_once<T>(slot: &mut Option<T>, value: T) -> Result<(), ReadError> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(ReadError::SeveralRuns),
    }
}

/// Parses a number like [`number`], but treats zero as a run that did no work.
pub(crate) fn positive(word: &str, line: &str) -> Result<f64, ReadError> {
    match number(word, line)? {
        0.0 => Err(ReadError::NotDone(format!("{} shows none", quote(line)))),
        value => Ok(value),
    }
}

pub(crate) fn failed(tool: &str, line: &str) -> ReadError {
    ReadError::Failed(format!("{tool} said {}", quote(line)))
}

/// Fails at the first line in which `tool` reports an error.
pub(crate) fn check_errors(
    text: &str,
    tool: &str,
    is_error: impl Fn(&str) -> bool,
) -> Result<(), ReadError> {
    match lines(text).find(|line| is_error(line)) {
        Some(line) => Err(failed(tool, line)),
        None => Ok(()),
    }
}

/// Finds the line that starts with `label`, and returns that line and the word after the label.
/// Fails if there are several such lines.
pub(crate) fn only_line<'a>(
    text: &'a str,
    label: &str,
) -> Result<Option<(&'a str, &'a str)>, ReadError> {
    let mut found = None;
    for line in lines(text) {
        if let Some(rest) = line.strip_prefix(label) {
            set_once(
                &mut found,
                (line, rest.split_whitespace().next().unwrap_or_default()),
            )?;
        }
    }
    Ok(found)
}

/// Returns the positive number in the line `LABEL NUMBER UNIT`, if there is such a line. Requiring
/// the unit shows that the number was not truncated.
pub(crate) fn field(text: &str, label: &str, unit: &str) -> Result<Option<f64>, ReadError> {
    let Some((line, word)) = only_line(text, label)? else {
        return Ok(None);
    };
    let after = line[label.len()..].trim_start()[word.len()..].trim_start();
    if !after.starts_with(unit) {
        return Err(ReadError::BadNumber(format!(
            "{}: `{unit}` should follow it",
            quote(line)
        )));
    }
    positive(word, line).map(Some)
}

/// Reads a number like [`field`], but fails if the line is missing.
pub(crate) fn figure(text: &str, label: &str, unit: &str) -> Result<f64, ReadError> {
    field(text, label, unit)?.ok_or_else(|| ReadError::Missing(format!("`{label}` line")))
}

/// Parses the single JSON object that starts at the beginning of a line. Warnings may come before
/// and after it.
pub(crate) fn json<T: DeserializeOwned>(text: &str, tool: &str) -> Result<T, ReadError> {
    let text = lines(text)
        .skip_while(|line| !line.starts_with('{'))
        .collect::<Vec<_>>()
        .join("\n");
    let mut objects = serde_json::Deserializer::from_str(&text).into_iter();
    match objects.next() {
        Some(Ok(_)) if text[objects.byte_offset()..].trim_start().starts_with('{') => {
            Err(ReadError::SeveralRuns)
        }
        Some(Ok(object)) => Ok(object),
        Some(Err(error)) => Err(ReadError::Missing(format!(
            "whole JSON report from {tool} ({})",
            quote(&error.to_string())
        ))),
        None => Err(ReadError::Missing(format!("JSON from {tool}"))),
    }
}

/// Splits one line of CSV into its cells.
pub(crate) fn cells(line: &str, separator: u8) -> Vec<String> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(separator)
        .from_reader(line.as_bytes());
    let record = reader
        .records()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    record
        .iter()
        .map(|cell| cell.trim().trim_matches('"').to_owned())
        .collect()
}

/// Converts a tool's name for a test to lower-case words joined by hyphens, for use in a metric's
/// name.
pub(crate) fn slug(name: &str) -> String {
    let words = name
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}
