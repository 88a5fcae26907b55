//! A folder that has been damaged says so, and never credits a sample to the wrong variant.

use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};
use serde_json::{Value, json};

use crate::lab::{Lab, assert_warns, row};
use crate::stored::copy_of;

const THIRD: &str = "out/boots/0003/journal.jsonl";

fn quick(name: &str) -> Lab {
    copy_of("format-1-quick", name)
}

fn rewrite(lab: &Lab, file: &str, change: impl FnOnce(&mut Vec<String>)) {
    let text = fs::read_to_string(lab.path(file)).unwrap();
    let mut lines = text.lines().map(|line| format!("{line}\n")).collect();
    change(&mut lines);
    fs::write(lab.path(file), lines.concat()).unwrap();
}

#[test]
fn a_damaged_boot_is_named_and_left_out_and_its_slot_is_open_again() {
    type Spoil = fn(&Lab);
    let cases: [(Spoil, &str); 7] = [
        (
            |lab| fs::remove_dir_all(lab.path("out/boots/0003")).unwrap(),
            "missing or empty",
        ),
        (
            |lab| rewrite(lab, THIRD, |lines| lines.truncate(8)),
            "cut short",
        ),
        (
            |lab| rewrite(lab, THIRD, |lines| lines[4].insert(0, '?')),
            "line 5 of its journal",
        ),
        (
            |lab| rewrite(lab, THIRD, |lines| drop(lines.drain(13..15))),
            "lacks records",
        ),
        (
            |lab| rewrite(lab, THIRD, |lines| lines.insert(4, lines[4].clone())),
            "has them twice",
        ),
        (
            |lab| {
                drop(fs::copy(
                    lab.path("out/boots/0004/journal.jsonl"),
                    lab.path(THIRD),
                ))
            },
            "of another boot",
        ),
        (
            |lab| {
                rewrite(lab, THIRD, |lines| {
                    lines[1] = lines[1].replace("=c39860-", "=abcdef-")
                })
            },
            "another plan",
        ),
    ];
    let mut comparisons = Vec::new();
    for (spoil, why) in cases {
        let lab = quick("damaged");
        spoil(&lab);
        let (status, report) = (lab.status(), lab.report());
        let third = &status["boots"][2];
        assert!(
            status["state"] == "stopped" && status["complete"] == 5 && third["state"] == "damaged",
            "{why}: {status:#}"
        );
        assert!(third["reason"].as_str().unwrap().contains(why), "{third}");
        assert_warns(&report, "Boot 0003 (");
        assert_warns(&report, why);
        lab.xptibench("report out --fail-on-regression").exits(3);
        comparisons.push(report["comparisons"].clone());
    }
    comparisons.dedup();
    assert_eq!(comparisons.len(), 1);
}

#[test]
fn a_number_that_was_given_out_twice_is_only_the_last_attempts() {
    let lab = copy_of("format-1", "reused");
    fs::remove_dir_all(lab.path("out/boots/0001")).unwrap();
    rewrite(&lab, "out/journal.jsonl", |lines| {
        lines[0] = lines[0].replace("\"boot\":1", "\"boot\":2");
        lines.truncate(2);
    });
    let report = lab.report();
    let boots = &row(&report, "on", "stress-ng-msg")["boots"];
    assert_eq!(*boots, json!({"baseline": 1, "variant": 0}));
    assert_eq!(report["interim"], true);
}

#[test]
fn boots_outlive_the_plans_journal_and_a_copied_one_counts_once() {
    let whole = quick("whole").report();
    let lab = quick("no-journal");
    fs::remove_file(lab.path("out/journal.jsonl")).unwrap();
    fs::create_dir(lab.path("out/boots/0009")).unwrap();
    fs::copy(lab.path(THIRD), lab.path("out/boots/0009/journal.jsonl")).unwrap();
    let report = lab.report();
    assert_eq!(report["comparisons"], whole["comparisons"]);
    assert_warns(&report, "journal.jsonl is missing or cut short");
    assert_warns(&report, "boots/0009 holds no boot of this plan");

    fs::remove_dir_all(lab.path("out/boots")).unwrap();
    for command in ["report out", "status out"] {
        lab.xptibench(command)
            .exits(2)
            .says("journal.jsonl is missing");
    }
}

#[test]
fn status_holds_one_runs_output_at_a_time() {
    const MIB: usize = 1 << 20;
    let lab = quick("large");
    for boot in 1..=6 {
        rewrite(
            &lab,
            &format!("out/boots/000{boot}/journal.jsonl"),
            |lines| {
                for line in lines
                    .iter_mut()
                    .filter(|line| line.contains("run-finished"))
                {
                    let mut step: Value = serde_json::from_str(line).unwrap();
                    step["result"]["console"] = json!("x".repeat(MIB));
                    *line = format!("{step}\n");
                }
            },
        );
    }
    let mut status = lab.command("status out");
    let limit = || {
        Ok(setrlimit(
            Resource::RLIMIT_DATA,
            18 * MIB as u64,
            18 * MIB as u64,
        )?)
    };
    // SAFETY: the closure makes one system call.
    let output = unsafe { status.pre_exec(limit) }.output().unwrap();
    assert!(output.stdout.starts_with(b"finished: 6 of 6"), "{output:?}");
}

#[test]
#[ignore = "slow: make test-slow"]
fn resume_boots_a_damaged_slot_again_with_an_image_that_it_rebuilds() {
    let matrix = "boots = 1\nrepeats = 1\nworkloads = ['probe-cpu']\nguest.vcpus = 1\n";
    let lab = Lab::new(
        "mended",
        &format!("{matrix}{}", crate::lab::XPTI_OFF_AND_ON),
    );
    lab.run("").exits(0);
    let [first, second] =
        [1, 2].map(|boot| lab.path(&format!("out/boots/000{boot}/journal.jsonl")));
    fs::copy(first, second).unwrap();
    fs::create_dir(lab.path("out/work")).unwrap();
    fs::write(lab.path("out/work/lab.cpio"), "cut").unwrap();
    lab.xptibench("resume out")
        .exits(0)
        .says("Boot 0002 (")
        .says("image is being replaced");
    let status = lab.status();
    let states = status["boots"]
        .as_array()
        .unwrap()
        .iter()
        .map(|boot| &boot["state"]);
    assert_eq!(
        states.collect::<Vec<_>>(),
        ["complete", "damaged", "complete"]
    );
    assert_eq!(status["state"], "finished");
}

#[test]
fn a_cut_or_empty_symbol_map_passes_no_gate() {
    for kept in ["", "ffffffff81000000 t first\n"] {
        let lab = copy_of("format-2-quick", "cut-map");
        fs::write(lab.path("out/boots/0001/linux.map"), kept).unwrap();
        lab.xptibench("report out --workload hackbench --fail-on-regression")
            .exits(1)
            .says("linux.map");
    }
}

#[test]
fn boots_of_one_variant_that_differ_are_never_pooled() {
    for (from, to, what) in [
        ("console=com1", "console=com2", "command line"),
        ("\"build_id\":\"", "\"build_id\":\"0", "build of Xen"),
        ("\"cpu\":\"", "\"cpu\":\"Another ", "CPU"),
    ] {
        let lab = quick("unlike");
        rewrite(&lab, THIRD, |lines| {
            *lines = vec![lines.concat().replace(from, to)]
        });
        lab.xptibench("report out")
            .exits(2)
            .says(&format!("that differ in {what}"));
    }
}
