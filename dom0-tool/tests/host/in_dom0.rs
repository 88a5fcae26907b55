//! Workloads in a real dom0, which must be left as it was.

use serde_json::Value;

use crate::kit::{self, assert_has};
use crate::machine::{Firmware, Machine};

/// Mounts, System V objects, and every file outside the places that a run and systemd may write.
const CONTENTS: &str = "cat /proc/mounts /proc/sysvipc/* | md5sum; \
    find / /dev -xdev \\( -path /root -o -path /var/log -o -path /var/lib/xen -o -path /var/lib/systemd \\) -prune -o -print | sort | md5sum";
const BUILDERS: &str =
    "cat /proc/[0-9]*/comm 2>/dev/null | grep -xE 'make|gcc|cc1|as|init|xptibench'";

#[test]
#[ignore = "slow: make test-slow"]
fn a_build_in_dom0_leaves_nothing_however_it_ends() {
    let ready = include_str!("../../../xen-configs/dom0-build.toml");
    let short = ready.replace(
        "where = \"dom0\"",
        "where = \"dom0\"\nfiles = 1\nfunctions = 1",
    );
    // One variant with no options is in force as the host is.
    let long = ready.split_once("[[variant]]").unwrap().0.to_owned() + "[[variant]]\nname = 'xen'";
    let mut host = Machine::new("in-dom0", Firmware::Bios, 4);
    host.copy_in_program();
    host.copy_in_image(&kit::image("dom0-image", ready));
    host.write("/root/short.toml", &short);
    host.write("/root/long.toml", &long);
    host.start();

    // The first `xl` and `xentrace` make files of their own.
    host.ok("xptibench doctor long.toml --image image");
    let before = host.ok(CONTENTS);
    for (signal, status) in [("INT", 3), ("KILL", 137)] {
        let script = format!(
            "env --default-signal=INT xptibench run long.toml --image image --no-reboot --out {signal} & \
             until {BUILDERS} | grep -q cc1; do kill -0 $!; sleep 2; done; \
             xptibench top 2>&1 | grep -q 'a run is measuring' || exit 9; kill -{signal} $!; wait $!"
        );
        host.exits(&[status], &script);
        assert_eq!(host.ok(&format!("sleep 5; {BUILDERS} || true")), "");
        assert_eq!(host.ok(CONTENTS), before);
    }
    host.ok("[ ! -e INT/work/scratch ]; xptibench abort KILL; [ ! -e KILL/work/scratch ]");
    let tried =
        host.ok("umask 077; xptibench try short.toml --workload software-build --image image");
    assert_has(&tried, &["library: ", "read from software-build"]);

    host.reboots("xptibench run short.toml --image image --out out --boots 1 --yes");
    host.wait_until_back();
    let report = host.ok("[ ! -e out/work ]; xptibench report out");
    assert_has(
        &report,
        &["software-build", "Seconds a run", "Switch rates"],
    );
    assert!(!report.contains("void") && !report.contains("Failed"));
    host.assert_as_it_was();
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_neighbour_takes_its_share_from_dom0_and_is_gone_afterwards() {
    let matrix = "boots = 1\nrepeats = 1\nworkloads = ['probe-syscall']\n\
        workload.probe-syscall = { where = 'dom0', milliseconds = 3000 }\n\
        neighbour = { workload = 'probe-cpu', vcpus = 1, memory = '256M' }\nvariant = [{ name = 'xen' }]";
    let mut host = Machine::new("neighbour", Firmware::Bios, 1);
    host.copy_in_program();
    host.copy_in_image(&kit::image("neighbour-image", matrix));
    host.write("/root/matrix.toml", matrix);
    host.start();
    host.ok("xptibench run matrix.toml --image image --out out --no-reboot");
    let last = host.ok("grep run-finished out/boots/0001/journal.jsonl | tail -n 1");
    let result = &serde_json::from_str::<Value>(&last).unwrap()["result"];
    println!("{}", result["counted"]);
    let counted = |key: &str| result["counted"][key].as_f64().unwrap();
    let share = counted("guest_seconds") / counted("seconds");
    assert!(
        (0.4..0.6).contains(&share) && counted("neighbour_switches") > 10.0,
        "{result}"
    );
    assert_eq!(host.ok("xl list | wc -l"), "2\n");
    host.assert_as_it_was();
}
