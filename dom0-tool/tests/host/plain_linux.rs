//! One-time reboots with no Xen. These boots are the cheapest, so the guards against a stuck boot
//! and against a GRUB that never forgets are tried here.

use crate::kit::{assert_has, matrix};
use crate::machine::{Firmware, Machine, states};

/// As custom.cfg: the menu's first entry is Linux without Xen.
pub const WITHOUT_XEN: &str = "if [ \"$boot_once\" != true ]; then set default=0; fi\n";

pub const PTI: &str = r#"
[guest]
type = "none"

[[variant]]
name = "pti-off"
linux = "pti=off"

[[variant]]
name = "pti-on"
linux = "pti=on"
"#;

const STUCK: &str = r#"
[[variant]]
name = "stuck"
linux = "systemd.unit=emergency.target systemd.setenv=XPTIBENCH_DEADLINE=5"
"#;

const RUN: &str = "xptibench run matrix.toml --out out --yes";

fn started(name: &str, variants: &str, most_boots: u32) -> Machine {
    let mut host = Machine::new(name, Firmware::Bios, most_boots);
    host.copy_in_program();
    host.write("/boot/grub/custom.cfg", WITHOUT_XEN);
    host.write("/root/matrix.toml", &matrix("", variants));
    host.start();
    host
}

#[test]
#[ignore = "slow: make test-slow"]
fn pti_is_compared_and_a_stuck_boot_is_reset() {
    let mut host = started("plain-linux", &format!("{PTI}{STUCK}"), 8);
    host.reboots(RUN);
    host.wait_until_back();
    let status = host.status("out");
    assert_eq!(status["state"], "finished");
    assert_eq!(states(&status, "pti-off"), ["complete"]);
    assert_eq!(states(&status, "pti-on"), ["complete"]);
    assert_eq!(states(&status, "stuck"), ["failed", "failed"]);
    assert_has(&host.ok("xptibench report out"), &["pti-on", "probe-cpu"]);
    host.assert_as_it_was();
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_grub_that_cannot_forget_stops_the_run() {
    let mut host = started("no-forgetting", PTI, 3);
    host.reboots(&format!(
        "sed -i 's/save_env next_entry/true &/' /boot/grub/grub.cfg; {RUN}"
    ));
    host.wait_until_back();
    assert_has(
        &host.ok("xptibench status out"),
        &["stopped: 0 of 2", "still armed"],
    );
    host.ok("sed -i 's/true save_env/save_env/' /boot/grub/grub.cfg");
    host.assert_as_it_was();
}
