//! Tests the `NAME=INPUT` syntax and `--workload`.

use std::path::PathBuf;

use crate::run::{HEADER, near, report, report_in, row, says, table, times};
use crate::saved::folder;
use crate::skip::skip;

#[test]
fn repeating_a_name_adds_boots() {
    let files = [("1", 1.0), ("2", 1.01), ("3", 2.0), ("k=v", 2.02)];
    let root = folder(
        files.map(|(name, time)| (name, format!("{HEADER}\n{}", times(name, "w", &[time], "")))),
    );
    let inputs = [
        "xpti=off=1",
        "on=3",
        "xpti=off=2",
        "on=k=v",
        "--format=json",
    ];
    let found = report_in(root.path(), &inputs).json();
    assert_eq!(found["variants"], serde_json::json!(["xpti=off", "on"]));
    assert_eq!(found["warnings"], serde_json::json!([]));
    assert_eq!(row(&found, "w")["boots"]["baseline"], 2);
    near(&row(&found, "w")["slowdown"], 2.0, 1e-9);

    // An argument that names an existing file is a path, even if it contains `=`.
    let found = report_in(root.path(), &["1", "k=v", "--format=json"]).json();
    assert_eq!(found["variants"], serde_json::json!(["1", "k=v"]));
}

#[test]
fn inputs_of_several_variants_are_compared_like_with_like() {
    let old = table(&[("w", &[1.0, 1.01], &[2.0, 2.02])]);
    let new = table(&[("w", &[1.0, 1.01], &[3.0, 3.03])]);
    let other = old.replace("base,", "x,").replace("new,", "y,");
    let root = folder([("old", old), ("new", new), ("other", other)]);
    let found = report_in(
        root.path(),
        &["then=old", "now=new", "--workload=w", "--format=json"],
    )
    .json();
    near(&row(&found, "w (base)")["slowdown"], 1.0, 1e-9);
    near(&row(&found, "w (new)")["slowdown"], 1.5, 1e-9);
    assert_eq!(row(&found, "w (new)")["verdict"], "slower");
    report_in(root.path(), &["then=old", "now=other"]).refused_with(&["several variants"]);
}

#[test]
fn picked_workloads_are_the_only_rows_and_the_whole_gate() {
    let (same, slow): (&[f64], &[f64]) = (&[1.0, 1.001], &[2.0, 2.001]);
    let input = table(&[
        ("a", same, slow),
        ("b[n=1]", same, same),
        ("b[n=2]", same, same),
    ]);
    let picked = report(
        &[&input],
        &["--workload", "b", "--fail-on-regression", "--format=json"],
    );
    assert_eq!(
        (
            picked.code,
            picked.json()["comparisons"].as_array().unwrap().len()
        ),
        (0, 2)
    );
    let zero = input.replace("2.001", "0");
    let lines = report(
        &[table(&[("c", same, same)]) + zero.split_once('\n').unwrap().1],
        &["--workload=a"],
    );
    lines.refused_with(&["line 9"]);
}

#[test]
fn real_phoronix_files_are_compared_by_name() {
    let Some(saved) = std::env::var_os("XPTIBENCH_SAVED_OUTPUT").map(PathBuf::from) else {
        return skip("XPTIBENCH_SAVED_OUTPUT");
    };
    let files = saved.join("phoronix");
    let of = |name| [1, 2, 3].map(|run| format!("{name}=dated-{name}-{run}.xml"));
    let inputs = ["standard", "docker"].map(of).concat();
    let arguments = inputs.iter().map(|it| &**it).chain(["--format=json"]);
    let found = report_in(&files, &arguments.collect::<Vec<_>>()).json();
    let [only] = &found["comparisons"].as_array().unwrap()[..] else {
        panic!("{found}");
    };
    assert_eq!(
        [&only["boots"]["baseline"], &only["boots"]["variant"]],
        [3, 3]
    );
    assert_eq!([&only["variant"], &only["verdict"]], ["docker", "slower"]);

    let odd = report_in(&files, &["repeated-entry.xml"]);
    says(
        &odd.stdout,
        &["Test Install Size", "second entry", "134.6 MB/s"],
    );
}
