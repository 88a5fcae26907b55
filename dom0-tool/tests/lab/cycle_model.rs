//! The cycle model against results from hardware. `docs/lab.md` has the sources.

use serde_json::Value;

use crate::commits::{REPO, git};
use crate::custom_builds::variant;
use crate::lab::{Lab, XPTI_OFF_AND_ON, number, profile, ratio, row};

const ONE_BOOT: &str = "boots = 1\nrepeats = 1\ncounters = 'none'\n";

fn per_operation(report: &Value, variant: &str, workload: &str, event: &str) -> [f64; 2] {
    let counts = &profile(report, variant, workload)["events"][event];
    ["baseline", "variant"].map(|side| number(&counts[side]))
}

/// The paragraph of a cover letter on the commit that `subject` starts.
fn paragraph<'a>(letter: &'a str, subject: &str) -> Option<&'a str> {
    let log = git("log --format=%h:%s --abbrev=12 base..hardware");
    let commit = log
        .lines()
        .find(|line| line[13..].starts_with(subject))
        .unwrap();
    letter
        .split("\n\n")
        .find(|text| text.starts_with(&commit[..12]))
}

/// The slowdowns that are listed for that commit.
fn slowdowns(letter: &str, subject: &str) -> Vec<f64> {
    let lines = paragraph(letter, subject).unwrap_or_default().lines();
    let rows = lines.filter(|line| line.starts_with("  probe-"));
    rows.map(|row| ratio(row.split_whitespace().nth(1).unwrap()))
        .collect()
}

#[test]
#[ignore = "slow: make test-slow"]
fn changes_whose_direction_on_hardware_is_known_never_get_the_wrong_sign() {
    let matrix = "boots = 3\nrepeats = 3\ncounters = 'none'\nworkloads = ['probe-syscall', 'probe-fault']\n\
                  workload.probe-syscall.milliseconds = 15\nworkload.probe-fault.milliseconds = 15\n\
                  guest = { vcpus = 1, memory = '256M', linux = 'sysctl.vm.percpu_pagelist_high_fraction=8' }";
    let lab = Lab::new("hardware", matrix);
    let series = format!(
        "series {} base..hardware --matrix matrix.toml --xen xpti=true --lab --out out",
        *REPO
    );
    let letter = lab.xptibench(&series).exits(0).stdout;
    println!("{letter}");

    let slower_on_hardware = [
        ("x86/pv: add two LFENCEs", true),
        ("x86/pv: call hypercalls through a table", true),
        ("Revert \"x86/pv: fill the RSB", false),
        ("x86/pv: toggle CR4.PGE", true),
        ("Revert \"x86: copy from guests with one", true),
        ("x86/xpti: copy the L4 table on every exit", true),
        ("x86/xpti: copy the L4 table with a loop", true),
    ];
    let mut shown = 0;
    for (subject, is_slower) in slower_on_hardware {
        let found = slowdowns(&letter, subject);
        assert!(
            found.iter().all(|&it| (it > 1.0) == is_slower),
            "{subject}: {found:?}"
        );
        shown += usize::from(!found.is_empty());
    }
    assert!(shown >= 6, "{shown} changes have a sign");
    assert!(slowdowns(&letter, "x86/pv: toggle CR4.PGE")[0] > 1.15);
    assert!(slowdowns(&letter, "x86/xpti: copy the L4 table with REP MOVSQ again")[0] < 1.0);
    let by_bytes = slowdowns(&letter, "x86/xpti: copy the L4 table with REP MOVSB");
    assert!(
        by_bytes.iter().all(|it| (it - 1.0).abs() < 0.15),
        "{by_bytes:?}"
    );
    for (subject, operation) in [
        ("x86/pv: add two LFENCEs", "fences"),
        ("x86/pv: call hypercalls", "retpolines"),
        ("x86/pv: toggle CR4.PGE", "CR4 writes"),
    ] {
        let listed = paragraph(&letter, subject).unwrap();
        assert!(
            listed.contains(&format!("  {operation}: from ")),
            "{listed}"
        );
    }
    let hvm = git("rev-parse --short=12 hardware");
    let unwrapped = letter.replace('\n', " ");
    assert!(unwrapped.contains(&format!(
        "Not exercised, since none of the changed code ran: {hvm}."
    )));
}

#[test]
#[ignore = "slow: make test-slow"]
fn xpti_slows_a_build_in_dom0_about_as_it_did_in_2018() {
    let variants = [
        variant("off", "0", "xpti=false"),
        variant("on", "0", "xpti=true"),
    ];
    let matrix = format!(
        "{ONE_BOOT}workloads = ['software-build']\nworkload.software-build.where = 'dom0'\n{}",
        variants.concat()
    );
    let lab = Lab::new("dom0-build-cycles", &matrix);
    println!("{}", lab.run("").exits(0).stdout);
    let report = lab.report();
    let build = row(&report, "on", "software-build");
    assert!(
        (1.12..1.28).contains(&number(&build["slowdown"])),
        "{build:#}"
    );
    assert!(
        (1.0..1.06).contains(&number(&build["slowdown_with_pcid"])),
        "{build:#}"
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn debians_later_package_shows_its_flush_in_make_cr3() {
    let matrix = format!(
        "{ONE_BOOT}workloads = ['probe-syscall']\nguest.vcpus = 1\n{}[[variant]]\nname = 'package'\nxen = 'xpti=true'",
        variant("4.17.5", "0", "xpti=true")
    );
    let lab = Lab::new("make-cr3", &matrix);
    lab.run("").exits(0);
    let report = lab.report();
    let [before, after] = per_operation(&report, "package", "probe-syscall", "invlpg");
    assert!(
        before < 0.05 && (after - 2.0).abs() < 0.05,
        "{before} and {after}"
    );
    let functions = profile(&report, "package", "probe-syscall")["functions"]
        .as_array()
        .unwrap();
    // Only the package has `_toggle_guest_pt` inlined into `toggle_guest_mode`, which moves cycles
    // from one to the other and adds none.
    let (inlined, others): (Vec<_>, Vec<_>) =
        (functions.iter()).partition(|it| it["name"].as_str().unwrap().contains("toggle_guest_"));
    let added: f64 = inlined
        .iter()
        .map(|it| number(&it["cycles"]["added"]))
        .sum();
    assert!(added.abs() < 100.0, "{inlined:#?}");
    let names = Vec::from_iter(others.iter().take(2).map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names, ["flush_area_local", "make_cr3"]);
}

#[test]
#[ignore = "slow: make test-slow"]
fn kpti_adds_to_a_system_call_about_what_it_adds_on_broadwell() {
    let matrix = format!(
        "{ONE_BOOT}workloads = ['probe-syscall']\nguest.type = 'none'\ncross.linux = [['pti=off', 'pti=on']]"
    );
    let lab = Lab::new("kpti-cycles", &matrix);
    lab.run("").exits(0);
    let report = lab.report();
    let call = row(&report, "pti=on", "probe-syscall");
    for (slowdown, on_hardware) in [("slowdown", 760.0), ("slowdown_with_pcid", 440.0)] {
        let added = number(&call["value"]["baseline"]) * (number(&call[slowdown]) - 1.0);
        assert!(
            (added / on_hardware - 1.0).abs() < 0.15,
            "{added} cycles in {call:#}"
        );
    }
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_skylake_runs_the_speculation_controls() {
    let matrix = format!(
        "{ONE_BOOT}workloads = ['probe-syscall', 'probe-pipe-cross']\nguest.vcpus = 2\nlab.cpu = 'skylake'\n{XPTI_OFF_AND_ON}"
    );
    let lab = Lab::new("skylake", &matrix);
    lab.run("").exits(0);
    let report = lab.report();
    for (workload, event, expected) in [
        ("probe-syscall", "cr3_writes", 10.0),
        ("probe-syscall", "spec_ctrl_writes", 8.0),
        ("probe-syscall", "verw", 4.0),
        ("probe-pipe-cross", "ibpb", 2.0),
    ] {
        let [_, found] = per_operation(&report, "on", workload, event);
        assert!(
            (found / expected - 1.0).abs() < 0.05,
            "{found} of {event} in {workload}"
        );
    }
}
