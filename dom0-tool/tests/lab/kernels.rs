//! Variants of the guest's kernel, and of Linux with no hypervisor.

use crate::lab::{Lab, assert_warns, number, row};

fn pti_is_verified(kind: &str, more: &str) -> Lab {
    let matrix = format!(
        "boots = 1\nrepeats = 1\nworkloads = ['probe-syscall', 'probe-pipe-same']\n\
         guest = {{ type = '{kind}', vcpus = 1 }}\n\
         [[variant]]\nname = 'off'\nlinux = 'pti=off'\n[[variant]]\nname = 'on'\nlinux = 'pti=on'\n{more}"
    );
    let lab = Lab::new(kind, &matrix);
    lab.run("").exits(0);
    for guest in lab.steps("guest-up") {
        let asked = guest["guest"]["command_line"]
            .to_string()
            .contains("pti=on");
        assert_eq!(guest["guest"]["pti"], asked, "{guest:#}");
    }
    let report = lab.report();
    let is_unchecked = report["notes"].to_string().contains("has not been checked");
    assert_eq!(is_unchecked, kind != "none");
    assert!(
        number(&row(&report, "on", "probe-syscall")["slowdown"]) > 1.5,
        "{report:#}"
    );
    lab
}

#[test]
#[ignore = "slow: make test-slow"]
fn kpti_in_a_pvh_guest() {
    let report = pti_is_verified("pvh", "xen = 'xpti=true'").report();
    assert_warns(&report, "cannot reach a pvh guest");
    assert!(row(&report, "on", "probe-syscall")["host_switch_rate"]["variant"].is_number());
}

#[test]
#[ignore = "slow: make test-slow"]
fn kpti_in_an_hvm_guest() {
    pti_is_verified("hvm", "");
}

#[test]
#[ignore = "slow: make test-slow"]
fn kpti_on_plain_linux() {
    let lab = pti_is_verified("none", "");
    assert!(
        lab.steps("verified")
            .iter()
            .all(|step| step["host"]["xen"].is_null())
    );
    assert!(row(&lab.report(), "on", "probe-syscall")["host_switch_rate"]["variant"].is_null());
    assert!(lab.xptibench("report out").stdout.contains("task switches"));
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_kernel_file_and_security_modules() {
    let matrix = "boots = 1\nrepeats = 1\nworkloads = ['probe-cpu']\nguest.vcpus = 1\n\
                  [[variant]]\nname = 'yama'\nlinux = 'lsm=yama'\n\
                  [[variant]]\nname = 'own'\nlinux = 'lsm=apparmor nosuchoption=1'\n";
    let lab = Lab::new("kernel-file", matrix);
    lab.xptibench("image build matrix.toml --out image")
        .exits(0);
    std::fs::write(
        lab.path("matrix.toml"),
        format!("{matrix}guest.kernel = 'image/vmlinuz'"),
    )
    .unwrap();
    lab.run("--image image").exits(0);
    let mut active: Vec<String> = lab
        .steps("guest-up")
        .iter()
        .map(|up| up["guest"]["lsms"].to_string())
        .collect();
    active.sort();
    // Debian's kernel starts lockdown before it reads `lsm=`.
    assert_eq!(
        active,
        [
            "\"lockdown,capability,apparmor\"",
            "\"lockdown,capability,yama\""
        ]
    );
    assert_warns(&lab.report(), "`nosuchoption=1`");
    assert!(lab.path("out/files/1-vmlinux").exists());
}

#[test]
#[ignore = "slow: make test-slow"]
fn debian_sid_with_its_split_kernel_packages_boots() {
    let matrix = "boots = 1\nrepeats = 1\nworkloads = ['probe-syscall']\nguest.vcpus = 1\n\
                  variant = [{ name = 'sid' }]";
    let lab = Lab::new("sid", matrix);
    lab.run("--suite sid").exits(0);
    let kernel = &lab.steps("guest-up")[0]["guest"]["kernel"];
    assert!(kernel.as_str().unwrap() >= "7", "{kernel}");
}
