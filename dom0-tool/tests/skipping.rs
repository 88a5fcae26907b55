//! The skip helper, seen from outside the harness: each case runs this test program again.
#![cfg(test)]

mod skip;

use std::process::Command;

const LISTED: &str = "runs::a_missed_rate_is_a_finding_with_no_latency";
const CASE: &str = "XPTIBENCH_SKIP_CASE";

/// Whether a test of that name passes when it skips, and what shows in spite of the capture.
fn skipping(test: &str, lacking: &str, ci: Option<&str>) -> (bool, String) {
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "a_skip_is_loud_and_fails_ci_unless_listed"]);
    again.env(CASE, format!("{test} {lacking}"));
    again.env_remove("RUST_TEST_NOCAPTURE").env_remove("CI");
    let output = again.envs(ci.map(|ci| ("CI", ci))).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.success(), said.unwrap())
}

#[test]
fn a_skip_is_loud_and_fails_ci_unless_listed() {
    if let Ok(case) = std::env::var(CASE) {
        let (test, lacking) = case.split_once(' ').unwrap();
        let (test, lacking) = (
            std::thread::Builder::new().name(test.into()),
            lacking.to_owned(),
        );
        return test
            .spawn(move || skip::skip(&lacking))
            .unwrap()
            .join()
            .unwrap();
    }
    for (test, lacking, ci, passes, says) in [
        ("new", "fio", None, true, "SKIPPED: new lacks fio"),
        ("new", "fio", Some("false"), true, "SKIPPED: new lacks fio"),
        ("new", "fio", Some("true"), false, "CI may not skip it"),
        ("new", "oha", Some("true"), false, "CI may not skip it"),
        (LISTED, "haproxy", Some("true"), false, "CI may not skip it"),
        (
            LISTED,
            "oha",
            Some("true"),
            true,
            "lacks oha. Debian has no oha",
        ),
    ] {
        let (passed, said) = skipping(test, lacking, ci);
        assert!(
            passed == passes && said.contains(says),
            "{test} {lacking} {ci:?}: {said}"
        );
    }
}

#[test]
fn no_test_skips_in_another_way() {
    let project = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let files = walkdir::WalkDir::new(project).into_iter();
    let sources =
        files.filter_entry(|entry| entry.file_name() != "target" && entry.file_name() != ".git");
    let mut found: Vec<_> = (sources.map(|entry| entry.unwrap().into_path()))
        .filter(|file| file.extension().is_some_and(|end| end == "rs"))
        .filter(|file| std::fs::read_to_string(file).unwrap().contains("SKIPPED"))
        .map(|file| file.strip_prefix(project).unwrap().display().to_string())
        .collect();
    found.sort();
    assert_eq!(
        found,
        ["dom0-tool/tests/skip/mod.rs", "dom0-tool/tests/skipping.rs"]
    );
}
