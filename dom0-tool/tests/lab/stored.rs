//! A results folder of each released format still opens whole.

use std::fs;
use std::path::Path;

use crate::lab::{Lab, number, profile, row};

pub fn copy_of(format: &str, name: &str) -> Lab {
    let lab = Lab::new(name, "");
    let stored = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/samples")
        .join(format);
    for entry in walkdir::WalkDir::new(&stored) {
        let entry = entry.unwrap();
        let copy = lab
            .path("out")
            .join(entry.path().strip_prefix(&stored).unwrap());
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(copy).unwrap(),
            false => drop(fs::copy(entry.path(), copy).unwrap()),
        }
    }
    lab
}

#[test]
fn format_1() {
    let lab = copy_of("format-1", "format-1");
    let report = lab.report();
    let msg = row(&report, "on", "stress-ng-msg");
    assert!((number(&msg["slowdown"]) - 1.9642).abs() < 1e-3, "{msg:#}");
    assert!(
        (number(&msg["guest_switch_rate"]["baseline"]) - 173.79).abs() < 0.1,
        "{msg:#}"
    );
    assert_eq!(row(&report, "on", "crash")["failures"]["variant"], 1);
    assert_eq!(lab.status()["state"], "finished");
}

#[test]
fn a_boot_that_never_ended_is_left_out_and_its_slot_is_open_again() {
    let lab = copy_of("format-1", "unfinished");
    for journal in ["out/journal.jsonl", "out/boots/0002/journal.jsonl"] {
        let text = fs::read_to_string(lab.path(journal)).unwrap();
        fs::write(lab.path(journal), &text[..text.len() - 10]).unwrap();
    }
    let (report, status) = (lab.report(), lab.status());
    assert!(
        report["interim"] == true && row(&report, "on", "stress-ng-msg")["slowdown"].is_null(),
        "{report:#}"
    );
    assert!(
        status["complete"] == 1 && status["boots"][1]["state"] == "interrupted",
        "{status:#}"
    );
    lab.xptibench("report out --fail-on-regression").exits(3);
}

#[test]
fn a_newer_format_is_refused() {
    let lab = copy_of("format-1", "newer");
    let plan = fs::read_to_string(lab.path("out/plan.json")).unwrap();
    fs::write(
        lab.path("out/plan.json"),
        plan.replace("\"format\": 1", "\"format\": 999"),
    )
    .unwrap();
    lab.xptibench("report out")
        .exits(2)
        .says("needs a newer xptibench");
}

#[test]
fn format_2() {
    let lab = copy_of("format-2", "format-2");
    let report = lab.report();
    let msg = row(&report, "xpti-on", "stress-ng-msg");
    assert!(
        msg["metric"] == "instructions" && (number(&msg["slowdown"]) - 1.441).abs() < 1e-3,
        "{msg:#}"
    );
    assert!(
        (number(&msg["guest_switch_rate"]["baseline"]) / 4573.0 - 1.0).abs() < 0.01,
        "{msg:#}"
    );
    assert!(
        number(&msg["lazy_switch_rate"]["baseline"]) > number(&msg["full_switch_rate"]["baseline"]),
        "{msg:#}"
    );
    assert_eq!(
        profile(&report, "xpti-on", "stress-ng-msg")["functions"][0]["name"],
        "restore_all_guest"
    );
    assert_eq!(lab.status()["state"], "finished");
}

#[test]
fn no_format_shows_an_env_value_or_a_credential() {
    let lab = copy_of("format-1", "secrets");
    let file = lab.path("out/plan.json");
    let mut plan: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let mirror = "http://me:hunter2@127.0.0.1/debian";
    plan["source"] = serde_json::json!({ "mirror": mirror });
    // The stored workload of the user's has no sample, so one that has takes its keys.
    let keys = plan["workloads"][2]["job"]["own"].clone();
    let user = &mut plan["workloads"][1]["job"]["own"];
    *user = keys;
    user["env"] = serde_json::json!({ "PASSWORD": "hunter2" });
    user["command"] = format!("fetch {mirror}").into();
    plan["workloads"][1]["job"]["parameters"] = serde_json::json!({});
    fs::write(file, plan.to_string()).unwrap();
    let mut all = String::new();
    for format in [
        "table", "mail", "markdown", "html", "json", "csv", "junit", "phoronix",
    ] {
        lab.xptibench(&format!("report out --format {format} --output shown"))
            .exits(0);
        let shown = fs::read_to_string(lab.path("shown")).unwrap();
        assert!(!shown.contains("hunter2"), "{format}");
        all += &shown;
    }
    assert!(all.contains("env.PASSWORD") && all.contains("://***@127.0.0.1"));
}

#[test]
fn format_3() {
    let lab = copy_of("format-3", "format-3");
    let report = lab.report();
    let msg = row(&report, "xpti-on", "stress-ng-msg");
    assert_eq!(msg["metric"], "cycles");
    for (key, stored) in [("slowdown", 1.751), ("slowdown_with_pcid", 1.622)] {
        assert!((number(&msg[key]) - stored).abs() < 1e-3, "{msg:#}");
    }
    assert_eq!(lab.status()["state"], "finished");
}
