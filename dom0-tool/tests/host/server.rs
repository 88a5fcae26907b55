//! Hosts that are set up as servers are: a PVH dom0; or two NUMA nodes, no `dom0_mem`, a separate /boot, and `reboot=no`.

use serde_json::Value;
use xptibench_agent::protocol::Outcome;

use crate::kit::{IMAGE, assert_has, matrix};
use crate::machine::{Firmware, Machine};

const VARIANTS: &str = r#"
[guest]
vcpus = 1
memory = "256M"

[[variant]]
name = "pv"

[[variant]]
name = "pvh"
hypervisor = "my-xen.gz"
guest.type = "pvh"
"#;

#[test]
#[ignore = "slow: make test-slow"]
fn a_server_gives_every_count_and_the_same_placement_in_every_boot() {
    let mut host = Machine::new("server", Firmware::Bios, 6).into_server();
    host.copy_in_program();
    host.copy_in_image(&IMAGE);
    // With pCPUs to spare, only a vCPU that sleeps is switched.
    let waking = matrix("", VARIANTS).replace("probe-cpu", "probe-idle-wake");
    host.write("/root/matrix.toml", &waking);
    host.start();
    let usual = host.ok("xl info; grep /boot /proc/mounts; cp /boot/xen-*.gz my-xen.gz");
    assert_has(&usual, &["reboot=no", "/dev/vda3 /boot"]);
    assert!(!usual.contains("dom0_mem"), "{usual}");
    assert_has(
        &host.ok("xptibench doctor matrix.toml --image image"),
        &["4 pCPUs on 2 NUMA nodes"],
    );

    host.reboots("xptibench run matrix.toml --image image --out out --boots 2 --yes");
    host.wait_until_back();
    // For the record of a guest that goes down.
    host.ok("tail -n 60 out/boots/*/*.console");
    let report = host.ok("xptibench report out --format json 2>/dev/null");
    let report: Value = serde_json::from_str(&report).unwrap();
    let warnings = report["warnings"].to_string();
    assert!(
        !warnings.contains("void") && !warnings.contains("placement"),
        "{warnings}"
    );
    assert_has(&warnings, &["own `spec-ctrl=no` stays in force"]);
    for side in ["baseline", "variant"] {
        assert!(report["comparisons"][0]["guest_switch_rate"][side].as_f64() > Some(0.0));
    }
    let boots = report["boots"].as_array().unwrap();
    assert_eq!(boots.len(), 4);
    for boot in boots {
        let seen = [
            "hard all, soft all",
            r#"["NUMA nodes","2"]"#,
            " bootscrub=on dom0_mem=-",
            " noreboot=0",
        ];
        assert_has(&boot.to_string(), &seen);
    }
    assert_eq!(
        host.consoles()
            .matches("for 512 trace pages on 4 cpus")
            .count(),
        4
    );
    host.assert_as_it_was();
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_pvh_dom0_gives_every_count() {
    let mut host = Machine::new("pvh-dom0", Firmware::Bios, 1).with_pvh_dom0();
    host.copy_in_program();
    host.copy_in_image(&IMAGE);
    host.write(
        "/root/matrix.toml",
        &matrix("", "[[variant]]\nname = 'xen'"),
    );
    host.start();
    assert_eq!(host.ok("cat /sys/hypervisor/guest_type"), "PVH\n");
    host.ok("xptibench run matrix.toml --image image --out out --no-reboot");
    assert!(!host.ok("xptibench report out").contains("void"));
    let last = host.ok("grep run-finished out/boots/0001/journal.jsonl | tail -n 1");
    let result = &serde_json::from_str::<Value>(&last).unwrap()["result"];
    println!("{result}");
    // The probe never sleeps, so in a window that is placed rightly its guest runs or waits for the pCPU.
    let seconds = |key: &str| result["counted"][key].as_f64().unwrap();
    let outcome: Outcome = serde_json::from_value(result["outcomes"][0].clone()).unwrap();
    let [.., steal] = outcome.window().usage.cpu.unwrap().seconds();
    let share = (seconds("guest_seconds") + steal) / seconds("seconds");
    assert!((0.9..1.1).contains(&share), "{share}");
}
