//! redis-benchmark's CSV, quiet and default output, before and after version 6.2.

use std::collections::HashSet;

use crate::reading::{cells, failed, lines, number, positive, slug};
use crate::{Better, Metric, Parsed, ReadError};

/// The default output's name for each latency, and ours. The CSV adds `_latency_ms` to the first.
const LATENCIES: [(&str, &str); 6] = [
    ("avg", "mean_latency"),
    ("min", "min"),
    ("p50", "p50"),
    ("p95", "p95"),
    ("p99", "p99"),
    ("max", "max"),
];
const FAILURES: [&str; 5] = [
    "Error from server",
    "Error:",
    "All clients disconnected",
    "Could not connect",
    "Error writing",
];

/// One of the commands that a run tested.
pub struct Test {
    /// In lower case.
    pub name: String,
    /// The rate first.
    pub metrics: Vec<Metric>,
}

impl Test {
    fn new(name: &str, rate: &str, line: &str) -> Result<Self, ReadError> {
        let rate = Metric::new(
            "rps",
            positive(rate.trim(), line)?,
            "requests/s",
            Better::Higher,
        );
        Ok(Self {
            name: slug(name),
            metrics: vec![rate],
        })
    }

    fn add_latency(&mut self, name: &str, figure: &str, line: &str) -> Result<(), ReadError> {
        let value = number(figure.trim(), line)?;
        self.metrics
            .push(Metric::new(name, value, "ms", Better::Lower));
        Ok(())
    }
}

fn cut_short() -> ReadError {
    ReadError::Missing("end to redis-benchmark's last result; the output is cut short".to_owned())
}

pub fn tests(text: &str) -> Result<Vec<Test>, ReadError> {
    if let Some(line) = lines(text).find(|line| FAILURES.iter().any(|sign| line.contains(sign))) {
        return Err(failed("redis-benchmark", line));
    }
    let tests = if text.contains("requests per second") {
        from_text(text)?
    } else {
        from_table(text)?
    };
    let mut names = HashSet::new();
    if tests.is_empty() {
        Err(ReadError::Missing("result from redis-benchmark".to_owned()))
    } else if tests.iter().all(|test| names.insert(&test.name)) {
        Ok(tests)
    } else {
        Err(ReadError::SeveralRuns)
    }
}

fn from_text(text: &str) -> Result<Vec<Test>, ReadError> {
    let mut tests: Vec<Test> = Vec::new();
    let (mut heading, mut table_follows) = (None, false);
    for line in lines(text) {
        let words: Vec<_> = line.split_whitespace().collect();
        if let Some((_, name)) = line.split_once("====== ") {
            heading = Some(name);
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
            if words.len() != LATENCIES.len()
                || line
                    .rsplit_once('.')
                    .is_none_or(|(_, last)| last.len() != 3)
            {
                return Err(cut_short());
            }
            for ((_, name), figure) in LATENCIES.iter().zip(words) {
                test.add_latency(name, figure, line)?;
            }
            table_follows = false;
        } else {
            table_follows = words == LATENCIES.map(|(column, _)| column);
        }
    }
    heading.map_or(Ok(tests), |_| Err(cut_short()))
}

/// Columns go by name, since a spreadsheet may have moved them. Until 6.0 there is no header.
fn from_table(text: &str) -> Result<Vec<Test>, ReadError> {
    let names = |line: &str, separator| -> Vec<_> {
        cells(line, separator)
            .iter()
            .map(|name| slug(name).replace('-', "_"))
            .collect()
    };
    // The separator is the one that makes `rps` a column.
    let as_header = |line: &str| {
        let has_rps = |&separator: &u8| names(line, separator).contains(&"rps".to_owned());
        line.to_lowercase()
            .contains("rps")
            .then(|| b",;\t".iter().copied().find(has_rps))?
    };
    let is_header = |line: &str| as_header(line).is_some();
    let found = lines(text).find_map(|line| Some((line, as_header(line)?)));
    let (separator, header, rows): (_, _, Vec<_>) = match found {
        Some((header, separator)) => (
            separator,
            names(header, separator),
            lines(text)
                .skip_while(|line| !is_header(line))
                .filter(|line| !is_header(line))
                .collect(),
        ),
        None => (
            b',',
            names("test,rps", b','),
            lines(text)
                .filter(|line| line.starts_with('"') && line.contains("\",\""))
                .collect(),
        ),
    };
    let mut tests = Vec::new();
    // Warnings and the supervisor's lines have no separator.
    for line in rows
        .into_iter()
        .filter(|line| line.contains([',', ';', '\t', '"']))
    {
        let row = cells(line, separator);
        if row.iter().all(String::is_empty) {
            continue;
        }
        if row.len() < header.len()
            || line.matches('"').count() % 2 == 1
            || row.last().is_some_and(String::is_empty)
                && header.last().is_some_and(|name| !name.is_empty())
        {
            return Err(cut_short());
        }
        // Beside semicolons, a comma is a decimal one.
        let point = if separator == b';' { "," } else { "." };
        let cell = |name: &str| {
            Some(
                row.get(header.iter().position(|column| column == name)?)?
                    .replace(point, "."),
            )
        };
        let mut test = Test::new(
            &cell("test").unwrap_or_default(),
            &cell("rps").unwrap_or_default(),
            line,
        )?;
        for (column, name) in LATENCIES {
            if let Some(figure) = cell(&format!("{column}_latency_ms")) {
                test.add_latency(name, &figure, line)?;
            }
        }
        tests.push(test);
    }
    Ok(tests)
}

/// With several tests, each name starts with its test's: `set.rps`.
pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let tests = tests(text)?;
    let mut parsed = Parsed::default();
    for test in &tests {
        for metric in test.metrics.iter().cloned() {
            parsed.push(if tests.len() == 1 {
                metric
            } else {
                metric.under(&test.name)
            });
        }
    }
    Ok(parsed)
}
