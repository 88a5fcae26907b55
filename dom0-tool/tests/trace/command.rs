//! Tests `xptibench trace` from the command line.

use std::collections::BTreeMap;
use std::fs;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use serde_json::{Value, json};

use crate::samples;

fn piped(bytes: impl Into<Vec<u8>>, options: &[&str]) -> Assert {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    command
        .args(["trace", "-"])
        .args(options)
        .write_stdin(bytes)
        .assert()
}

fn stdout(run: &Assert) -> String {
    String::from_utf8(run.get_output().stdout.clone()).unwrap()
}

#[track_caller]
fn assert_says(run: &Assert, words: &str) {
    let stderr = String::from_utf8_lossy(&run.get_output().stderr);
    assert!(stderr.contains(words), "no {words:?} in {stderr:?}");
}

fn parsed(run: &Assert) -> Value {
    serde_json::from_str(&stdout(run)).unwrap()
}

#[test]
fn the_samples_give_their_true_counts_from_a_file_and_from_a_pipe() {
    for expected in samples::expected() {
        let bytes = samples::unpack(&expected.file);
        let options = [
            "--format",
            "json",
            "--detail",
            "--cpu-mhz",
            &expected.cpu_mhz,
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &bytes).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
        let found = parsed(
            &command
                .arg("trace")
                .arg(file.path())
                .args(options)
                .assert()
                .success(),
        );
        assert_eq!(found, parsed(&piped(bytes, &options).success()));

        assert_eq!(found["switches"], expected.switches, "{}", expected.file);
        assert_eq!(found["scheduler_runs"], json!(expected.scheduler_runs));
        assert_eq!(found["lost_records"], expected.lost_records);
        assert_eq!(found["truncated"], false);
        assert_eq!(found["switch_rate"].is_null(), expected.lost_records > 0);
        let domain = |domain: &Value| {
            (
                domain["domid"].as_u64().unwrap() as u16,
                domain["switches_in"].as_u64().unwrap(),
            )
        };
        let domains: BTreeMap<_, _> = found["domains"]
            .as_array()
            .unwrap()
            .iter()
            .map(domain)
            .collect();
        assert_eq!(domains, expected.switches_in);
    }
}

#[test]
fn the_table_of_a_trace_that_lost_records() {
    let options = ["--detail", "--cpu-mhz", "2445.406"];
    let run = piped(samples::unpack("lost-records.trace.xz"), &options).success();
    assert_says(&run, "warning: Xen lost 22653 records");
    insta::assert_snapshot!(stdout(&run));
}

#[test]
fn a_cut_trace_says_so() {
    let bytes = samples::unpack("pipe-probe.trace.xz");
    let run = piped(&bytes[..300_001], &["--format", "json"]).success();
    assert_says(&run, "cut short at byte offset 300001");
    assert_eq!(parsed(&run)["truncated"], true);
    assert!(stdout(&piped(&bytes[..300_001], &[])).contains("cut short"));
}

#[test]
fn bad_input_gets_exit_2_and_the_byte_offset() {
    let good = samples::unpack("pipe-probe.trace.xz");
    // The first window holds 8412 bytes, so the second one's header is at 8424.
    let with_length = |length: u32| [&good[..8432], &length.to_le_bytes(), &good[8436..]].concat();
    let packed = fs::read(samples::path("pipe-probe.trace.xz")).unwrap();
    for (bytes, words) in [
        (Vec::new(), "byte offset 0: the trace is empty"),
        (
            packed[100..].to_vec(),
            "byte offset 0: this is not xentrace output",
        ),
        (packed, "xz -dc FILE | xptibench trace -"),
        (
            with_length(u32::MAX - 3),
            "byte offset 8424: this window's length",
        ),
        (with_length(8271), "byte offset 8424: this window's length"),
        (with_length(100 << 20), "window at byte offset 8424"),
        (with_length(8268), "window at byte offset 8424"),
        (with_length(0), "window at byte offset 8424"),
    ] {
        assert_says(&piped(bytes, &["--detail"]).code(2).stdout(""), words);
    }
}

#[test]
fn a_frequency_in_the_wrong_unit_is_refused() {
    for mhz in ["2.4", "2400000000", "0", "nan", "inf", "2445,406", "2.4GHz"] {
        assert_says(&piped([], &["--cpu-mhz", mhz]).code(2), "in MHz");
    }
}

#[test]
fn the_perfetto_timeline_agrees_with_the_detail() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline.json");
    for file in ["pipe-probe.trace.xz", "core-scheduling.trace.xz"] {
        let options = [
            "--cpu-mhz",
            "2445.406",
            "--format",
            "json",
            "--perfetto",
            path.to_str().unwrap(),
        ];
        let summary = parsed(&piped(samples::unpack(file), &options).success());
        let timeline: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let events = timeline["traceEvents"].as_array().unwrap();

        let mut track_ends = BTreeMap::new();
        let mut running_ns = 0;
        for slice in events.iter().filter(|event| event["ph"] == "X") {
            let ns = |key: &str| (slice[key].as_f64().unwrap() * 1e3).round() as u64;
            let end = track_ends.insert(slice["tid"].as_u64().unwrap(), ns("ts") + ns("dur"));
            assert!(
                end <= Some(ns("ts")),
                "{file}: {slice} overlaps the slice before"
            );
            running_ns += if slice["name"] == "running" {
                ns("dur")
            } else {
                0
            };
        }
        let running = summary["detail"]["running_seconds"].as_f64().unwrap();
        assert!((running_ns as f64 / 1e9 - running).abs() < 1e-6);
        let named = events.iter().filter(|event| event["name"] == "thread_name");
        assert_eq!(named.count(), track_ends.len());
        assert!(events.iter().any(|event| event["ph"] == "C"));
    }
}

#[test]
fn a_failed_export_overwrites_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let bytes = samples::unpack("runstate-only.trace.xz");
    fs::write(path, &bytes).unwrap();
    let options = ["--cpu-mhz", "1000", "--perfetto", path];
    piped("not a trace at all", &options).code(2);
    let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    let run = command.args(["trace", path]).args(options).assert().code(2);
    assert_says(&run, "it is the trace itself");
    assert_eq!(fs::read(path).unwrap(), bytes);
}
