//! A power cut, a Xen that panics and a dom0 with no root, all in one run.

use crate::kit::{IMAGE, assert_has, matrix};
use crate::machine::{Firmware, Machine, states};

const VARIANTS: &str = r#"
[[variant]]
name = "sound"

[[variant]]
name = "panics"
xen = "dom0=pvh"

[[variant]]
name = "no-root"
dom0 = "root=/dev/absent"
"#;

const SAMPLE: &str = "sound: probe-cpu ";

#[test]
#[ignore = "slow: make test-slow"]
fn the_host_comes_back_from_each() {
    // The first and last boots, two of each variant, and the usual one after each of five deaths.
    let mut host = Machine::new("faults", Firmware::Bios, 13);
    host.copy_in_program();
    host.copy_in_image(&IMAGE);
    host.write("/root/matrix.toml", &matrix("repeats = 3", VARIANTS));
    host.start();
    host.reboots("xptibench run matrix.toml --image image --out out --yes");
    host.wait_for(SAMPLE);
    host.cut_power();
    let finished = host.console(host.boots).matches(SAMPLE).count();
    host.wait_until_back();

    assert_has(
        &host.consoles(),
        &["Panic on CPU 0", "/dev/absent does not exist"],
    );
    let status = host.status("out");
    assert_eq!(status["state"], "finished");
    assert_eq!(states(&status, "sound"), ["failed", "complete"]);
    assert_eq!(states(&status, "panics"), ["failed", "failed"]);
    assert_eq!(states(&status, "no-root"), ["failed", "failed"]);
    let mut boots = status["boots"].as_array().unwrap().iter();
    let cut = boots.find(|boot| boot["variant"] == "sound").unwrap();
    assert!(cut["runs"].as_u64().unwrap() >= finished as u64);
    assert_has(&host.ok("xptibench report out"), &["panics", "no-root"]);
    host.assert_as_it_was();
}
