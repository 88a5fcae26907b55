//! However a run is cut off, `resume` finishes it, and nothing is counted twice.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Lab, XPTI_OFF_AND_ON, wait_until};

/// Waits until a boot that began after the first `earlier` ones has a sample, and more to run.
fn wait_for_mid_run(lab: &Lab, earlier: usize) -> usize {
    let mut boots = Vec::new();
    wait_until("a boot is in mid-run", || {
        boots = lab.status()["boots"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let in_mid_run = |boot: &serde_json::Value| {
            boot["state"] == "running" && matches!(boot["runs"].as_u64(), Some(1 | 2))
        };
        boots.iter().skip(earlier).any(in_mid_run)
    });
    boots.len()
}

fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

#[test]
#[ignore = "slow: make test-slow"]
fn ctrl_c_a_killed_tool_a_torn_journal_and_a_killed_qemu() {
    let matrix = "boots = 2\nrepeats = 5\nworkloads = ['probe-cpu']\nguest.vcpus = 1\n";
    let lab = Lab::new("interruption", &format!("{matrix}{XPTI_OFF_AND_ON}"));

    let mut first = lab.start("run matrix.toml --lab --out out");
    let seen = wait_for_mid_run(&lab, 0);
    lab.xptibench("resume out")
        .exits(2)
        .says("another xptibench");
    lab.run("").exits(2).says("already holds a run");
    signal(&first, Signal::SIGINT);
    assert_eq!(first.wait().unwrap().code(), Some(3));
    assert_eq!(lab.qemus(), [0; 0]);

    let mut second = lab.start("resume out");
    wait_until("a boot is complete", || {
        lab.status()["complete"].as_u64() > Some(0)
    });
    let seen = wait_for_mid_run(&lab, seen);
    signal(&second, Signal::SIGKILL);
    second.wait().unwrap();
    wait_until("QEMU has gone", || lab.qemus().is_empty());
    let complete = |lab: &Lab| {
        let boots = lab.status()["boots"].as_array().unwrap().clone();
        boots
            .into_iter()
            .filter(|boot| boot["state"] == "complete")
            .collect::<Vec<_>>()
    };
    let kept = complete(&lab);
    for journal in [
        "out/journal.jsonl".to_owned(),
        format!("out/boots/{seen:04}/journal.jsonl"),
    ] {
        let mut file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(lab.path(&journal))
            .unwrap();
        file.write_all(b"{\"time\":\"2026-").unwrap();
    }
    assert_eq!(lab.report()["interim"], true);

    let mut third = lab.start("resume out");
    wait_for_mid_run(&lab, seen);
    for qemu in lab.qemus() {
        kill(Pid::from_raw(qemu), Signal::SIGKILL).unwrap();
    }
    assert_eq!(third.wait().unwrap().code(), Some(0));

    lab.xptibench("resume out").exits(0);
    let all = complete(&lab);
    assert!(
        all.len() == 4 && kept.iter().all(|boot| all.contains(boot)),
        "{all:#?}"
    );
    let samples = lab.xptibench("report out --format csv").exits(0).stdout;
    assert_eq!(
        samples
            .lines()
            .filter(|line| line.contains(",latency,"))
            .count(),
        2 * 2 * 5
    );
    assert_eq!(lab.qemus(), [0; 0]);
}
