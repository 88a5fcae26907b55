//! Tests `doctor` and `run --dry-run` on the saved output of another host.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::kit::{XPTI, assert_has, fresh_folder};
use crate::skip::skip;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

/// Runs `doctor`, and returns its exit code, its JSON and its stderr.
fn doctor(matrix: &Path, flag: &str, file: &Path) -> (i32, Value, String) {
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    doctor.arg("doctor").arg(matrix).arg(flag).arg(file);
    let output = doctor.args(["--format", "json"]).output().unwrap();
    let json = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (
        output.status.code().unwrap(),
        json,
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Flattens `doctor`'s JSON into one line, in which tests can look for phrases.
fn flatten(found: &Value) -> String {
    let list = |key: &str, field: &str| {
        let items = found[key].as_array().unwrap().iter();
        Vec::from_iter(items.map(|item| item[field].as_str().unwrap())).join(", ")
    };
    format!(
        "xen={} whole={} in force=[{}] {}",
        found["xen"],
        found["whole_log"],
        list("mitigations", "name"),
        list("findings", "text")
    )
}

#[test]
fn logs_of_real_hosts_are_read_correctly() {
    let Some(folder) = std::env::var_os("XPTIBENCH_REAL_HOSTS") else {
        return skip("XPTIBENCH_REAL_HOSTS");
    };
    // For each row of expected.tsv: the phrases that the result must have, and must not have.
    let off = "Dom0 disabled, DomU disabled";
    let rows: [(&str, &[&str], &[&str]); 8] = [
        (
            "dmesg-fedora-4.21.1-pvh-dom0.txt",
            &[
                "\"4.21.1\" whole=true",
                off,
                "scheduler credit2; granularity cpu; debug=n; a PVH dom0",
                "does not need XPTI",
                "[branch-harden, ibpb-entry, ibrs, msr-sc, rsb, stibp, verw]",
            ],
            &["is gone"],
        ),
        (
            "dmesg-qubes-4.17.5-kaby-lake.txt",
            &[
                "whole=true in force=[xpti, ",
                "Dom0 enabled, DomU enabled (with PCID)",
                "this CPU needs XPTI",
                "scheduler credit2; granularity cpu",
                "built-in `spec-ctrl=unpriv-mmio` stays in force",
            ],
            &["bti-thunk"],
        ),
        (
            "dmesg-qubes-4.14.4-uefi-start.txt",
            &["\"4.14.4\" whole=true"],
            &["no-real-mode", "need"],
        ),
        (
            "dmesg-qubes-amd-middle.txt",
            &[
                "whole=false in force=[branch-harden, ibpb, ibrs, msr-sc, rsb, stibp]",
                off,
                "is gone",
            ],
            &["needs XPTI"],
        ),
        (
            "dmesg-xcp-ng-8.2-time-stamps.txt",
            &["whole=false in force=[]", "is gone"],
            &["XPTI"],
        ),
        (
            "info-debian-4.19-two-sockets.txt",
            &[
                "\"4.19.3-pre\"",
                "48 pCPUs on 2 NUMA nodes",
                "has PCID and INVPCID",
                "no hypervisor bit",
                "own `spec-ctrl=no` stays in force in every variant",
            ],
            &["emulated"],
        ),
        (
            "info-xcp-ng-8.2.txt",
            &[
                "\"4.13.4-9.24.1\"",
                "16 pCPUs",
                "has PCID and INVPCID",
                "the credit scheduler",
                "1593 MiB free",
            ],
            &["emulated"],
        ),
        (
            "grub-xcp-ng-8.2.cfg",
            &[
                "that load Xen: 5",
                "no one-time boot (next_entry)",
                "does not read custom.cfg",
            ],
            &[],
        ),
    ];
    let table = fs::read_to_string(Path::new(&folder).join("expected.tsv")).unwrap();
    for file in table
        .lines()
        .skip(1)
        .filter_map(|line| line.split('\t').next())
    {
        let (_, wanted, unwanted) = rows
            .iter()
            .find(|row| row.0 == file)
            .unwrap_or_else(|| panic!("{file} has no check"));
        let (flag, code) = match file.split('-').next() {
            Some("dmesg") => ("--xl-dmesg", 0),
            Some("info") => ("--xl-info", 0),
            _ => ("--grub-cfg", 3),
        };
        let found = doctor(Path::new("xpti"), flag, &Path::new(&folder).join(file));
        let text = flatten(&found.1);
        assert_eq!(found.0, code, "{file}: {text}");
        assert_has(&text, wanted);
        assert!(
            !unwanted.iter().any(|part| text.contains(part)),
            "{file}: {text}"
        );
    }
}

#[test]
fn a_saved_log_gives_the_mitigations_however_it_was_saved() {
    let (folder, log) = (
        fresh_folder("saved"),
        Path::new(SAMPLES).join("xl-dmesg-xpti-on.txt"),
    );
    let (code, found, _) = doctor(Path::new("mitigations"), "--xl-dmesg", &log);
    assert_eq!(code, 0);
    assert_has(
        &flatten(&found),
        &["whole=true in force=[xpti, branch-harden, bti-thunk, rsb]"],
    );
    assert_eq!(found["mitigations"][3]["off"], "spec-ctrl=no-rsb");

    let pasted = format!(
        "\u{feff}root@host:~# xl dmesg\n{}",
        fs::read_to_string(log).unwrap()
    );
    fs::write(folder.join("pasted"), pasted.replace('\n', "\r\n")).unwrap();
    assert_eq!(
        doctor(
            Path::new("mitigations"),
            "--xl-dmesg",
            &folder.join("pasted")
        )
        .1,
        found
    );
    for (flag, file, why) in [
        ("--xl-dmesg", "xl-info.txt", "no line that starts with"),
        ("--xl-info", "grub.cfg", "gives no nr_cpus"),
    ] {
        let (code, _, said) = doctor(Path::new("xpti"), flag, &Path::new(SAMPLES).join(file));
        assert!(code == 2 && said.contains(why), "{said}");
    }
}

#[test]
fn an_option_that_has_no_effect_is_named_before_any_boot() {
    let matrix = fresh_folder("no-effect").join("matrix.toml");
    let options = "['', 'spec-ctrl=no-rsb,no-verw', 'spec-ctrl=ssbd']";
    fs::write(
        &matrix,
        format!("workloads = ['hackbench']\nxen = 'spec-ctrl=no-ibpb'\ncross.xen = {options}"),
    )
    .unwrap();
    let text = flatten(
        &doctor(
            &matrix,
            "--xl-dmesg",
            &Path::new(SAMPLES).join("xl-dmesg-xpti-on.txt"),
        )
        .1,
    );
    assert_has(
        &text,
        &[
            "`spec-ctrl=no-verw` of variant",
            "`ssbd` asks for ssbd, which this CPU lacks",
        ],
    );
    assert_eq!(text.matches("changes nothing").count(), 1, "{text}");
}

#[test]
fn a_dom0_with_no_set_size_is_expected_to_make_room_for_the_guests() {
    let folder = fresh_folder("saved-memory");
    let sample = fs::read_to_string(Path::new(SAMPLES).join("xl-info.txt")).unwrap();
    // This leaves 128 of the host's 3071 MiB free.
    let sample = sample.replace(": 2014", ": 128");
    for (dom0_mem, guest, warns) in [
        ("dom0_mem=2900M", "1G", true),
        ("", "1G", false),
        ("", "3G", true),
    ] {
        let (info, matrix) = (folder.join("info"), folder.join("matrix.toml"));
        fs::write(&info, sample.replace("dom0_mem=1024M", dom0_mem)).unwrap();
        let text = format!("workloads = ['hackbench']\nguest.memory = '{guest}'\n{XPTI}");
        fs::write(&matrix, text).unwrap();
        let text = flatten(&doctor(&matrix, "--xl-info", &info).1);
        assert_eq!(text.contains("guests need"), warns, "{text}");
    }
}

#[test]
fn a_xen_that_is_too_old_or_not_x86_is_named_as_such() {
    let folder = tempfile::tempdir().unwrap();
    let (file, usual) = (
        folder.path().join("info"),
        fs::read_to_string(format!("{SAMPLES}/xl-info.txt")).unwrap(),
    );
    for (from, to, code, phrase) in [
        (": 4.17", ": 4.6", 0, "Xen 4.6 is too old"),
        (
            "xen-3.0-x86_64",
            "xen-3.0-aarch64",
            3,
            "this host is not x86",
        ),
    ] {
        fs::write(&file, usual.replace(from, to)).unwrap();
        let (exit, found, _) = doctor(Path::new("xpti"), "--xl-info", &file);
        let found = flatten(&found);
        assert!(
            exit == code && found.contains(phrase) && !found.contains("PCID"),
            "{exit}: {found}"
        );
    }
}

/// Makes a dry run against the sample log with `old` replaced by `new`, and returns its exit code
/// and output.
fn dry_run(name: &str, matrix: &str, [old, new]: [&str; 2]) -> (i32, String) {
    let log = fs::read_to_string(Path::new(SAMPLES).join("xl-dmesg-xpti-on.txt")).unwrap();
    let file = fresh_folder(name).join("log");
    fs::write(&file, log.replacen(old, new, 1)).unwrap();
    let mut run = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    run.args(["run", matrix, "--dry-run", "--xl-dmesg"]);
    let output = run.arg(file).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn a_dry_run_counts_the_variants_of_another_hosts_mitigations() {
    let (code, text) = dry_run("count", "mitigations", ["", ""]);
    assert_eq!(code, 0, "{text}");
    assert_has(&text, &["30 boots and ", "no-branch-harden"]);
}

#[test]
fn controls_are_not_compared_on_a_host_that_turns_them_all_off() {
    let change = ["Command line: ", "Command line: spec-ctrl=no "];
    let (code, text) = dry_run("all-off", "spec-ctrl", change);
    assert_eq!(code, 3, "{text}");
    assert_has(&text, &["none would have Xen's default mitigations"]);
    assert_eq!(dry_run("all-off", "xpti", change).0, 0);
}

#[test]
fn xpti_is_compared_without_fred() {
    let change = [
        "(XEN) Command line",
        "(XEN) Using FRED event delivery\n(XEN) Command line",
    ];
    let (_, text) = dry_run("fred", "quick", change);
    assert_has(&text, &["xen: xpti=false fred=0", "xen: xpti=true fred=0"]);
}
