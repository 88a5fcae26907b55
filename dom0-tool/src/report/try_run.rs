//! What `try` shows: a run's own output, and the figures read from it.

use itertools::Itertools;
use xptibench_workloads::{Better, Metric};

use super::printable;
use super::sections::measured::with_unit;
use crate::plan::Plan;
use crate::store::RunResult;

pub fn streams(result: &RunResult) -> String {
    let mut parts = Vec::new();
    for output in result.outputs() {
        let printed = output.printed();
        parts.push(("last lines", output.asides().join("\n")));
        parts.extend([("stdout", printed.stdout), ("stderr", printed.stderr)]);
    }
    // Where the command gave its own account, the kernel's would only bury it.
    let is_silent = result.lost.is_some() || result.timed_out();
    let console = result.console.clone().filter(|_| is_silent);
    parts.extend(console.map(|text| ("the guest's console", text)));
    let shown = parts.iter().filter(|(_, text)| !text.trim().is_empty());
    let shown = shown.map(|(title, text)| {
        let lines = text.trim_end().lines();
        let mut lines = lines.map(|line| line.split('\t').map(printable).join("\t"));
        format!("--- {title}\n{}\n", lines.join("\n"))
    });
    shown.collect()
}

pub fn figures(plan: &Plan, metrics: &[Metric], operations: Option<u64>) -> String {
    let emulated = if plan.emulated { ", emulated" } else { "" };
    let mut text = format!(
        "--- read from {}{emulated}\n",
        printable(&plan.workloads[0].name)
    );
    for metric in metrics {
        let role = match metric.better {
            _ if metric.informational => "for information",
            Better::Higher => "higher is better",
            Better::Lower => "lower is better",
        };
        let line = format!(
            "{}: {} ({role})",
            metric.name,
            with_unit(metric.value, &metric.unit)
        );
        text += &(printable(&line) + "\n");
    }
    text.extend(operations.map(|count| format!("operations: {count}\n")));
    text
}
