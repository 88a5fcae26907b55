//! `profile` on the reference run.

use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, number, profile, row};
use crate::stored::copy_of;

fn reference(name: &str) -> Lab {
    copy_of("../../../results/lab-quick", name)
}

#[test]
fn the_full_list_adds_up_to_what_the_report_judges() {
    let lab = reference("listing");
    let listed = lab
        .xptibench("profile out --workload Stress-NG-msg --format json")
        .exits(0);
    let listed: Value = serde_json::from_str(&listed.stdout).unwrap();
    let functions = profile(&listed, "xpti-on", "stress-ng-msg")["functions"]
        .as_array()
        .unwrap();
    assert!(functions.len() > 200 && functions[0]["layer"] == "xen");
    let sum: f64 = functions
        .iter()
        .map(|it| number(&it["cycles"]["value"]["variant"]))
        .sum();
    let judged = number(&row(&lab.report(), "xpti-on", "stress-ng-msg")["value"]["variant"]);
    assert!((sum / judged - 1.0).abs() < 1e-4, "{sum} against {judged}");

    let inside = "profile out --workload stress-ng-msg --function restore_all_guest";
    assert!(
        lab.xptibench(inside)
            .exits(0)
            .stdout
            .contains("restore_all_guest+0x0 ")
    );
    lab.xptibench("profile out --function restore_all_guests")
        .exits(2)
        .says("the nearest name is `restore_all_guest`");
    lab.xptibench("profile out --variant xpti-no")
        .exits(2)
        .says("no variant `xpti-no`");
    copy_of("format-1", "unprofiled")
        .xptibench("profile out")
        .exits(2)
        .says("has no profile");
}

#[test]
fn callgrind_annotate_reads_the_export() {
    let lab = reference("callgrind");
    let export =
        lab.xptibench("profile out --variant xpti-on --workload stress-ng-msg --format callgrind");
    std::fs::write(lab.path("callgrind.out"), export.exits(0).stdout).unwrap();
    let annotated = Command::new("callgrind_annotate")
        .arg(lab.path("callgrind.out"))
        .output();
    let annotated = annotated.expect("callgrind_annotate is in valgrind; run `scripts/setup test`");
    let text = String::from_utf8_lossy(&annotated.stdout);
    assert!(
        annotated.status.success() && text.contains(":restore_all_guest [xen]"),
        "{text}"
    );
}

#[test]
fn counts_that_come_from_a_counted_pass_travel_through_csv() {
    let lab = reference("exported");
    lab.xptibench("report out -o table.csv").exits(0);
    let back = lab
        .xptibench("report table.csv --format json")
        .exits(0)
        .stdout;
    let back: Value = serde_json::from_str(&back).unwrap();
    assert_eq!(back["comparisons"], lab.report()["comparisons"]);
}
