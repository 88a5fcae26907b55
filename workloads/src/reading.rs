//! A benchmark's raw output, and what every parser of it shares.

use std::collections::HashSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Metric;
use crate::labels::{BUILTIN_FAILED, PEER_FAILED};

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

    pub fn check_status(&self) -> Result<(), ReadError> {
        let how = match self.status {
            Some(0) => return Ok(()),
            Some(status) => format!("exit status {status}"),
            None => "ended by a signal".to_owned(),
        };
        // A supervisor says what failed, and then quotes a log. Of two guests, one only lost the other.
        let errors = lines(&self.stderr).filter_map(|line| line.strip_prefix("error: "));
        let said = match errors.min_by_key(|&line| line == PEER_FAILED) {
            Some(error) if self.status == Some(BUILTIN_FAILED.into()) => {
                return Err(ReadError::Failed(printable(error, 600)));
            }
            Some(error) => Some(quote(error)),
            None => gist(&self.stderr).or_else(|| lines(&self.stdout).next_back().map(quote)),
        };
        Err(ReadError::Failed(match said {
            Some(said) => format!("{how}, after {said}"),
            None => how,
        }))
    }
}

/// The first line and the last, quoted. Some programs give a failure's cause in one, and some in the other.
pub(crate) fn gist(text: &str) -> Option<String> {
    let mut said = lines(text).filter(|line| !crate::capture::is_gap(line));
    let first = quote_up_to(said.next()?, 200);
    let last = said.next_back().map(|line| quote_up_to(line, 200));
    Some(match (last, said.next()) {
        (None, _) => first,
        (Some(last), None) => format!("{first} and {last}"),
        (Some(last), Some(_)) => format!("{first} ... {last}"),
    })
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
    /// The program itself was sound, so another try may well succeed.
    #[error("the run did not do the work asked of it: {0}")]
    Stalled(String),
    #[error("the run is too short to measure: {0}")]
    TooShort(String),
    /// The program was given an option under which it prints something that is not read.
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
    /// Figures that were left out or deserve doubt, and why.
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

    /// One run gives each figure once.
    pub(crate) fn distinct(self) -> Result<Self, ReadError> {
        let mut names = HashSet::new();
        if self.metrics.iter().all(|metric| names.insert(&metric.name)) {
            Ok(self)
        } else {
            Err(ReadError::SeveralRuns)
        }
    }

    /// What a run keeps: `rate` under the name `throughput`, then those of `others` that are above
    /// zero, with times in one unit. What `parse` only warns of fails a run.
    pub(crate) fn for_run(&self, rate: &str, others: &[&str]) -> Result<Vec<Metric>, ReadError> {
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

/// Without a terminal's colours or a web page's no-break spaces.
pub(crate) fn plain(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    // A colour or a move of the cursor is some numbers and then one letter.
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || ";?".contains(c));
        plain += rest
            .strip_prefix(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(rest);
    }
    plain.replace(['\u{a0}', '\u{202f}'], " ")
}

/// The lines that say something, without indentation or the `>` of a quoted mail.
pub(crate) fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let is_margin = |c: char| c.is_whitespace() || c == '>' || c == '\u{feff}';
    text.split(['\n', '\r'])
        .map(move |line| line.trim_start_matches(is_margin).trim_end())
        .filter(|line| !line.is_empty())
}

/// Text for an error message: short, and harmless to a terminal whoever wrote it.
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

/// A warning that names the first few of `lines`, if there are any.
pub(crate) fn left_out(lines: &[&str]) -> Option<String> {
    const MOST: usize = 4;
    let shown: Vec<_> = (lines.iter().take(MOST).map(|line| quote_up_to(line, 80))).collect();
    let more = match lines.len().saturating_sub(MOST) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!lines.is_empty()).then(|| format!("left out {}{more}", shown.join(", ")))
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

/// As [`number`], for a figure that is zero only when nothing was done.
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

/// The one line that starts with `label`, and its next word.
pub(crate) fn sole<'a>(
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

/// The number, above zero, in the one line `LABEL NUMBER UNIT`. The unit shows that the number is
/// whole, and not cut short.
pub(crate) fn field(text: &str, label: &str, unit: &str) -> Result<Option<f64>, ReadError> {
    let Some((line, word)) = sole(text, label)? else {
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

/// As [`field`], for a line that a built-in benchmark always prints.
pub(crate) fn figure(text: &str, label: &str, unit: &str) -> Result<f64, ReadError> {
    field(text, label, unit)?.ok_or_else(|| ReadError::Missing(format!("`{label}` line")))
}

/// The one JSON object that starts a line of `text`. Warnings may stand before and after it.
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

/// The cells of one line of CSV.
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

/// A tool's name for a test, as part of a metric's name.
pub(crate) fn slug(name: &str) -> String {
    let words = name
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}
