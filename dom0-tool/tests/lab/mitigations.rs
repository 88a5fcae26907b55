//! Mitigations found and left out in turn, and words of `spec-ctrl=` that do nothing.

use serde_json::Value;

use crate::lab::{Lab, number};

#[test]
#[ignore = "slow: make test-slow"]
fn mitigations_are_ranked_by_their_cost_on_a_skylake() {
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
    // A system call has 8 writes of MSR_SPEC_CTRL at 1,100 cycles each, and 4 VERWs at 550. The
    // cost of XPTI lies between those two.
    for (rank, name) in ["msr-sc", "xpti", "verw"].into_iter().enumerate() {
        assert_eq!(ranking[rank]["name"], name, "{messages:#}");
        assert!(
            number(&ranking[rank]["interval"][0]) > number(&ranking[rank + 1]["interval"][1]),
            "{messages:#}"
        );
    }

    // No two variants booted alike, by Xen's own account.
    let state = |step: &Value| {
        format!(
            "{} {}",
            step["host"]["xen"]["mitigations"], step["host"]["xen"]["xpti"]
        )
    };
    let states = std::collections::BTreeSet::from_iter(lab.steps("verified").iter().map(state));
    // The variants without a rank are `baseline`, `none` and `no-spec-ctrl-bits`.
    assert_eq!(states.len(), ranking.len() + 3);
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
