//! The probes give back the costs that the fixture was built from.

use std::sync::Arc;

use serde_json::Value;
use xptibench::dataset::{Clock, Dataset};
use xptibench::report::Format;

use crate::fixture::{dataset, json, render};
use crate::run::{near, says};

fn with_costs(costs: [f64; 3]) -> Dataset {
    dataset(&[("base", [0.0; 3]), ("new", costs)])
}

fn costs(dataset: &Dataset) -> Value {
    json(dataset)["costs"][0].clone()
}

fn prediction(costs: &Value, workload: &str) -> Option<Value> {
    let mut rows = costs["predictions"].as_array().unwrap().iter();
    rows.find(|row| row["workload"] == workload).cloned()
}

#[test]
fn known_costs_are_recovered_and_name_the_driver() {
    let cases = [
        ([2000.0, 0.0, 0.0], "switches"),
        ([20_000.0, 0.0, 0.0], "switches"),
        ([0.0, 1220.0, 1245.0], "syscalls"),
        ([2000.0, 1220.0, 1245.0], "both"),
        ([0.0, 0.0, 0.0], "neither"),
        // Real, but below the margin.
        ([0.0, 12.0, 0.0], "neither"),
    ];
    for (truth, driver) in cases {
        let found = costs(&with_costs(truth));
        assert_eq!(found["driver"], driver, "{truth:?}");
        for (key, truth) in ["per_switch_ns", "per_syscall_ns", "per_fault_ns"]
            .into_iter()
            .zip(truth)
        {
            near(&found[key]["value"], truth, 60.0 + truth / 100.0);
            assert!(found[key]["interval"][0].as_f64() < found[key]["interval"][1].as_f64());
        }
    }
}

#[test]
fn slowdowns_are_split_by_cause_and_the_rest_is_stated() {
    let mut dataset = with_costs([2000.0, 1200.0, 0.0]);
    let found = costs(&dataset);
    let pipe = prediction(&found, "schbench-pipe").unwrap();
    near(&pipe["switches"], 1.5 * 2000.0 / 60_000.0, 0.002);
    near(&pipe["syscalls"], 4.0 * 1200.0 / 60_000.0, 0.002);
    for workload in [
        "schbench-pipe",
        "stress-ng-msg",
        "hackbench[groups=4]",
        "probe-idle-wake",
    ] {
        near(
            &prediction(&found, workload).unwrap()["unexplained"],
            0.0,
            0.01,
        );
    }
    assert_eq!(prediction(&found, "schbench"), None);

    let slowed = dataset
        .samples
        .iter_mut()
        .filter(|it| &*it.variant == "new" && &*it.workload == "stress-ng-msg");
    slowed.for_each(|sample| sample.value /= 1.25);
    near(
        &prediction(&costs(&dataset), "stress-ng-msg").unwrap()["unexplained"],
        0.4,
        0.01,
    );
    for format in [Format::Table, Format::Mail, Format::Markdown, Format::Html] {
        says(
            &render(&dataset, format),
            &[
                "ns per system call",
                "The costs predict 60% of what stress-ng-msg lost",
                "explained",
            ],
        );
    }
}

#[test]
fn on_the_wall_clock_added_time_is_shared_among_the_busy_cpus() {
    let mut dataset = with_costs([0.0, 1200.0, 0.0]);
    for sample in &mut dataset.samples {
        Arc::make_mut(&mut sample.conditions).clock = Some(Clock::Wall);
    }
    assert_eq!(prediction(&costs(&dataset), "stress-ng-msg"), None);
    for pass in &mut dataset.entry_passes {
        pass.cpu_seconds = Some(4.0 * pass.seconds);
    }
    near(
        &prediction(&costs(&dataset), "stress-ng-msg").unwrap()["syscalls"],
        0.15,
        0.002,
    );
}

#[test]
fn switches_per_operation_are_never_assumed() {
    // What is left of the crossing probe's switches under the variant.
    let cases = [
        (None, "switches and operations counted"),
        (Some(0.0), "must share one pCPU"),
        (Some(0.5), "did different work"),
    ];
    for (share, why) in cases {
        let mut dataset = with_costs([2000.0, 0.0, 0.0]);
        for sample in dataset
            .samples
            .iter_mut()
            .filter(|it| &*it.variant == "new" && &*it.workload == "probe-pipe-cross")
        {
            let count = &mut sample.counts.host_switches;
            *count = share.map(|share| (share * count.unwrap() as f64) as u64);
        }
        let found = costs(&dataset);
        assert!(found["per_switch_ns"]["value"].is_null() && found["driver"].is_null());
        says(&render(&dataset, Format::Table), &[why]);
    }
}

#[test]
fn costs_take_all_five_probes() {
    let mut dataset = with_costs([2000.0, 0.0, 0.0]);
    dataset
        .samples
        .retain(|sample| &*sample.workload != "probe-fault");
    assert!(costs(&dataset).is_null());
}
