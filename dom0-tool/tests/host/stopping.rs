//! Runs that stop and go on: a full disk, `abort`, and `--no-reboot`.

use crate::kit::{IMAGE, XPTI, assert_has, matrix};
use crate::machine::{Firmware, Machine, states};

/// Either of these boots is the one that the run by hand waits for.
const LONG: &str = r#"
[[variant]]
name = "one"
xen = "xpti=no-dom0,domu"

[[variant]]
name = "other"
xen = "xpti=no-dom0,domu"
"#;

const FILL: &str = "[Unit]\nBefore=xptibench-resume.service\n[Service]\nType=oneshot\n\
    ExecStart=sh -c 'rm /etc/systemd/system/*.wants/fill.service; \
    fallocate -l 2G /filler; cat /dev/zero >>/filler; sync'\n[Install]\nWantedBy=multi-user.target\n";

#[test]
#[ignore = "slow: make test-slow"]
fn a_full_disk_an_abort_and_a_run_by_hand() {
    let mut host = Machine::new("stopping", Firmware::Bios, 4);
    host.copy_in_program();
    host.copy_in_image(&IMAGE);
    let by_hand = XPTI.replace("xen = \"xpti=false\"", "");
    host.write("/root/hand.toml", &matrix("", &by_hand));
    host.write("/root/long.toml", &matrix("repeats = 100", LONG));
    host.write("/etc/systemd/system/fill.service", FILL);
    host.start();

    let first = host.ok("xptibench run hand.toml --image image --out hand --no-reboot");
    assert_has(
        &first,
        &["xpti-off: done", "Next is xpti-on", "xpti=no-dom0,domu"],
    );
    assert_has(
        &host.ok("xptibench resume hand"),
        &["each boot counts once"],
    );
    assert_eq!(host.status("hand")["state"], "waiting");

    host.reboots("systemctl enable --no-reload fill; xptibench run long.toml --image image --out 'long 100%' --yes");
    host.wait_until_back();
    assert_has(&host.console(2), &["To go on: xptibench resume"]);
    assert_eq!(host.status("long*%")["state"], "stopped");
    host.assert_as_it_was();

    host.reboots("rm /filler; xptibench resume long*% --yes");
    host.wait_for(": probe-cpu ");
    assert_has(
        &host.exits(&[3], "xptibench top -n 1"),
        &["a run is measuring"],
    );
    assert_has(
        &host.ok("xptibench abort long*% --stay"),
        &["Aborted", "still in a variant's boot"],
    );
    host.assert_nothing_is_left();
    let status = host.status("long*%");
    assert_eq!(status["state"], "aborted");
    let last = status["boots"].as_array().unwrap().last().unwrap();
    assert!(last["state"] == "interrupted" && last["runs"].as_u64().unwrap() > 0);

    assert_has(
        &host.ok("xptibench resume hand"),
        &["xpti-on: done", "probe-cpu"],
    );
    let status = host.status("hand");
    assert_eq!(status["state"], "finished");
    assert_eq!(states(&status, "xpti-on"), ["complete"]);
}
