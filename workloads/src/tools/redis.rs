//! redis-benchmark's CSV, quiet and default output, before and after version 6.2.

use std::collections::HashSet;

use crate::reading::{failed, lines, number, positive, slug};
use crate::{Better, Metric, Parsed, ReadError};

/// The columns after the rate, in the CSV and in the default output's table.
const LATENCIES: [&str; 6] = ["mean_latency", "min", "p50", "p95", "p99", "max"];

/// One of the commands that a run tested.
pub struct Test<'a> {
    pub name: &'a str,
    /// The rate first.
    pub metrics: Vec<Metric>,
}

impl<'a> Test<'a> {
    fn new(name: &'a str, rate: &str, line: &str) -> Result<Self, ReadError> {
        let rate = Metric::new(
            "rps",
            positive(rate.trim(), line)?,
            "requests/s",
            Better::Higher,
        );
        Ok(Self {
            name,
            metrics: vec![rate],
        })
    }

    fn add_latency(&mut self, name: &str, figure: &str, line: &str) -> Result<(), ReadError> {
        let value = number(figure.trim(), line)?;
        self.metrics
            .push(Metric::new(name, value, "ms", Better::Lower));
        Ok(())
    }

    fn add_latencies(&mut self, figures: &[&str], line: &str) -> Result<(), ReadError> {
        if figures.len() != LATENCIES.len() {
            return Err(cut_short());
        }
        let mut pairs = LATENCIES.iter().zip(figures);
        pairs.try_for_each(|(name, figure)| self.add_latency(name, figure, line))
    }
}

fn cut_short() -> ReadError {
    ReadError::Missing("end to redis-benchmark's last result; the output is cut short".to_owned())
}

pub fn tests(text: &str) -> Result<Vec<Test<'_>>, ReadError> {
    const FAILURES: [&str; 5] = [
        "Error from server",
        "Error:",
        "All clients disconnected",
        "Could not connect",
        "Error writing",
    ];
    let mut tests: Vec<Test> = Vec::new();
    let (mut heading, mut table_follows, mut has_header) = (None, false, false);
    for line in lines(text) {
        let words = || line.split_whitespace().collect::<Vec<_>>();
        if FAILURES.iter().any(|sign| line.contains(sign)) {
            return Err(failed("redis-benchmark", line));
        } else if let Some(cells) = cells(line, has_header) {
            match cells[..] {
                [first, ..] if first.eq_ignore_ascii_case("test") => has_header = true,
                _ if line.starts_with('"') && line.matches('"').count() % 2 == 1 => {
                    return Err(cut_short());
                }
                [name, rate, ref latencies @ ..] => {
                    let mut test = Test::new(name, rate, line)?;
                    if has_header || !latencies.is_empty() {
                        test.add_latencies(latencies, line)?;
                    }
                    tests.push(test);
                }
                _ => return Err(cut_short()),
            }
        } else if let Some((_, name)) = line.split_once("====== ") {
            heading = Some(name.trim_end_matches(['=', ' ']));
        } else if let Some((before, after)) = line.split_once("requests per second") {
            let (label, rate) = before.rsplit_once(':').unwrap_or(("", before));
            let mut test = Test::new(heading.take().unwrap_or(label), rate, line)?;
            if let Some(median) = after
                .strip_prefix(", p50=")
                .and_then(|rest| rest.strip_suffix("msec"))
            {
                test.add_latency("p50", median, line)?;
            }
            tests.push(test);
        } else if let Some(test) = tests.last_mut().filter(|_| table_follows) {
            // Each figure has three decimals.
            if line
                .rsplit_once('.')
                .is_none_or(|(_, last)| last.len() != 3)
            {
                return Err(cut_short());
            }
            test.add_latencies(&words(), line)?;
            table_follows = false;
        } else {
            table_follows = words() == ["avg", "min", "p50", "p95", "p99", "max"];
        }
    }
    let mut names = HashSet::new();
    if !tests.iter().all(|test| names.insert(slug(test.name))) {
        return Err(ReadError::SeveralRuns);
    }
    match (tests.is_empty(), heading) {
        (true, _) => Err(ReadError::Missing("result from redis-benchmark".to_owned())),
        (_, Some(_)) => Err(cut_short()),
        _ => Ok(tests),
    }
}

/// A row of the CSV: quoted as redis-benchmark writes it, or bare as a spreadsheet saves it.
fn cells(line: &str, has_header: bool) -> Option<Vec<&str>> {
    let separator = [',', ';', '\t']
        .into_iter()
        .max_by_key(|&c| line.matches(c).count())?;
    let starts_header = line
        .get(..4)
        .is_some_and(|word| word.eq_ignore_ascii_case("test"))
        && line[4..].starts_with(separator);
    let is_row = has_header && line.matches(separator).count() > LATENCIES.len();
    if !(line.starts_with('"') || starts_header || is_row) {
        return None;
    }
    let mut quoted = false;
    let cells = line.split(|c| {
        quoted ^= c == '"';
        c == separator && !quoted
    });
    let cells: Vec<_> = cells.map(|cell| cell.trim().trim_matches('"')).collect();
    let last = cells.iter().rposition(|cell| !cell.is_empty())?;
    Some(cells[..=last].to_vec())
}

/// With several tests, each name starts with its test's: `set.rps`.
pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let tests = tests(text)?;
    let mut parsed = Parsed::default();
    for test in &tests {
        for metric in test.metrics.iter().cloned() {
            parsed.push(match tests.len() {
                1 => metric,
                _ => metric.under(&slug(test.name)),
            });
        }
    }
    Ok(parsed)
}
