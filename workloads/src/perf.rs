//! Implements the parameter `perf = true`, which runs any job under `perf stat` in the guest.

use crate::labels::{PERF_LABEL, SPAN_LABEL};
use crate::tools::perf_stat;
use crate::workload::args;
use crate::{Metric, Output, Program, ReadError};

pub fn wrap(program: Program) -> Program {
    Program::BuiltIn(match program {
        Program::Installed(rest) => [args!["perf", "--"], rest].concat(),
        Program::BuiltIn(rest) => [args!["perf", "--builtin", "--"], rest].concat(),
    })
}

/// Separates the workload's output from perf's counters, and drops the span line. A user's pattern
/// must not match a line that xptibench added.
pub fn split(output: &Output) -> (Output, String) {
    let (mut stdout, mut counters) = (String::new(), String::new());
    for line in output.stdout.split_inclusive('\n') {
        match line.strip_prefix(PERF_LABEL) {
            Some(row) => counters += row,
            None if line.starts_with(SPAN_LABEL) => {}
            None => stdout += line,
        }
    }
    let stderr = output.stderr.clone();
    let output = Output {
        stdout,
        stderr,
        ..*output
    };
    (output, counters)
}

pub fn metrics(counters: &str) -> Result<impl Iterator<Item = Metric>, ReadError> {
    let metrics = perf_stat::parse(counters)?.metrics;
    Ok(metrics.into_iter().map(|metric| metric.prefixed("perf")))
}
