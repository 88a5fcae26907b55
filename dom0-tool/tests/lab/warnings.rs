//! Tests the warnings about boots that differ from what their matrix intended. Each test edits a copy
//! of a real results folder, in which boot 1 is the variant and boot 2 is the baseline.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{Lab, assert_warns, number, row};
use crate::stored::copy_of;

fn edit(lab: &Lab, boot: u32, kind: &str, change: impl Fn(&mut Value)) {
    let journal = lab.path(&format!("out/boots/{boot:04}/journal.jsonl"));
    let edited = |line: &str| {
        let mut step: Value = serde_json::from_str(line).unwrap();
        if step["step"] == kind {
            change(&mut step);
        }
        format!("{step}\n")
    };
    let text: String = fs::read_to_string(&journal)
        .unwrap()
        .lines()
        .map(edited)
        .collect();
    fs::write(journal, text).unwrap();
}

#[test]
fn each_warning_is_raised_only_by_its_cause() {
    assert_eq!(
        copy_of("format-1", "no-warning").report()["warnings"],
        json!([])
    );
    let cases = [
        (
            "xpti",
            json!({"dom0": false, "domu": false}),
            "same build and state",
        ),
        ("debug", json!(true), "is a debug build"),
        (
            "rejected",
            json!(["parameter \"x\" unknown!"]),
            "the host's own options",
        ),
    ];
    for (key, value, warning) in cases {
        let lab = copy_of("format-1", "warning");
        edit(&lab, 1, "verified", |step| {
            step["host"]["xen"][key] = value.clone()
        });
        assert_warns(&lab.report(), warning);
    }
}

#[test]
fn a_void_trace_keeps_the_sample_and_gives_no_rate() {
    let lab = copy_of("format-1", "void");
    edit(&lab, 1, "run-finished", |step| {
        step["result"]["counted"] = json!({"seconds": 1.0, "void": "the trace lost records"})
    });
    let report = lab.report();
    let msg = row(&report, "on", "stress-ng-msg");
    assert!(
        msg["slowdown"].is_number() && msg["guest_switch_rate"]["variant"].is_null(),
        "{msg:#}"
    );
    assert_warns(&report, "the trace lost records");
}

#[test]
fn counters_that_disagree_are_reported() {
    let lab = copy_of("format-1", "disagree");
    edit(&lab, 1, "run-finished", |step| {
        step["result"]["counted"]["perf"] = json!({"switches": 10_000, "scheduler_runs": 10_000});
        step["result"]["counted"]["traced_beside_perf"] =
            json!({"switches": 10_300, "scheduler_runs": 10_000});
    });
    assert_warns(&lab.report(), "differ by over 2%");
}

#[test]
fn two_guests_give_their_mean_and_share_the_switches() {
    let lab = copy_of("format-1", "mean");
    let before = lab.report();
    edit(&lab, 1, "run-finished", |step| {
        let outcomes = step["result"]["outcomes"].as_array_mut().unwrap();
        outcomes.extend(outcomes.clone());
    });
    let after = lab.report();
    let [before, after] = [&before, &after].map(|report| row(report, "on", "stress-ng-msg"));
    assert_eq!(before["slowdown"], after["slowdown"]);
    let per_work = |row: &Value| number(&row["guest_switches_per_work"]["variant"]);
    assert_eq!(per_work(before), 2.0 * per_work(after));
}

#[test]
fn dom0_xpti_reaches_only_io_and_only_in_a_pv_dom0() {
    let lab = copy_of("format-1", "dom0-xpti");
    edit(&lab, 1, "verified", |step| {
        step["host"]["xen"]["xpti"]["domu"] = json!(false)
    });
    // A user-defined command may do I/O.
    assert_eq!(lab.report()["warnings"], json!([]));

    let mut plan: Value =
        serde_json::from_slice(&fs::read(lab.path("out/plan.json")).unwrap()).unwrap();
    plan["workloads"][2]["job"] = plan["workloads"][1]["job"].clone();
    fs::write(lab.path("out/plan.json"), plan.to_string()).unwrap();
    assert_warns(&lab.report(), "none does I/O");

    edit(&lab, 1, "verified", |step| {
        step["host"]["dom0_type"] = json!("PVH")
    });
    assert_warns(&lab.report(), "does nothing in this host's PVH dom0");
}

#[test]
fn retried_runs_are_counted() {
    let lab = copy_of("format-1", "second-try");
    edit(&lab, 1, "run-finished", |step| {
        if step["run"] == 0 {
            step["result"]["first_try"] = json!("it stalled");
        }
    });
    assert_warns(&lab.report(), "were made again: 1.");
}

#[test]
fn variants_that_differ_only_in_their_tools_are_not_identical() {
    let lab = copy_of("format-1", "tools");
    edit(&lab, 1, "verified", |step| {
        step["host"]["xen"]["xpti"] = json!({"dom0": false, "domu": false})
    });
    let mut plan: Value =
        serde_json::from_slice(&fs::read(lab.path("out/plan.json")).unwrap()).unwrap();
    plan["variants"][1]["tools"] = json!("files/1-tools");
    fs::write(lab.path("out/plan.json"), plan.to_string()).unwrap();
    assert_eq!(lab.report()["warnings"], json!([]));
}

#[test]
fn boots_that_differ_in_their_host_environment_get_a_warning() {
    let cases = [
        (
            "verified",
            "/host",
            json!({"tuning": {"microcode": "0xf6"}}),
            json!({"tuning": {"microcode": "0xf4"}}),
            "Microcode",
        ),
        (
            "verified",
            "/host",
            json!({"tuning": {"turbo": true}}),
            json!({"tuning": {"turbo": false}}),
            "Turbo",
        ),
        (
            "verified",
            "/host",
            json!({"tuning": {"built_in_command_line": ""}}),
            json!({"tuning": {"built_in_command_line": "smt=0"}}),
            "Built-in command line",
        ),
        (
            "guest-up",
            "/guest",
            json!({"placement": "hard all, soft 0-7"}),
            json!({"placement": "hard all, soft 8-15"}),
            "Guest placement",
        ),
        (
            "guest-up",
            "/guest",
            json!({"vulnerabilities": {"spectre_v2": "IBRS"}}),
            json!({"vulnerabilities": {"spectre_v2": "Retpolines"}}),
            "spectre_v2",
        ),
    ];
    for (kind, part, ours, theirs, warning) in cases {
        let lab = copy_of("format-1", "environment");
        let give = |boot, keys: &Value| {
            edit(&lab, boot, kind, |step| {
                step.pointer_mut(part)
                    .unwrap()
                    .as_object_mut()
                    .unwrap()
                    .extend(keys.as_object().unwrap().clone())
            });
        };
        give(1, &ours);
        give(2, &ours);
        assert_eq!(lab.report()["warnings"], json!([]));
        give(2, &theirs);
        assert_warns(&lab.report(), warning);
    }
}

#[test]
fn every_variant_whose_environment_differs_from_the_baselines_is_named() {
    let cases = [
        ("verified", "/host/tuning", "microcode"),
        ("guest-up", "/guest/vulnerabilities", "spectre_v2"),
    ];
    for (kind, part, key) in cases {
        // Boots 2, 3 and 5 are the baseline's. Boots 4 and 6 each get a variant of their own.
        let lab = copy_of("format-2-quick", "every-variant");
        let mut plan: Value =
            serde_json::from_slice(&fs::read(lab.path("out/plan.json")).unwrap()).unwrap();
        for (slot, index, name) in [(3, 2, "third"), (5, 3, "fourth")] {
            let mut variant = plan["variants"][1].clone();
            variant["name"] = json!(name);
            plan["variants"].as_array_mut().unwrap().push(variant);
            plan["slots"][slot]["variant"] = json!(index);
        }
        fs::write(lab.path("out/plan.json"), plan.to_string()).unwrap();
        for (boot, value) in (1..).zip(["new", "old", "old", "old", "old", "new"]) {
            edit(&lab, boot, kind, |step| {
                step.pointer_mut(part).unwrap()[key] = json!(value)
            });
        }
        let report = lab.report();
        assert_warns(&report, "Boot 0002 of xpti-off and boot 0001 of xpti-on");
        assert_warns(&report, "Such a difference also affects fourth.");
    }
}

#[test]
fn cycles_from_several_pcpus_have_a_note_on_timer_interrupts() {
    let lab = copy_of("format-3", "shared-clock");
    let notes = || lab.report()["notes"].to_string();
    assert!(!notes().contains("share one clock"));
    let mut plan: Value =
        serde_json::from_slice(&fs::read(lab.path("out/plan.json")).unwrap()).unwrap();
    plan["pcpus"] = json!(16);
    fs::write(lab.path("out/plan.json"), plan.to_string()).unwrap();
    assert!(notes().contains("The 16 emulated pCPUs share one clock"));
}

#[test]
fn a_default_that_moves_with_a_removal_is_named() {
    let lab = copy_of("format-1", "moved");
    let mut plan: Value =
        serde_json::from_slice(&fs::read(lab.path("out/plan.json")).unwrap()).unwrap();
    plan["variants"][1]["leaves_out"] = json!(["ibpb-entry"]);
    fs::write(lab.path("out/plan.json"), plan.to_string()).unwrap();
    for (boot, of_xen, of_pv) in [(2, "", "IBPB-entry"), (1, "IBPB-ctxt", "None")] {
        edit(&lab, boot, "verified", |step| {
            let xen = &mut step["host"]["xen"];
            xen["mitigations"] = json!([
                format!("Xen settings: Other: {of_xen}"),
                format!("Support for PV VMs: {of_pv}")
            ]);
            xen["xpti"] = Value::Null;
        });
    }
    assert_warns(
        &lab.report(),
        "on also moved other defaults, which are part of what it saves: ibpb to on.",
    );
}
