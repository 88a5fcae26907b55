//! Every workload, and the preset matrices made of them, in guests under QEMU.

use std::fs;
use std::path::Path;
use std::process::Command;

use xptibench_workloads::names;

/// Runs one boot of each variant, and gives the workloads that have a slowdown with no failure.
///
/// `matrix` is a preset's name, or else `text` is written to that file.
#[cfg(test)]
fn measured(matrix: &str, text: Option<&str>) -> Vec<String> {
    // It stays under `target`, for a look at what failed.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("workloads")
        .join(matrix);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    if let Some(text) = text {
        fs::write(folder.join(matrix), text).unwrap();
    }
    let xptibench = |arguments: &[&str]| {
        let ended = Command::new(env!("CARGO_BIN_EXE_xptibench"))
            .args(arguments)
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            ended.status.success(),
            "{matrix}: {}",
            String::from_utf8_lossy(&ended.stderr)
        );
        ended.stdout
    };
    xptibench(&["run", matrix, "--lab", "--boots", "1", "--out", "out"]);
    let report: serde_json::Value =
        serde_json::from_slice(&xptibench(&["report", "out", "--format", "json"])).unwrap();
    let warnings = report["warnings"].to_string();
    assert!(!warnings.contains("as on starting up"), "{warnings}");
    let rows = report["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["primary"] == true);
    let workload = |row: &serde_json::Value| {
        assert!(row["slowdown"].is_number(), "{row:#}");
        assert!(
            row["failures"]["baseline"] == 0 && row["failures"]["variant"] == 0,
            "{row:#}"
        );
        row["workload"].as_str().unwrap().to_owned()
    };
    rows.map(workload).collect()
}

#[test]
#[ignore = "slow: make test-slow"]
fn every_workload_gives_a_sample_on_xen() {
    // In parts, because a guest takes long to make from one image of everything.
    for (part, names) in names().chunks(10).enumerate() {
        let matrix = format!(
            "repeats = 1\nworkloads = {names:?}\n\
             workload.haproxy.client = 'guest'\n\
             workload.postgresql.disk = true\n\
             workload.os-latency.perf = true\n\
             guest.vcpus = 4\nlab.memory = '1G'\n\
             cross.xen = [['xpti=false', 'xpti=true']]\n"
        );
        assert_eq!(measured(&format!("part-{part}.toml"), Some(&matrix)), names);
    }
}

#[test]
#[ignore = "slow: make test-slow"]
fn xen_2018_full_runs_to_a_report() {
    // The preset has 23 workloads, and runs fio with three presets.
    assert_eq!(measured("xen-2018-full", None).len(), 25);
}

#[test]
#[ignore = "slow: make test-slow"]
fn redis_kpti_runs_to_a_report() {
    assert_eq!(measured("redis-kpti", None).len(), 6);
}

#[test]
#[ignore = "slow: make test-slow"]
fn haproxy_kpti_runs_to_a_report() {
    assert_eq!(measured("haproxy-kpti", None).len(), 2);
}

#[test]
#[ignore = "slow: make test-slow"]
fn lsm_runs_to_a_report() {
    assert_eq!(measured("lsm", None).len(), 84);
}

#[test]
#[ignore = "slow: make test-slow"]
fn dom0_xpti_runs_to_a_report() {
    assert_eq!(measured("dom0-xpti", None).len(), 5);
}
