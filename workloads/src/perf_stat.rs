//! What `perf = true` adds to any job: `perf stat` around it, in the guest.

use crate::builtin::PERF_LABEL;
use crate::tools::perf;
use crate::{Metric, Needs, Output, Program, ReadError};

pub fn program(program: Program) -> Program {
    let (first, rest): (&[&str], _) = match program {
        Program::Installed(rest) => (&["perf", "--"], rest),
        Program::BuiltIn(rest) => (&["perf", "--builtin", "--"], rest),
    };
    Program::BuiltIn(
        first
            .iter()
            .map(|&word| word.to_owned())
            .chain(rest)
            .collect(),
    )
}

pub fn needs(needs: Needs) -> Needs {
    needs.and_program("perf", "linux-perf")
}

/// The workload's output, and perf's. A user's pattern must not match what we added.
pub fn split(output: &Output) -> (Output, String) {
    let (mut stdout, mut counters) = (String::new(), String::new());
    for line in output.stdout.split_inclusive('\n') {
        match line.strip_prefix(PERF_LABEL) {
            Some(row) => counters += row,
            None if line.starts_with(crate::span::LABEL) => {}
            None => stdout += line,
        }
    }
    (
        Output {
            stdout,
            stderr: output.stderr.clone(),
            ..*output
        },
        counters,
    )
}

pub fn metrics(counters: &str) -> Result<impl Iterator<Item = Metric>, ReadError> {
    Ok(perf::parse(counters)?
        .metrics
        .into_iter()
        .map(|metric| metric.under("perf")))
}
