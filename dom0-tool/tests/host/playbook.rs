//! The playbook, against two test hosts and one that is dead. They boot plain Linux, which costs
//! the least and is all the same to the playbook.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::kit::{self, DISK, DIST, PROJECT, assert_has, matrix};
use crate::machine::{Firmware, Machine, SSH_OPTIONS};
use crate::plain_linux::{PTI, WITHOUT_XEN};

/// What Ansible exits with when a host was unreachable and no task failed.
const UNREACHABLE: i32 = 4;

/// Gives the exit code and the output.
fn play(folder: &Path, variables: &str, hosts: &mut [Machine]) -> (Option<i32>, String) {
    let log = "playbook.log";
    let file = File::create(folder.join(log)).unwrap();
    let mut ansible = Command::new("setpriv")
        .args([
            "--pdeathsig",
            "TERM",
            "timeout",
            "2h",
            "ansible-playbook",
            "-i",
            "inventory",
        ])
        .arg(format!("{PROJECT}/xen-configs/hosts.yml"))
        .args(["-e", "matrix=matrix.toml out=results poll_seconds=30"])
        .args(["-e", variables])
        .args([
            "-e",
            &format!("tool='{}'", DIST.join("xptibench").display()),
        ])
        .current_dir(folder)
        .envs([("PWD", folder), ("LC_ALL", Path::new("C.UTF-8"))])
        .stdin(Stdio::null())
        .stdout(file.try_clone().unwrap())
        .stderr(file)
        .spawn()
        .unwrap();
    while ansible.try_wait().unwrap().is_none() {
        hosts.iter_mut().for_each(Machine::tick);
    }
    let said = fs::read_to_string(folder.join(log)).unwrap();
    (ansible.wait().unwrap().code(), said)
}

#[track_caller]
fn assert_two_hosts_pass((code, said): (Option<i32>, String)) {
    assert_eq!(code, Some(UNREACHABLE), "{said}");
    assert_eq!(
        said.matches("unreachable=0    failed=0").count(),
        2,
        "{said}"
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn two_hosts_make_one_report() {
    let folder = kit::fresh_folder("playbook");
    fs::write(folder.join("matrix.toml"), matrix("", PTI)).unwrap();
    // Two rounds of two variants, between the first and last boots.
    let mut hosts = ["east", "west"].map(|name| Machine::new(name, Firmware::Bios, 6));
    for host in &mut hosts {
        host.write("/boot/grub/custom.cfg", WITHOUT_XEN);
        host.tick();
    }
    hosts.iter_mut().for_each(Machine::start);
    // It never answers.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let inventory = format!(
        "east ansible_port={}\nwest ansible_port={}\ndead ansible_port={} patience=0 ansible_ssh_timeout=1\n\
         [all:vars]\nansible_host=127.0.0.1\nansible_user=root\nansible_ssh_private_key_file={}\n\
         ansible_ssh_common_args=-F none {SSH_OPTIONS}\nansible_ssh_timeout=90\n\
         ansible_python_interpreter=/usr/bin/python3\nansible_pipelining=true\n",
        hosts[0].port,
        hosts[1].port,
        dead.local_addr().unwrap().port(),
        DISK.join("key").display(),
    );
    fs::write(folder.join("inventory"), inventory).unwrap();

    let (_, unasked) = play(&folder, "reboot=false", &mut hosts);
    assert_has(&unasked, &["Nothing was changed"]);
    assert!(hosts.iter().all(|host| host.boots == 1));

    assert_two_hosts_pass(play(&folder, "reboot=true", &mut hosts));
    let report = folder.join("results/report.html");
    assert_has(&fs::read_to_string(&report).unwrap(), &["east", "west"]);
    let mut joint = Command::new(DIST.join("xptibench"));
    joint.args(["report", "results/east", "results/west", "--format", "json"]);
    let joint: serde_json::Value =
        serde_json::from_str(&kit::run(joint.current_dir(&folder))).unwrap();
    assert_eq!(joint["comparisons"][0]["boots"]["variant"], 4);

    // With nothing left to resume it only reports: a seventh boot would fail the test.
    fs::remove_file(&report).unwrap();
    assert_two_hosts_pass(play(&folder, "reboot=false", &mut hosts));
    assert!(report.exists());

    fs::remove_file(&report).unwrap();
    fs::write(folder.join("matrix.toml"), matrix("seed = 1", PTI)).unwrap();
    let (_, edited) = play(&folder, "reboot=true", &mut hosts);
    assert_has(&edited, &["was not made from this matrix"]);
    assert!(!report.exists());
    hosts.iter().for_each(Machine::assert_as_it_was);
}
