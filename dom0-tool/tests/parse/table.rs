//! Folders of saved output, each with an `expected.tsv` of what it must give.

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde::Deserialize;
use xptibench_workloads::parsers;

use crate::skip::skip;

#[derive(Debug, Deserialize)]
pub struct Row {
    pub file: PathBuf,
    pub tool: String,
    metric: String,
    /// A number, `NONE` or `ERROR`.
    pub value: String,
    unit: String,
}

pub fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parse/samples")
}

#[cfg(test)]
pub fn rows(folder: &Path) -> Vec<Row> {
    let mut table = csv::ReaderBuilder::new()
        .delimiter(b'\t')
        .quoting(false)
        .from_path(folder.join("expected.tsv"))
        .unwrap();
    let rows: Vec<Row> = table.deserialize().map(Result::unwrap).collect();
    assert!(!rows.is_empty());
    rows.into_iter()
        .map(|row| Row {
            file: folder.join(row.file),
            ..row
        })
        .collect()
}

pub fn parse(tool: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    command.args(["parse", tool]);
    command
}

#[cfg(test)]
fn check(row: &Row) {
    let Some(found) = figure(row) else {
        return;
    };
    let expected = (row.value != "NONE").then(|| (row.value.parse().unwrap(), row.unit.clone()));
    assert_eq!(found, expected, "{row:?}");
}

/// The row's metric and its unit, if the output has it. `None` for a row that was rightly refused.
#[cfg(test)]
fn figure(row: &Row) -> Option<Option<(f64, String)>> {
    let run = parse(&row.tool)
        .arg(&row.file)
        .args(["--format", "json"])
        .assert();
    if row.value == "ERROR" {
        run.code(2).stdout("");
        return None;
    }
    let report: serde_json::Value =
        serde_json::from_slice(&run.success().get_output().stdout).unwrap();
    let mut metrics = report["metrics"].as_array().unwrap().iter();
    Some(metrics.find(|it| it["name"] == row.metric).map(|metric| {
        let unit = metric["unit"].as_str().unwrap();
        (metric["value"].as_f64().unwrap(), unit.to_owned())
    }))
}

#[test]
fn our_samples_give_their_figures() {
    let rows = rows(&samples());
    rows.iter().for_each(check);
    for parser in parsers() {
        assert!(
            rows.iter().any(|row| row.tool == parser.tool),
            "{} has no sample",
            parser.tool
        );
    }
}

#[test]
fn output_from_other_versions_and_machines_gives_its_figures() {
    match std::env::var_os("XPTIBENCH_TOOL_OUTPUT") {
        Some(folder) => rows(Path::new(&folder)).iter().for_each(check),
        None => skip("XPTIBENCH_TOOL_OUTPUT"),
    }
}

#[test]
fn output_as_people_save_it_gives_its_figures_or_the_right_refusal() {
    let Some(folder) = std::env::var_os("XPTIBENCH_SAVED_OUTPUT").map(PathBuf::from) else {
        return skip("XPTIBENCH_SAVED_OUTPUT");
    };
    for row in rows(&folder) {
        // A quotient is listed to four decimals.
        if row.metric == "ipc" {
            let (value, unit) = figure(&row).unwrap().unwrap();
            assert_eq!((format!("{value:.4}"), unit), (row.value, row.unit));
        } else {
            check(&row);
        }
    }
    for (tool, file, phrase) in [
        ("perf-stat", "perf-stat/per-cpu.txt", "without -A"),
        ("perf-stat", "perf-stat/intervals.txt", "without -I"),
        (
            "perf-stat",
            "perf-stat/user-only.txt",
            "leave out the kernel",
        ),
        ("fio", "fio/verify-errors.txt", "verify: bad header"),
    ] {
        let said = parse(tool).arg(folder.join(file)).output().unwrap().stderr;
        let said = String::from_utf8_lossy(&said);
        assert_eq!(said.matches(phrase).count(), 1, "{said}");
        assert!(!said.contains("task-clock"), "{said}");
    }
}
