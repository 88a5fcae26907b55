//! Tests the import and export of Phoronix Test Suite files.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xptibench::import::phoronix;
use xptibench::report::Format;

use crate::fixture;
use crate::run::{json, near, report, row, says};

const COMPOSITE: &str = include_str!("data/composite.xml");

#[test]
fn each_system_is_one_boot_of_a_variant() {
    let found = json(COMPOSITE);
    let hackbench = row(&found, "Hackbench: Count: 4");
    assert_eq!(hackbench["variant"], "on & more");
    near(&hackbench["slowdown"], 1.5, 1e-9);
    assert!(hackbench["verdict"].is_null());
    near(&row(&found, "Redis: Test: GET")["slowdown"], 1.25, 1e-9);
    assert_eq!(row(&found, "Hackbench: Count: 8")["failures"]["variant"], 1);
    says(
        found["warnings"][0].as_str().unwrap(),
        &["CPU Temperature Monitor"],
    );
}

#[test]
fn a_file_for_each_round_gives_verdicts() {
    let round = |extra: &str| {
        let text = COMPOSITE.replace("8:12.5", &format!("8.{extra}:12.{extra}"));
        text.replace("15:15:15", &format!("15.{extra}:15.0{extra}:15.00{extra}"))
    };
    let found = report(&["1", "2", "3"].map(round), &["--format", "json"]).json();
    let hackbench = row(&found, "Hackbench: Count: 4");
    assert_eq!(hackbench["boots"]["variant"], 3);
    assert_eq!(hackbench["verdict"], "slower");
}

#[test]
fn results_that_differ_only_in_arguments_stay_apart() {
    let found = json(&COMPOSITE.replace("Count: 8", "Count: 4"));
    near(
        &row(
            &found,
            "Hackbench: Count: 4 (pts/hackbench-1.0.0 4 process)",
        )["slowdown"],
        1.5,
        1e-9,
    );
}

#[test]
fn a_bad_result_is_skipped_and_the_others_are_kept() {
    let again = "<Entry><Identifier>off</Identifier><Value>9</Value></Entry></Data>";
    for (input, phrase) in [
        (COMPOSITE.replace("8:12.5", "8:NaN"), "line 28: `NaN`"),
        (
            COMPOSITE.replace("8:12.5", "8:0"),
            "line 28: `0` is not above zero",
        ),
        (
            COMPOSITE.replacen("</Data>", again, 1),
            "line 30: `off` has a second entry",
        ),
        (
            COMPOSITE.replacen("<Entry><Identifier>off", "<Entry><Identifier>", 1),
            "line 28: `Identifier` is empty",
        ),
    ] {
        let found = json(&input);
        says(
            &found["warnings"].to_string(),
            &["`Hackbench: Count: 4` at", phrase],
        );
        assert_eq!(found["comparisons"].as_array().unwrap().len(), 2);
        near(&row(&found, "Redis: Test: GET")["slowdown"], 1.25, 1e-9);
    }
}

#[test]
fn a_mean_far_from_the_files_stated_value_is_pointed_out() {
    let warnings = |runs| json(&COMPOSITE.replace("8:12.5", runs))["warnings"].to_string();
    says(
        &warnings("1:19"),
        &["`Hackbench: Count: 4` under `off`, 4.36 against 10"],
    );
    assert!(!warnings("9:11").contains("geometric"));
}

#[test]
fn bad_files_are_refused_with_the_line() {
    let entity = "<!DOCTYPE a [<!ENTITY e \"x\">]>\n<PhoronixTestSuite>&e;</PhoronixTestSuite>";
    let cases = [
        (
            COMPOSITE
                .replace("</Value>", "x</Value>")
                .replace("RawString", "Raw"),
            "line 28: `10.00x`",
        ),
        (COMPOSITE.replace("</PhoronixTestSuite>", ""), "cut short"),
        (COMPOSITE.repeat(2), "second document"),
        (entity.into(), "has a DOCTYPE"),
        (
            "\n\n<PhoronixTestSuite>\n&e;</PhoronixTestSuite>".into(),
            "line 4: not well-formed XML",
        ),
        ("<a>".repeat(100_000), "cut short"),
        (
            format!("<a>{}</a>", "<b/>.".repeat(3_000_001)),
            "more than 6000000 XML nodes",
        ),
        ("<testsuites/>".into(), "not `PhoronixTestSuite`"),
    ];
    for (input, phrase) in cases {
        report(&[input], &[]).refused_with(&[phrase]);
    }
}

#[test]
fn an_export_holds_boot_means_and_keeps_its_slowdowns_and_labels() {
    let dataset = fixture::eventful(["<a>", "b&c", "d"]);
    let exported = fixture::render(&dataset, Format::Phoronix);
    let runs = exported
        .lines()
        .find(|line| line.contains("<RawString>"))
        .unwrap();
    assert_eq!(runs.split(':').count(), 4);
    let (before, after) = (fixture::json(&dataset), json(&exported));
    for key in ["baseline", "emulated", "clock", "warnings"] {
        assert_eq!(after[key], before[key], "{key}");
    }
    for (index, row) in before["comparisons"].as_array().unwrap().iter().enumerate() {
        let back = &after["comparisons"][index];
        assert_eq!(
            [&back["workload"], &back["metric"]],
            [&row["workload"], &row["metric"]]
        );
        near(&back["slowdown"], row["slowdown"].as_f64().unwrap(), 1e-9);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_gives_finite_samples(at in 0..COMPOSITE.len(), lost in 0..20_usize, new in "[<>/&;:#!e9é]{0,4}") {
        let rest = COMPOSITE.get(at + lost..).unwrap_or_default();
        if let Ok(loaded) = phoronix::read(&format!("{}{new}{rest}", &COMPOSITE[..at])) {
            prop_assert!(loaded.dataset.samples().all(|sample| sample.value.is_finite()));
        }
    }
}
