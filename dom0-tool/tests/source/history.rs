//! Tests the `history` command on generated nightly runs.

use std::fmt::Write;
use std::fs;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tempfile::TempDir;

const HOSTILE: &str = "<script>$(x)";

fn commit(day: usize) -> String {
    format!("{day:02}").repeat(20)
}

/// Writes the tables of 30 nightly runs, with 2% noise between boots. From the 18th run on, the
/// workload `HOSTILE` is slower by the factor `slowdown`.
fn runs(slowdown: f64) -> TempDir {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    for day in 1..=30 {
        let mut table = String::from(
            "variant,workload,metric,unit,better,boot,repeat,value,xptibench_date,xptibench_commit\n",
        );
        for (workload, boot) in itertools::iproduct!(["flat", HOSTILE], 1..=5) {
            let noise: f64 = (0..12).map(|_| random.random::<f64>() - 0.5).sum();
            let step = if workload == HOSTILE && day >= 18 {
                slowdown
            } else {
                1.0
            };
            let (value, commit) = (1000.0 * (0.02 * noise).exp() / step, commit(day));
            writeln!(
                table,
                "staging,{workload},rate,ops/s,higher,{boot},1,{value},2026-03-{day:02},{commit}"
            )
            .unwrap();
        }
        // The file names deliberately do not sort in date order.
        fs::write(folder.path().join(format!("{}.csv", day * 7 % 31)), table).unwrap();
    }
    folder
}

fn history(folder: &TempDir, format: &str) -> String {
    let inputs = fs::read_dir(folder.path())
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut command = assert_cmd::cargo::cargo_bin_cmd!("xptibench");
    let done = command
        .args(["history", "--format", format])
        .args(inputs)
        .assert()
        .success();
    String::from_utf8(done.get_output().stdout.clone()).unwrap()
}

#[test]
fn a_planted_step_is_marked_with_the_command_that_finds_its_commit() {
    let folder = runs(1.05);
    let json: Value = serde_json::from_str(&history(&folder, "json")).unwrap();
    let [flat, planted] = [0, 1].map(|at| json["trends"][at]["steps"].as_array().unwrap());
    assert!(flat.is_empty() && planted.len() == 1, "{json:#}");
    assert_eq!(planted[0]["date"], "2026-03-18T00:00:00Z");
    let [low, high] = [0, 1].map(|end| planted[0]["interval"][end].as_f64().unwrap());
    assert!(low < 1.05 && 1.05 < high && high - low < 0.02, "{json:#}");

    let command = planted[0]["bisect"].as_str().unwrap();
    let (good, bad) = (&commit(17)[..12], &commit(18)[..12]);
    let words = [
        "xptibench",
        "bisect",
        "REPO",
        good,
        bad,
        "--workload",
        HOSTILE,
    ];
    assert_eq!(shlex::split(command).unwrap(), words);
    assert!(history(&folder, "table").contains(command));
    let page = history(&folder, "html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    // Each trend is drawn in two widths.
    assert_eq!(
        [
            page.matches("<circle").count(),
            page.matches("<rect").count()
        ],
        [120, 2]
    );
}

#[test]
fn outlying_and_saturated_runs_are_named_and_a_small_step_gets_a_smaller_margin() {
    let folder = tempfile::tempdir().unwrap();
    for day in 1..=20 {
        let level = if day > 10 { 103.0 } else { 100.0 } * if day == 5 { 2.0 } else { 1.0 };
        let web = if day > 17 { ",900" } else { "5," };
        let (value, origin) = (
            level + 0.1 * (day % 3) as f64,
            format!("2026-03-{day:02},{}", commit(day)),
        );
        let table = format!(
            "variant,workload,metric,unit,better,boot,repeat,value,saturated_at,xptibench_date,xptibench_commit\n\
             staging,work,time,s,lower,1,1,{value},,{origin}\nstaging,web,time,s,lower,1,1,{web},{origin}\n"
        );
        fs::write(folder.path().join(format!("{day}.csv")), table).unwrap();
    }
    let json = history(&folder, "json");
    for part in [
        "neighbours (2026-03-05)",
        "and 2 more: web could not keep up",
        "--workload work --margin '1.50%'",
    ] {
        assert!(json.contains(part), "{part}: {json}");
    }
}

#[test]
fn flat_runs_have_no_step() {
    let table = history(&runs(1.0), "table");
    assert!(
        table.contains("No step of 2% or more") && !table.contains("bisect"),
        "{table}"
    );
}

#[test]
fn a_folder_has_its_date_and_a_table_without_one_is_refused() {
    let history = |input: &str| {
        let mut command = assert_cmd::cargo::cargo_bin_cmd!("xptibench");
        let input = format!("{}/tests/{input}", env!("CARGO_MANIFEST_DIR"));
        command.args(["history", &input, &input]).output().unwrap()
    };
    let table = String::from_utf8(history("samples/format-1").stdout).unwrap();
    assert!(
        table.starts_with("Emulated") && table.contains("fewer than 4 runs"),
        "{table}"
    );
    let refused = history("released/exported.csv");
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("does not say when it was run"));
}

#[test]
fn a_step_that_came_with_another_set_up_says_so() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1");
    let table_with = |from: &str, to: &str| {
        let folder = tempfile::tempdir().unwrap();
        for (day, entry) in (1..=6).flat_map(|day| {
            let entries = walkdir::WalkDir::new(sample).into_iter();
            entries.map(move |entry| (day, entry.unwrap()))
        }) {
            let inside = entry.path().strip_prefix(sample).unwrap();
            let copy = folder.path().join(day.to_string()).join(inside);
            let Ok(mut text) = fs::read_to_string(entry.path()) else {
                fs::create_dir_all(copy).unwrap();
                continue;
            };
            if day > 3 {
                text = (text.replace("latency: 13.", "latency: 26."))
                    .replace("mean: 13.", "mean: 26.")
                    .replace(from, to);
            }
            fs::write(copy, text.replace("2026-12-25", &format!("2026-12-0{day}"))).unwrap();
        }
        Vec::from_iter(history(&folder, "table").split_whitespace()).join(" ")
    };
    let same = table_with("RSB", "RSB");
    assert!(
        same.contains("between 2026-12-03 and 2026-12-04") && !same.contains("set-up changed"),
        "{same}"
    );
    for (from, to, label) in [
        ("RETPOLINE", "LFENCE", "mitigations"),
        ("PV VMs: RSB", "PV VMs: None", "mitigations"),
        ("QEMU Virtual", "Another", "CPU"),
        ("credit2", "credit", "Scheduler"),
    ] {
        let table = table_with(from, to);
        assert!(
            table.contains(&format!("may be the cause: {label}.")),
            "{table}"
        );
    }
}

/// Runs `history` on one table for each date, direction and value. Returns the exit code and all
/// output.
fn history_of(runs: impl IntoIterator<Item = (String, &'static str, f64)>) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = assert_cmd::cargo::cargo_bin_cmd!("xptibench");
    command.arg("history");
    for (number, (date, better, value)) in runs.into_iter().enumerate() {
        let file = folder.path().join(format!("{number}.csv"));
        let table = format!(
            "variant,workload,metric,unit,better,boot,repeat,value,xptibench_date\ns,w,m,s,{better},1,1,{value},{date}\n"
        );
        fs::write(&file, table).unwrap();
        command.arg(file);
    }
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), said)
}

fn steady() -> impl Iterator<Item = (String, &'static str, f64)> {
    (1..=8).map(|day| {
        (
            format!("2026-03-0{day}T02:00:00Z"),
            "lower",
            10.0 + f64::from(day % 3) / 100.0,
        )
    })
}

#[test]
fn runs_whose_order_is_unknown_are_refused() {
    let (code, said) = history_of(steady().chain([("2026-03-04".into(), "lower", 10.0)]));
    assert!(
        code == 2 && said.contains("their order is not known"),
        "{said}"
    );
}

#[test]
fn a_rounded_copy_of_the_newest_run_is_no_step_and_that_run_is_named_first() {
    let newest = [13.004, 13.0].map(|value| ("2026-03-09T02:00:00Z".into(), "lower", value));
    let (_, said) = history_of(steady().chain(newest));
    assert!(
        said.starts_with("The newest run of w stands apart") && !said.contains("1 step"),
        "{said}"
    );
}

#[test]
fn a_change_of_direction_is_no_step() {
    let later = steady().map(|(date, _, value)| (date.replace("-03-", "-04-"), "higher", value));
    let (_, said) = history_of(steady().chain(later));
    assert!(
        said.contains("No step") && said.contains("w, higher is better"),
        "{said}"
    );
}
