//! The untimed pass with PV tracing, and the prediction made from it.

use crate::lab::{Lab, XPTI_OFF_AND_ON, number};

#[test]
#[ignore = "slow: make test-slow"]
fn system_calls_explain_what_xpti_costs_message_passing() {
    let probes = ["cpu", "syscall", "fault", "pipe-same", "pipe-cross"];
    let names = probes.map(|probe| format!("'probe-{probe}', ")).concat();
    let sizes = probes
        .map(|probe| format!("workload.probe-{probe}.milliseconds = 100\n"))
        .concat();
    let matrix = format!(
        "boots = 1\nrepeats = 3\nworkloads = [{names}'stress-ng-msg']\n{sizes}{XPTI_OFF_AND_ON}"
    );
    let lab = Lab::new("explanation", &matrix);
    println!("{}", lab.run("").exits(0).stdout);
    let report = lab.report();
    let msg = &report["costs"][0]["predictions"][0];
    let lost = number(&msg["measured"]);
    assert!(lost > 0.3, "{msg:#}");
    assert!(
        (0.7..1.3).contains(&(number(&msg["syscalls"]) / lost)),
        "{msg:#}"
    );
    assert!(number(&msg["switches"]).abs() < 0.05 * lost, "{msg:#}");
}
