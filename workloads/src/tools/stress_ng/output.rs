//! Parses stress-ng's metrics, from the table of versions 0.07 to 0.19 or from the file that
//! `--yaml` writes.

use std::collections::HashSet;

use crate::reading::{failed, lines, number, quote};
use crate::{Metric, Parsed, ReadError};

/// One stressor's figures, over all of its instances.
pub struct StressorRow<'a> {
    pub stressor: &'a str,
    pub operations: f64,
    pub seconds: f64,
    /// Operations per second of real time. The rate per second of CPU time would hide time spent
    /// waiting.
    pub rate: f64,
}

impl StressorRow<'_> {
    pub fn did_work(&self) -> bool {
        self.operations > 0.0 && self.rate > 0.0
    }
}

#[derive(Default)]
pub struct StressNgReport<'a> {
    pub rows: Vec<StressorRow<'a>>,
    pub completed: bool,
    /// The quoted message that says that some instances were skipped, if there is one.
    pub skipped: Option<String>,
}

impl<'a> StressNgReport<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ReadError> {
        let mut report = Self::default();
        let mut in_table = false;
        for line in lines(text) {
            let (prefix, message) = split_prefix(line);
            if prefix.contains("fail:")
                || message.contains("unsuccessful run completed")
                || counts_some(message, "failed:")
                || counts_some(message, "metrics untrustworthy:")
            {
                return Err(failed("stress-ng", line));
            } else if message.contains("successful run completed") {
                if std::mem::replace(&mut report.completed, true) {
                    return Err(ReadError::SeveralRuns);
                }
            } else if counts_some(message, "skipped:") || message.contains("skipping stressor") {
                report.skipped = Some(quote(message));
            } else if message.starts_with("stressor") && message.contains("bogo") {
                in_table = true;
            } else if in_table || prefix.contains("stress-ng") {
                report.rows.extend(table_row(message)?);
            }
        }
        if report.rows.is_empty() {
            report.rows = yaml_rows(text)?;
        }
        let mut seen = HashSet::new();
        if !report.rows.iter().all(|row| seen.insert(row.stressor)) {
            return Err(ReadError::SeveralRuns);
        }
        Ok(report)
    }
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let report = StressNgReport::parse(text)?;
    let mut parsed = Parsed::default();
    parsed
        .warnings
        .extend(report.skipped.map(|line| format!("stress-ng said {line}")));
    for row in &report.rows {
        let stressor = row.stressor;
        if row.did_work() {
            let name = format!("{stressor}.bogo_ops_per_s_real");
            parsed
                .metrics
                .push(Metric::rate(name, row.rate, "bogo ops/s"));
        } else {
            parsed
                .warnings
                .push(format!("`{stressor}` did no operation"));
        }
    }
    match (parsed.metrics.is_empty(), parsed.warnings.first()) {
        (false, _) => Ok(parsed),
        (true, Some(why)) => Err(ReadError::NotDone(why.clone())),
        (true, None) => Err(ReadError::missing(
            "row of metrics; stress-ng prints them with --metrics-brief",
        )),
    }
}

/// Splits a line after the prefix `stress-ng: info: [PID]`. With `--log-brief` there is no prefix.
fn split_prefix(line: &str) -> (&str, &str) {
    let ends_in_pid = |&end: &usize| {
        let rest = line[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        rest.len() < end
            && rest
                .strip_suffix('[')
                .is_some_and(|rest| rest.trim_end().ends_with(':'))
    };
    match line
        .match_indices(']')
        .map(|(end, _)| end)
        .find(ends_in_pid)
    {
        Some(end) => (&line[..end], line[end + 1..].trim_start()),
        None => ("", line),
    }
}

/// Whether this is a closing line such as `failed: 2: cpu (2)`, and not `failed: 0`.
fn counts_some(message: &str, label: &str) -> bool {
    let count = message.strip_prefix(label).map(str::trim_start);
    count.is_some_and(|count| count.starts_with(|c| matches!(c, '1'..='9')))
}

fn is_name(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// Parses a row of the metrics table. Its columns are the stressor, the operations, the real, user
/// and system seconds, the rate by real time, and at least one more number. Rows of miscellaneous
/// metrics have one number followed by words, and are skipped.
fn table_row(message: &str) -> Result<Option<StressorRow<'_>>, ReadError> {
    let looks_numeric =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) || word.parse::<f64>().is_ok();
    let words: Vec<_> = message.split_whitespace().take(7).collect();
    match words[..] {
        [stressor, operations, seconds, _, _, rate, _]
            if is_name(stressor) && words[1..].iter().all(looks_numeric) =>
        {
            Ok(Some(StressorRow {
                stressor,
                operations: number(operations, message)?,
                seconds: number(seconds, message)?,
                rate: number(rate, message)?,
            }))
        }
        _ => Ok(None),
    }
}

/// stress-ng writes its YAML with `printf`, one `key: value` to a line. Reading it by lines also
/// copes with the unquoted kernel version above the metrics, which need not be valid YAML.
fn yaml_rows(text: &str) -> Result<Vec<StressorRow<'_>>, ReadError> {
    let mut rows = Vec::new();
    let (mut stressor, mut operations, mut rate) = (None, None, None);
    let mut in_metrics = false;
    let truncated = |name| {
        ReadError::Missing(format!(
            "full set of figures for `{name}`; the file is cut short"
        ))
    };
    for line in lines(text) {
        let Some((key, value)) = line.split_once(':') else {
            continue;
        };
        match (key.trim_start_matches(['-', ' ']), value.trim()) {
            (section, "") => in_metrics = section == "metrics",
            _ if !in_metrics => {}
            ("stressor", name) if is_name(name) => {
                if let Some(unfinished) = stressor.replace(name) {
                    return Err(truncated(unfinished));
                }
            }
            ("bogo-ops", value) => operations = Some(number(value, line)?),
            ("bogo-ops-per-second-real-time", value) => rate = Some(number(value, line)?),
            ("wall-clock-time", value) => {
                if let (Some(operations), Some(rate)) = (operations.take(), rate.take()) {
                    let seconds = number(value, line)?;
                    rows.extend(stressor.take().map(|stressor| StressorRow {
                        stressor,
                        operations,
                        seconds,
                        rate,
                    }));
                }
            }
            _ => {}
        }
    }
    stressor.map_or(Ok(rows), |unfinished| Err(truncated(unfinished)))
}
