//! With default settings, a host ends on its usual entry, and nothing of the user's is changed.

use crate::kit::{self, DIST, IMAGE, PROJECT, XPTI, assert_has, matrix};
use crate::machine::{Firmware, Machine};
use crate::unattended::CUSTOM_GUEST;

const SIGNAL: &str = "kill -s $signal $(systemctl show -p MainPID --value xptibench-resume)";

#[test]
#[ignore = "slow: make test-slow"]
fn ctrl_c_and_kill_9_each_end_on_the_usual_entry() {
    let mut host = Machine::new("signals", Firmware::Bios, 5);
    host.copy_in_program();
    host.copy_in_image(&IMAGE);
    host.write("/root/long.toml", &matrix("repeats = 100", XPTI));
    host.start();
    for (signal, state) in [("INT", "stopped"), ("KILL", "aborted")] {
        host.reboots(&format!(
            "xptibench run long.toml --image image --out {signal} --yes"
        ));
        host.wait_for(": probe-cpu ");
        host.exits(&[0, 255], &format!("signal={signal}; {SIGNAL}"));
        host.wait_until_back();
        assert_eq!(host.status(signal)["state"], state);
        host.assert_as_it_was();
    }
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_users_guest_is_refused_while_it_runs_and_keeps_its_disks() {
    let mut host = Machine::new("users-guest", Firmware::Bios, 1);
    host.copy_in_program();
    host.copy_in_image(&IMAGE);
    host.copy_in(&DIST.join("xptibench-agent"), "/root/xptibench-agent");
    let service = format!("{PROJECT}/packaging/xptibench-agent.service");
    host.copy_in(service.as_ref(), "/root/xptibench-agent.service");
    host.add_disk("guest.img");
    let two_disks = CUSTOM_GUEST.replace("rw\"]", "rw\", \"/root/data.img,raw,xvdb,rw\"]");
    host.write("/root/mine.cfg", &two_disks);
    // A script stands for storage that no overlay can cover.
    let scripted = CUSTOM_GUEST.replace("xvda,rw", "xvda,rw,script=/etc/xen/scripts/block");
    host.write("/root/scripted.cfg", &scripted);
    for name in ["mine", "scripted"] {
        host.write(
            &format!("/root/{name}.toml"),
            &format!(
                "workloads = ['write']\ncounters = 'none'\nguest.config = '{name}.cfg'\nvariant = [{{ name = 'xen' }}]\n\
                 workload.write.command = 'echo new >/written; for disk in /dev/xvd[b-z]; do echo new >$disk; done; sync'"
            ),
        );
    }
    host.start();
    host.ok("truncate -s 8M data.img; mount /dev/vdb /mnt; cp xptibench-agent /mnt/usr/local/bin; \
             cp xptibench-agent.service /mnt/etc/systemd/system; systemctl --root=/mnt enable xptibench-agent; umount /mnt");

    host.ok("xl create -qep mine.cfg 'name=\"renamed\"'");
    let refusal = host.exits(&[3], "xptibench try mine.toml --workload write");
    assert_has(
        &refusal,
        &["while the domain renamed has its disk /dev/vdb"],
    );
    host.ok("xl destroy renamed");

    // Reading the whole disk is much quicker outside the emulator.
    let contents = |host: &Machine| {
        let mut sum = std::process::Command::new("md5sum");
        host.ok("sync; md5sum data.img") + &kit::run(sum.arg(host.folder.join("guest.img")))
    };
    let before = contents(&host);
    assert_has(
        &host.ok("xptibench try mine.toml --workload write"),
        &["read from write"],
    );
    assert_eq!(contents(&host), before);
    assert_eq!(host.ok("dmsetup ls; losetup -a"), "No devices found\n");

    host.ok("xptibench try scripted.toml --workload write");
    let disk = host.ok("debugfs -R 'cat /written' /dev/vdb; dumpe2fs -h /dev/vdb");
    assert!(
        disk.contains("\nnew\n") && !disk.contains("needs_recovery"),
        "{disk}"
    );
    host.assert_as_it_was();
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_command_in_dom0_reaches_no_kernel_setting_and_no_disk() {
    let matrix = "workloads = ['reach']\ncounters = 'none'\nvariant = [{ name = 'xen' }]\n\
        [workload.reach]\nwhere = 'dom0'\ncommand = \"\"\"\n\
        echo 7 >/proc/sys/vm/swappiness || echo no sysctl\n\
        echo 7 >/sys/kernel/mm/ksm/pages_to_scan || echo no sysfs\n\
        mount -o remount,rw /proc || echo no remount\n\
        mknod /tmp/disk b 254 0 || echo no disk\n\"\"\"";
    let mut host = Machine::new("dom0-settings", Firmware::Bios, 1);
    host.copy_in_program();
    host.copy_in_image(&kit::image("dom0-settings-image", matrix));
    host.write("/root/matrix.toml", matrix);
    host.start();
    let tried = host.ok("xptibench try matrix.toml --workload reach --image image");
    assert_has(&tried, &["no sysctl\nno sysfs\nno remount\nno disk\n"]);
    assert_eq!(host.ok("cat /proc/sys/vm/swappiness"), "60\n");
    host.assert_as_it_was();
}
