//! Tests `report` on a stored results folder: its exports, duplicate inputs, and overwriting.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::run::{Outcome, report, report_in, row};

/// Makes a temporary folder whose subfolder `r` is a copy of a stored run of `quick`.
fn scratch() -> TempDir {
    let scratch = tempfile::tempdir().unwrap();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/format-1-quick");
    let copied = Command::new("cp")
        .arg("-r")
        .arg(stored)
        .arg(scratch.path().join("r"))
        .status();
    assert!(copied.unwrap().success());
    scratch
}

fn render(scratch: &TempDir, format: &str) -> Outcome {
    report_in(scratch.path(), &["r", "--format", format])
}

#[test]
fn a_users_workload_is_in_the_headline_whatever_its_name() {
    let scratch = scratch();
    let before = render(&scratch, "json").json()["geomeans"][0].clone();
    let file = scratch.path().join("r/plan.json");
    let mut plan: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let mut workloads = plan["workloads"].as_array_mut().unwrap().iter_mut();
    // Parse the same output as a user-defined workload.
    *workloads.find(|it| it["name"] == "hackbench").unwrap() = json!({
        "name": "probe-disk",
        "job": { "workload": "probe-disk", "own": {
            "command": "hackbench", "pattern": "Time: ([0-9.]+)", "metric": "time",
            "unit": "s", "better": "lower", "packages": [], "seconds": 1,
        }},
    });
    fs::write(file, plan.to_string()).unwrap();

    let direct = render(&scratch, "json").json();
    assert_eq!(row(&direct, "probe-disk")["verdict"], "slower");
    assert_eq!(direct["geomeans"][0], before);
    let back = |format| crate::run::json(&render(&scratch, format).stdout);
    let from_table = back("csv");
    for key in ["geomeans", "correlations", "comparisons"] {
        assert_eq!(from_table[key], direct[key], "{key}");
    }
    assert_eq!(
        back("phoronix")["geomeans"][0]["workloads"],
        before["workloads"]
    );
}

#[test]
fn no_copy_of_a_folders_boots_is_pooled_with_it() {
    let scratch = scratch();
    let exported = render(&scratch, "csv").stdout;
    let mut reader = csv::Reader::from_reader(exported.as_bytes());
    let header = reader.headers().unwrap().clone();
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    // Copies the table with its rows reversed and one column changed.
    let copy = |column: &str, change: fn(&str) -> String| {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&header).unwrap();
        for row in rows.iter().rev() {
            let cell = |(name, cell): (&str, &str)| {
                if name == column {
                    change(cell)
                } else {
                    cell.into()
                }
            };
            writer
                .write_record(header.iter().zip(row).map(cell))
                .unwrap();
        }
        writer.into_inner().unwrap()
    };
    let copies = [
        copy("value", |value| {
            format!("{:.1e}", value.parse::<f64>().unwrap())
        }),
        copy("host", |_| String::new()),
        render(&scratch, "phoronix").stdout.into(),
    ];
    for copy in copies {
        assert_eq!(report(&[&copy], &[]).code, 0);
        fs::write(scratch.path().join("copy"), copy).unwrap();
        for inputs in [["r", "copy"], ["copy", "r"]] {
            report_in(scratch.path(), &inputs).refused_with(&["duplicate sample", "only once"]);
        }
    }

    // One folder's rows may still be split between two tables.
    let (header, rows) = exported.split_once('\n').unwrap();
    let (some, rest): (Vec<_>, Vec<_>) = rows.lines().partition(|row| row.contains(",hackbench,"));
    let halves = [some, rest].map(|rows| format!("{header}\n{}", rows.join("\n")));
    let joined = report(&halves, &["--format", "json"]).json();
    assert_eq!(
        row(&joined, "hackbench"),
        row(&crate::run::json(&exported), "hackbench")
    );
}

#[test]
fn a_report_replaces_nothing_that_a_folder_holds() {
    let scratch = scratch();
    let at = |name: &str| scratch.path().join(name);
    fs::create_dir(at("r/files")).unwrap();
    fs::write(at("kernel"), "kept elsewhere").unwrap();
    std::os::unix::fs::symlink(at("kernel"), at("r/files/kernel")).unwrap();
    std::os::unix::fs::symlink("r/boots", at("soft")).unwrap();
    fs::hard_link(at("r/plan.json"), at("hard")).unwrap();
    let held = [
        "r/plan.json",
        "r/journal.jsonl",
        "r/matrix.toml",
        "r/boots/0002/../0001/journal.jsonl",
        "r/files/kernel",
        "kernel",
        "soft/0003/journal.jsonl",
        "hard",
    ];
    for name in held {
        let before = fs::read(at(name)).unwrap();
        report_in(scratch.path(), &["r", "-o", name]).refused_with(&["overwrite an input"]);
        assert_eq!(fs::read(at(name)).unwrap(), before, "{name}");
    }
    for name in ["r/report.html", "r/report.html", "r/new.json", "plan.json"] {
        assert_eq!(report_in(scratch.path(), &["r", "-o", name]).code, 0);
        assert!(fs::read_to_string(at(name)).unwrap().contains("hackbench"));
    }
    fs::remove_file(at("r/journal.jsonl")).unwrap();
    report_in(&at("r"), &[".", "-o", "journal.jsonl"]).refused_with(&["overwrite an input"]);
}

#[test]
fn a_full_stdout_or_stderr_gives_an_exit_code_and_no_panic() {
    let scratch = scratch();
    let file = |name: &str, bytes: &[u8]| fs::write(scratch.path().join(name), bytes).unwrap();
    // Each of these has a warning or a note for stderr.
    file(
        "table",
        b"variant,workload,metric,unit,better,boot,repeat,value,emulted\na,w,t,s,lower,1,1,2,",
    );
    file("perf", b"12,,cycles:u,100,100.00,,\n");
    let full = || File::options().write(true).open("/dev/full").unwrap();
    let cases = [
        ("report table", 0),
        ("parse perf-stat perf", 0),
        ("report missing", 2),
        ("trace missing", 2),
    ];
    for (line, code) in cases {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
        command.current_dir(&scratch).args(line.split(' '));
        assert!(!command.output().unwrap().stderr.is_empty(), "{line}");
        assert_eq!(
            command.stderr(full()).output().unwrap().status.code(),
            Some(code),
            "{line}"
        );
        let code = if code == 0 { 3 } else { code };
        assert_eq!(
            command.stdout(full()).status().unwrap().code(),
            Some(code),
            "{line}"
        );
    }
}

#[test]
fn a_plans_method_reaches_its_report_and_its_table() {
    let scratch = scratch();
    let before = render(&scratch, "json").json();
    assert_eq!(before["method"], "welch");
    let file = scratch.path().join("r/plan.json");
    let mut plan: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    plan["method"] = json!("paired");
    fs::write(file, plan.to_string()).unwrap();

    let direct = render(&scratch, "json").json();
    assert_eq!(direct["method"], "paired");
    let [old, new] = [&before, &direct].map(|report| row(report, "hackbench"));
    assert_eq!(old["boots"], new["boots"]);
    assert_ne!(old["interval"], new["interval"]);
    let from_table = crate::run::json(&render(&scratch, "csv").stdout);
    for key in ["method", "geomeans", "comparisons"] {
        assert_eq!(from_table[key], direct[key], "{key}");
    }
}
