//! Mitigations found and left out in turn, and words of `spec-ctrl=` that do nothing.

use serde_json::Value;

use crate::lab::{Lab, number};

#[test]
#[ignore = "slow: make test-slow"]
fn xpti_is_found_to_be_the_expensive_one() {
    let lab = Lab::new("mitigations", "");
    println!(
        "{}",
        lab.xptibench("run mitigations --lab --boots 2 --out out")
            .exits(0)
            .stdout
    );
    let report = lab.report();
    let mut rankings = report["mitigations"].as_array().unwrap().iter();
    let messages = rankings
        .find(|it| it["workload"] == "stress-ng-msg")
        .unwrap();
    let ranking = messages["ranking"].as_array().unwrap();
    assert!(
        ranking.len() >= 3 && ranking[0]["name"] == "xpti",
        "{messages:#}"
    );
    assert!(
        number(&ranking[0]["interval"][0]) > number(&ranking[1]["interval"][1]),
        "{messages:#}"
    );

    // No two variants booted alike, by Xen's own account.
    let state = |step: &Value| {
        format!(
            "{} {}",
            step["host"]["xen"]["mitigations"], step["host"]["xen"]["xpti"]
        )
    };
    let states = std::collections::BTreeSet::from_iter(lab.steps("verified").iter().map(state));
    assert_eq!(states.len(), ranking.len() + 2);
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_word_that_the_cpu_cannot_grant_is_named_and_then_refused() {
    let matrix = "boots = 1\nworkloads = ['probe-cpu']\nguest.vcpus = 1\n\
                  cross.xen = ['spec-ctrl=ssbd', 'spec-ctrl=ssbd,no-verw']";
    let ran = Lab::new("vain", matrix).run("").exits(3);
    ran.says("which this CPU lacks")
        .says("`ssbd` in `spec-ctrl=` did not take effect");
}
