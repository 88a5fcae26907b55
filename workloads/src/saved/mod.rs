//! Output that someone saved: which programs wrote it, and what each of their runs measured.
//!
//! A [`Program`] is known by lines that only it prints. Its text is cut into runs, and each run
//! goes to the same parser that `parse` uses.

mod programs;
mod runs;

use crate::reading::{lines, plain};
use crate::tools::lmbench::summary;
use crate::{Metric, Parsed, ReadError, parsers};

pub use programs::PROGRAMS;

/// A program whose output can be recognised.
pub struct Program {
    /// As `parse` names it.
    pub tool: &'static str,
    /// Whether no other program prints this line.
    is_sign: fn(&str) -> bool,
    /// The index of each run's first line.
    starts: fn(&[&str]) -> Vec<usize>,
    /// What this line says of how the program was started.
    setting: fn(&str) -> Option<String>,
    /// Sorts one run's metrics into tests.
    tests: fn(&str, Vec<Metric>) -> Result<Vec<Test>, ReadError>,
}

/// One run of a program.
#[derive(Debug, PartialEq)]
pub struct Run {
    /// Counted from 1.
    pub line: usize,
    /// What the output says of how the program was started. It may be empty.
    pub settings: String,
    pub tests: Vec<Test>,
    pub warnings: Vec<String>,
}

/// One of the things that a run measured, such as one stressor.
#[derive(Debug, PartialEq)]
pub struct Test {
    /// `hackbench`, `stress-ng-cpu`, `fio-read`.
    pub workload: String,
    /// The primary one first. Each has the same unit in every run.
    pub metrics: Vec<Metric>,
}

/// The first run of a file that gives no number.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{error}")]
pub struct Fault {
    pub line: usize,
    /// How many runs the file has.
    pub runs: usize,
    pub error: ReadError,
}

/// The programs that wrote some of `text`.
pub fn recognise(text: &str) -> Vec<&'static Program> {
    let text = plain(text);
    let wrote = |program: &&Program| lines(&text).any(program.is_sign);
    PROGRAMS.iter().filter(wrote).collect()
}

impl Program {
    /// Every run, or none. Errors go to stderr ahead of the results that are buffered for stdout,
    /// so the run that seems to have failed may be the one before the run that did.
    pub fn runs(&self, text: &str) -> Result<Vec<Run>, Fault> {
        let text = plain(text);
        if self.tool == "lmbench" && summary::is_in(&text) {
            let (line, runs) = (1, 1);
            return (self.summary_rows(&text)).map_err(|error| Fault { line, runs, error });
        }
        let all: Vec<_> = text.lines().collect();
        let mut starts = (self.starts)(&all);
        match starts.first_mut() {
            Some(first) => *first = 0,
            None => starts.push(0),
        }
        let ends = starts.iter().copied().skip(1).chain([all.len()]);
        let run = |(&start, end): (&usize, usize)| {
            let (line, runs) = (start + 1, starts.len());
            (self.run(line, &all[start..end].join("\n"))).map_err(|error| Fault {
                line,
                runs,
                error,
            })
        };
        // `perf bench all` runs others between the two that are read.
        let is_ours = |&(&start, end): &(&usize, usize)| {
            self.tool != "perf-bench" || all[start..end].iter().any(|it| (self.is_sign)(it.trim()))
        };
        let ours = starts.iter().zip(ends).filter(is_ours).map(run);
        let mut runs = ours.collect::<Result<Vec<_>, _>>()?;
        if runs.len() < starts.len()
            && let Some(first) = runs.first_mut()
        {
            first
                .warnings
                .push("of perf bench, only `sched` is read".into());
        }
        Ok(runs)
    }

    fn run(&self, line: usize, text: &str) -> Result<Run, ReadError> {
        let parser = parsers().into_iter().find(|it| it.tool == self.tool);
        let parser =
            parser.ok_or_else(|| ReadError::Missing(format!("parser of {}", self.tool)))?;
        let Parsed { metrics, warnings } = (parser.parse)(text)?;
        let mut settings = Vec::new();
        for setting in lines(text).filter_map(self.setting) {
            if !settings.contains(&setting) && settings.len() < MOST_SETTINGS {
                settings.push(setting);
            }
        }
        Ok(Run {
            line,
            settings: settings.join(", "),
            tests: (self.tests)(text, metrics)?,
            warnings,
        })
    }

    /// A summary has a row for each run, in each of its tables.
    fn summary_rows(&self, text: &str) -> Result<Vec<Run>, ReadError> {
        let (runs, warnings) = summary::runs(text)?;
        if let Some(pair) = runs.windows(2).find(|it| it[0].system != it[1].system) {
            let [first, second] = [0, 1].map(|it| crate::reading::quote(&pair[it].system));
            return Err(ReadError::OtherForm(format!(
                "this summary has rows of both {first} and {second}; give each system's rows a \
                 file of their own"
            )));
        }
        let run = |run: summary::Run| {
            Ok(Run {
                line: 1,
                settings: String::new(),
                tests: (self.tests)(text, run.metrics)?,
                warnings: warnings.clone(),
            })
        };
        runs.into_iter().map(run).collect()
    }
}

const MOST_SETTINGS: usize = 16;
