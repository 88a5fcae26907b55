//! Tests the workload declarations in a CSV table, and the defaults for those that are missing.

use itertools::Itertools;
use xptibench::analysis::{Cause, Margin, MetricFault, analyse};
use xptibench::import::csv;
use xptibench::report::Format;

use crate::fixture;
use crate::run::{HEADER, Outcome, json, report, row, says, table};

/// Builds a table in which `time` is unchanged and `p99` has doubled. Each of `marks` is a metric
/// and the value of its `primary` column.
fn two_metrics(marks: [(&str, &str); 2], boots: [u32; 3]) -> String {
    let mut text = format!("{HEADER},primary\n");
    for ((metric, mark), variant) in marks.into_iter().cartesian_product(["base", "new"]) {
        let value = if (metric, variant) == ("p99", "new") {
            200.0
        } else {
            100.0
        };
        for boot in boots {
            let value = value + f64::from(boot) / 100.0;
            text += &format!("{variant},w,{metric},s,lower,{boot},1,{value},{mark}\n");
        }
    }
    text
}

fn gate(inputs: &[&str]) -> Outcome {
    report(inputs, &["--fail-on-regression", "--format", "json"])
}

const FIRST: [u32; 3] = [1, 2, 3];
const LATER: [u32; 3] = [4, 5, 6];

#[test]
fn sorting_an_export_changes_neither_the_primary_metric_nor_the_gate() {
    let input = two_metrics([("time", ""), ("p99", "")], FIRST);
    let exported = report(&[input], &["--format", "csv"]).stdout;
    let (header, rows) = exported.split_once('\n').unwrap();
    let sorted = format!("{header}\n{}\n", rows.lines().sorted().join("\n"));
    assert!(sorted.lines().nth(1).unwrap().starts_with("base,w,p99,"));
    let outcome = gate(&[&sorted]);
    assert_eq!(
        (outcome.code, &*outcome.json()["notes"].to_string()),
        (0, "[]")
    );
    assert_eq!(
        outcome.json()["comparisons"],
        json(&exported)["comparisons"]
    );
    assert_eq!(row(&outcome.json(), "w")["metric"], "time");
}

#[test]
fn with_no_mark_the_first_metric_is_taken_and_named() {
    let input = two_metrics([("p99", ""), ("time", "")], FIRST);
    let outcome = gate(&[&input]);
    assert_eq!(outcome.code, 1);
    assert_eq!(outcome.json()["warnings"].to_string(), "[]");
    let note = ["the first was taken: p99 for w."];
    says(outcome.json()["notes"][0].as_str().unwrap(), &note);
    says(&outcome.stderr, &note);
    for format in ["table", "mail", "markdown", "html"] {
        says(&report(&[&input], &["--format", format]).stdout, &note);
    }
    let no_choice = table(&[("w", &[1.0], &[2.0])]);
    assert_eq!(json(&no_choice)["notes"].to_string(), "[]");
    assert_eq!(
        gate(&[&two_metrics([("p99", "false"), ("time", "")], FIRST)]).code,
        0
    );
}

#[test]
fn a_marked_metric_overrides_an_assumed_one_and_must_agree_with_another() {
    let unmarked = two_metrics([("p99", ""), ("time", "")], FIRST);
    let time = two_metrics([("p99", "no"), ("time", "yes")], LATER);
    let p99 = two_metrics([("p99", "true"), ("time", "false")], FIRST);
    for inputs in [[&*unmarked, &time], [&time, &unmarked]] {
        let outcome = gate(&inputs);
        assert_eq!(
            (outcome.code, &*outcome.json()["notes"].to_string()),
            (0, "[]")
        );
    }
    gate(&[&time, &p99])
        .refused_with(&["1 and 2 disagree on the primary metric of `w`: `time` and `p99`"]);
    gate(&[&p99.replace("false", "true")]).refused_with(&["line 8", "an earlier row marks `p99`"]);
    gate(&[&p99.replace("lower", "neither")])
        .refused_with(&["line 2", "mark one that can be judged"]);
}

#[test]
fn bad_declarations_are_refused_with_their_line() {
    let cases = [
        (
            "xptibench_role",
            ["probe", "ordinary"],
            "differs from an earlier row",
        ),
        ("xptibench_role", ["", "main"], "must be ordinary or probe"),
        ("xptibench_sweep", ["", "groups"], "must be like"),
        (
            "xptibench_work",
            ["rate", "none"],
            "differs from an earlier row",
        ),
        ("xptibench_count_verw", ["1", "-1"], "must be from 0"),
    ];
    for (column, [a, b], phrase) in cases {
        let input = format!("{HEADER},{column}\na,w,t,s,lower,1,1,2,{a}\nb,w,t,s,lower,1,1,2,{b}");
        report(&[input], &[]).refused_with(&["line 3", column, phrase]);
    }
}

#[test]
fn a_count_of_any_name_survives_an_export() {
    let mut dataset = fixture::eventful(["a", "b", "c"]);
    dataset.runs[0].counts.set("cr3_writes", 4096.0);
    let back = csv::read(&fixture::render(&dataset, Format::Csv)).unwrap();
    let counts = back
        .dataset
        .runs
        .iter()
        .map(|run| run.counts.get("cr3_writes"));
    assert_eq!(counts.flatten().collect_vec(), [4096.0]);
}

#[test]
fn a_refusal_has_a_kind_and_names_its_runs() {
    let mut dataset = fixture::eventful(["a", "b", "c"]);
    dataset.runs[2].measurements[0].value = 0.0;
    let refusal = analyse(&dataset, Margin::default()).unwrap_err();
    assert!(matches!(
        *refusal.cause,
        Cause::Metric {
            fault: MetricFault::NotPositive(0.0),
            ..
        }
    ));
    assert_eq!(refusal.runs, [2]);
    dataset.workloads.clear();
    let refusal = analyse(&dataset, Margin::default()).unwrap_err();
    assert!(matches!(*refusal.cause, Cause::Undeclared(_)));
}
