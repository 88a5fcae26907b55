//! Checks that the current program gives every key, value and exit code that the released versions
//! gave. See README.md.

#![cfg(test)]

use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Debug and release builds of one commit differ in a float's last two digits.
const LAST_DIGITS: f64 = 1e-12;

/// The keys and columns that hold sentences for people. They must stay, but may be reworded.
const PROSE: [&str; 7] = [
    ".caveats",
    ".warnings",
    ".notes",
    ".note",
    ".warning",
    ".xptibench_note",
    ".xptibench_warning",
];

#[derive(Deserialize)]
struct Saved {
    command: String,
    exit: i32,
    stdout: String,
}

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn saved(release: &str) -> Vec<Saved> {
    let file = root().join(format!("dom0-tool/tests/released/{release}.jsonl.xz"));
    let output = Command::new("xz").arg("-dc").arg(file).output();
    let output = output.expect("xz, from xz-utils, unpacks the saved output");
    assert!(output.status.success(), "{output:?}");
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    lines.map(Result::unwrap).collect()
}

/// Parses output as JSON. A CSV table becomes a list of objects, so that new columns are allowed.
fn parse(command: &str, stdout: &[u8]) -> Value {
    if !command.contains("--format csv") {
        return serde_json::from_slice(stdout)
            .unwrap_or_else(|_| String::from_utf8_lossy(stdout).into());
    }
    let mut table = csv::Reader::from_reader(stdout);
    let columns = table.headers().unwrap().clone();
    let rows = table.records().map(|row| {
        let row = row.unwrap();
        let cells = (columns.iter().zip(&row)).map(|(column, cell)| (column.into(), cell.into()));
        cells.collect::<Map<_, _>>()
    });
    rows.collect()
}

fn is_blank(prose: &Value) -> bool {
    *prose == json!("") || *prose == json!([])
}

/// Lists each part of the released output, `then`, that the current output lacks or has changed.
fn losses(path: &str, then: &Value, now: &Value) -> Vec<String> {
    let same = match (then, now) {
        _ if PROSE.iter().any(|key| path.ends_with(key)) => is_blank(then) || !is_blank(now),
        (Value::Object(then), Value::Object(now)) => {
            let of_key = |(key, then): (&String, _)| match now.get(key) {
                Some(now) => losses(&format!("{path}.{key}"), then, now),
                None => vec![format!("{path}.{key} is gone")],
            };
            return then.iter().flat_map(of_key).collect();
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            let of_item = |(at, (then, now))| losses(&format!("{path}[{at}]"), then, now);
            return then.iter().zip(now).enumerate().flat_map(of_item).collect();
        }
        _ if path == ".seconds_left" && then != 0 => now.as_u64().is_some_and(|left| left > 0),
        _ if path == ".producer" => now == concat!("xptibench ", env!("CARGO_PKG_VERSION")),
        (Value::Number(old), Value::Number(new)) if old.is_f64() && new.is_f64() => {
            let (old, new) = (old.as_f64().unwrap(), new.as_f64().unwrap());
            (new - old).abs() <= LAST_DIGITS * old.abs()
        }
        _ => then == now,
    };
    let brief = |value: &Value| format!("{:.400}", value.to_string());
    let loss = || format!("{path} was {}, and is {}", brief(then), brief(now));
    (!same).then(loss).into_iter().collect()
}

#[test]
fn all_that_20f1b07_printed_is_still_printed() {
    assert_still_printed("20f1b07", 43);
}

#[test]
fn all_that_da4071f_printed_is_still_printed() {
    assert_still_printed("da4071f", 59);
}

fn assert_still_printed(release: &str, commands: usize) {
    let cases = saved(release);
    assert_eq!(cases.len(), commands);
    let mut faults = String::new();
    for case in cases {
        let output = assert_cmd::cargo::cargo_bin_cmd!("xptibench")
            .current_dir(root())
            .args(case.command.split(' '))
            .output()
            .unwrap();
        let then = parse(&case.command, case.stdout.as_bytes());
        let mut found = losses("", &then, &parse(&case.command, &output.stdout));
        if output.status.code() != Some(case.exit) {
            let (status, said) = (output.status, String::from_utf8_lossy(&output.stderr));
            found.insert(0, format!("exited {}; now {status}: {said}", case.exit));
        }
        if !found.is_empty() {
            let (count, first) = (found.len(), found[..found.len().min(5)].join("\n  "));
            faults += &format!("\nxptibench {}: {count} losses\n  {first}", case.command);
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn only_additions_pass() {
    let then = json!({ "rows": [{ "a": 1.5, "b": null }], "seconds_left": 0 });
    let count =
        |rows, left| losses("", &then, &json!({ "rows": rows, "seconds_left": left })).len();
    assert_eq!(count(json!([{ "a": 1.5, "b": null, "c": 1 }]), 0), 0);
    assert_eq!(count(json!([{ "a": 1.5, "b": null }]), 9), 1);
    assert_eq!(count(json!([{ "a": 1.500_000_000_01, "b": null }]), 0), 1);
    assert_eq!(count(json!([{ "a": 1.5 }]), 0), 1);
    assert_eq!(count(json!([]), 0), 1);

    let count = |now| losses("", &json!({ "warnings": ["Old."] }), &now).len();
    assert_eq!(count(json!({ "warnings": ["New.", "Another."] })), 0);
    assert_eq!(count(json!({ "warnings": [] })), 1);
    assert_eq!(count(json!({})), 1);

    let table = |text: &str| parse("--format csv", text.as_bytes());
    let count = |now| losses("", &table("a,b\n1,2\n"), &table(now)).len();
    assert_eq!(count("a,new,b\n1,x,2\n"), 0);
    assert_eq!(count("a,b\n1,3\n"), 1);
    assert_eq!(count("a\n1\n"), 1);
}
