//! Xen built from Debian's source package: answers known in advance, its own counters, and its tools.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, assert_warns, entry, number, profile, row};

/// Makes one of `build-xen`'s builds unless it exists, and returns the folder that holds them.
fn build(name: &str) -> String {
    let folder = format!("{}/xen-source", env!("CARGO_TARGET_TMPDIR"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/build-xen");
    assert!(
        Command::new(script)
            .args([&folder, name])
            .status()
            .unwrap()
            .success()
    );
    folder
}

pub fn variant(name: &str, xen: &str, options: &str) -> String {
    format!(
        "[[variant]]\nname = '{name}'\nhypervisor = '{}/xen-{xen}'\nxen = '{options}'\n",
        build(xen)
    )
}

/// The trace's count over xenperf's, for each run.
fn agreement(runs: &[Value], counter: &str) -> Vec<f64> {
    let counted = runs.iter().map(|run| &run["result"]["counted"]);
    let busy = counted.filter(|counted| number(&counted["perf"][counter]) > 1000.0);
    busy.map(|counted| {
        number(&counted["traced_beside_perf"][counter]) / number(&counted["perf"][counter])
    })
    .collect()
}

#[test]
#[ignore = "slow: make test-slow"]
fn costs_that_are_known_in_advance_are_found() {
    let probes =
        ["cpu", "syscall", "fault", "pipe-same", "pipe-cross"].map(|name| format!("probe-{name}"));
    let sizes = probes
        .clone()
        .map(|probe| format!("workload.{probe}.milliseconds = 100\n"));
    let variants = [
        variant("plain", "0", "xpti=false"),
        variant("again", "0", "xpti=false"),
        variant("2000", "2000", "xpti=false"),
        variant("20000", "20000", "xpti=false"),
        variant("xpti", "0", "xpti=true"),
        variant("both", "20000", "xpti=true"),
    ];
    let matrix = format!(
        "boots = 2\nrepeats = 2\nguest.vcpus = 2\nworkloads = {probes:?}\n{}{}",
        sizes.concat(),
        variants.concat()
    );
    let lab = Lab::new("known-answers", &matrix);
    println!("{}", lab.run("").exits(0).stdout);
    let report = lab.report();
    let costs = |name: &str| {
        report["costs"]
            .as_array()
            .unwrap()
            .iter()
            .find(|cost| cost["variant"] == name)
            .unwrap()
    };
    for (name, driver) in [
        ("again", "neither"),
        ("2000", "switches"),
        ("20000", "switches"),
        // A guest enters Xen six more times around each switch, and XPTI slows every entry.
        ("xpti", "both"),
        ("both", "both"),
    ] {
        assert_eq!(costs(name)["driver"], driver, "{:#}", costs(name));
    }
    // XPTI adds hardly any instructions to those entries, and nothing to the switch itself.
    let xpti = costs("xpti");
    assert!(
        xpti["per_switch_ns"]["drives"] == false && xpti["per_syscall_ns"]["drives"] == true,
        "{xpti:#}"
    );
    let switch = entry(profile(&report, "xpti", "probe-pipe-cross"), "vCPU switch");
    assert!(number(&switch["added"]) < 0.0, "{switch:#}");
    for (name, added) in [("2000", 2000.0), ("20000", 20_000.0), ("both", 20_000.0)] {
        let found = number(&costs(name)["per_switch_ns"]["value"]);
        assert!((found / added - 1.0).abs() < 0.1, "{:#}", costs(name));
    }
    assert_warns(
        &report,
        "plain and again ended up with the same build and state",
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn the_trace_agrees_with_xens_own_counters() {
    let variants = [
        variant("cpu", "0", "sched-gran=cpu"),
        variant("core", "0", "sched-gran=core"),
    ];
    let matrix = format!(
        "boots = 1\nrepeats = 1\nworkloads = ['hackbench', 'schbench-pipe']\nguest.vcpus = 4\nlab.threads = 2\n\
         counters = 'traced-timing'\nworkload.schbench-pipe.milliseconds = 400\n{}",
        variants.concat()
    );
    let lab = Lab::new("xenperf", &matrix);
    lab.run("").exits(0);
    let runs = lab.steps("run-finished");
    for (boot, runs) in lab.steps("verified").iter().zip(runs.chunks(2)) {
        let unit = &boot["host"]["xen"]["granularity"];
        let switches = agreement(runs, "switches");
        println!("sched-gran={unit}: the trace has {switches:.4?} of xenperf's switches");
        assert!(!switches.is_empty());
        // Under core scheduling, one run of the scheduler serves both threads.
        let scheduler_runs = (unit == "cpu").then(|| agreement(runs, "scheduler_runs"));
        let all = [switches, scheduler_runs.unwrap_or_default()].concat();
        assert!(
            all.iter().all(|ratio| (ratio - 1.0).abs() < 0.02),
            "{all:?}"
        );
    }
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_custom_build_with_its_tools_runs_beside_debian_13s() {
    let head = "boots = 1\nrepeats = 1\nworkloads = ['stress-ng-msg']\nguest.vcpus = 2\n\
                workload.stress-ng-msg = { steady = false, seconds = 1 }\n\
                [[variant]]\nname = 'packaged'\nxen = 'xpti=false'\n";
    let matrix = format!(
        "{head}{}counters = 'perf'\n",
        variant("own", "0", "xpti=true")
    );
    let lab = Lab::new("trixie", &matrix);
    lab.run("--suite trixie")
        .exits(2)
        .says("variant own boots Xen 4.17, and the host has no tools of that release");
    assert!(!lab.path("out").exists());

    fs::write(
        lab.path("matrix.toml"),
        format!("{matrix}tools = '{}/tools'", build("tools")),
    )
    .unwrap();
    lab.run("--suite trixie").exits(0);
    let versions: Vec<Value> = lab
        .steps("verified")
        .iter()
        .map(|step| step["host"]["xen"]["version"].clone())
        .collect();
    let has = |release| {
        versions
            .iter()
            .any(|version| version.as_str().unwrap().starts_with(release))
    };
    assert!(has("4.20") && has("4.17"), "{versions:?}");
    let report = lab.report();
    assert_warns(&report, "differ in configuration");
    let msg = row(&report, "own", "stress-ng-msg");
    assert!(number(&msg["slowdown"]) > 1.3, "{msg:#}");
    assert!(
        msg["guest_switch_rate"]["baseline"].is_number()
            && msg["host_switch_rate"]["variant"].is_number(),
        "{msg:#}"
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_loop_in_the_full_switch_is_not_put_on_lazy_ones() {
    let probes = [
        "cpu",
        "syscall",
        "fault",
        "pipe-same",
        "pipe-cross",
        "idle-wake",
    ]
    .map(|name| format!("probe-{name}"));
    // A nap is over a quarter of a millisecond, so it takes long to have many.
    let sizes = probes.iter().zip([40, 40, 40, 100, 100, 1500]);
    let sizes: Vec<_> = sizes
        .map(|(probe, length)| format!("workload.{probe}.milliseconds = {length}\n"))
        .collect();
    let variants = [
        variant("plain", "0", ""),
        variant("full", "full", ""),
        variant("any", "2000", ""),
    ];
    let matrix = format!(
        "boots = 2\nrepeats = 1\nguest.vcpus = 2\nworkloads = {probes:?}\n{}{}",
        sizes.concat(),
        variants.concat()
    );
    let lab = Lab::new("full-and-lazy", &matrix);
    println!("{}", lab.run("").exits(0).stdout);
    let report = lab.report();
    let all = report["costs"].as_array().unwrap();
    assert_eq!(all.len(), 2);
    for (costs, lazy) in all.iter().zip([0.0, 2000.0]) {
        let found = |kind: &str| number(&costs[format!("per_{kind}_switch_ns")]["value"]);
        assert!(
            (found("full") - 2000.0).abs() < 200.0 && (found("lazy") - lazy).abs() < 100.0,
            "{costs:#}"
        );
    }
    // These builds have the banner of Xen 4.20 without figlet.
    let logs = fs::read_dir(lab.path("out/boots"))
        .unwrap()
        .map(|boot| fs::read_to_string(boot.unwrap().path().join("xen.log")).unwrap());
    assert_eq!(logs.filter(|log| log.starts_with("Xen 4.17")).count(), 6);
}
