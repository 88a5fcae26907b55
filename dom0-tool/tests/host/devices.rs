//! A bridge and a scratch disk in a real dom0: they carry load, and go even when a server dies.

use crate::kit::{self, XPTI, assert_has};
use crate::machine::{Firmware, Machine};

/// Redis is given more than its guest's memory, so Linux kills it.
const WORKLOADS: &str = r#"
boots = 1
repeats = 1
workloads = ["redis-get", "redis-set", "compress"]
workload.redis-get = { client = "guest", keys = 1000, bytes = 1000000 }
workload.redis-set = { client = "guest", requests = 200, clients = 2 }
workload.compress = { disk = true, mebibytes = 1, passes = 1 }
guest = { vcpus = 1, memory = "256M" }
"#;

const DEVICES: &str = "ls /sys/class/net; losetup --list; find /root -name 'disk-*'";

#[test]
#[ignore = "slow: make test-slow"]
fn a_dead_server_leaves_no_bridge_or_disk() {
    // The first variant is the host as it boots anyway.
    let matrix = format!("{WORKLOADS}{}", XPTI.replace("xen = \"xpti=false\"", ""));
    let mut host = Machine::new("devices", Firmware::Bios, 1);
    host.copy_in_program();
    host.copy_in_image(&kit::image("devices-image", &matrix));
    host.write("/root/matrix.toml", &matrix);
    host.start();
    let before = host.ok(DEVICES);

    let said = host.ok("xptibench run matrix.toml --image image --out out --no-reboot");
    assert_has(&said, &["redis-server died", "raise `memory`"]);
    let configs = host.ok("cat out/boots/*/guest-1.cfg");
    assert_has(&configs, &["bridge=xptib", "/disk-0"]);
    let samples = host.ok("xptibench report out --format csv");
    assert_has(&samples, &["redis-set,throughput", "compress,throughput"]);
    assert!(!samples.contains("redis-get,throughput"), "{samples}");
    host.ok("grep -q 'Ready to accept connections' out/boots/*/journal.jsonl");

    assert_eq!(host.ok(DEVICES), before);
    host.assert_as_it_was();
}
