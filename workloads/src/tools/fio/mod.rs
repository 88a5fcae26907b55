//! fio's JSON and text reports, of versions 2 and 3.

mod json;
mod text;

use std::collections::HashSet;

use crate::reading::{failed, lines, slug};
use crate::{Metric, Parsed, ReadError};

/// What one job, or one group of jobs, did in one direction.
pub struct Direction {
    job: String,
    /// `read`, `write` or `trim`.
    pub name: &'static str,
    /// Only JSON gives this exactly.
    pub bytes: Option<f64>,
    pub milliseconds: Option<f64>,
    pub metrics: Vec<Metric>,
}

const DIRECTIONS: [&str; 3] = ["read", "write", "trim"];

/// The directions in which something was done.
pub fn directions(text: &str) -> Result<Vec<Direction>, ReadError> {
    let is_failure = |line: &&str| {
        let has = |signs: [&str; 2]| signs.iter().any(|sign| line.contains(sign));
        (line.starts_with("fio:") && has(["error", "terminating on signal"]))
            || line.starts_with("verify: ")
            || has([": verify failed at ", ": verify type mismatch"])
    };
    if let Some(line) = lines(text).find(is_failure) {
        return Err(failed("fio", line));
    }
    let directions = if lines(text).any(|line| line.starts_with('{')) {
        json::directions(text)?
    } else {
        text::directions(text)?
    };
    if directions.is_empty() {
        if let Some(line) = lines(text).find(|line| line.starts_with("fio: ")) {
            return Err(failed("fio", line));
        }
        if lines(text).any(|line| line.contains(";fio-")) {
            return Err(ReadError::OtherForm(
                "this is fio's terse output; run it with --output-format=json".to_owned(),
            ));
        }
        return Err(ReadError::Missing(
            "job of fio's that read or wrote anything".to_owned(),
        ));
    }
    Ok(directions)
}

/// Names are `write.iops`, or with several jobs `JOB.write.iops`.
pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let directions = directions(text)?;
    let mut seen = HashSet::new();
    if !directions
        .iter()
        .all(|one| seen.insert((slug(&one.job), one.name)))
    {
        return Err(ReadError::Missing(
            "single report for each job's name; run fio with --group_reporting and without --status-interval, and put each run in a file of its own".to_owned(),
        ));
    }
    let one_job = directions.windows(2).all(|pair| pair[0].job == pair[1].job);
    let mut parsed = Parsed::default();
    for Direction {
        job, name, metrics, ..
    } in directions
    {
        for metric in metrics {
            let metric = metric.under(name);
            parsed.push(if one_job {
                metric
            } else {
                metric.under(&slug(&job))
            });
        }
    }
    parsed.distinct()
}
