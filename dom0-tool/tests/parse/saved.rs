//! Saved output is attributed to the tool that wrote it, and split into runs.

use std::fs;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use xptibench_workloads::{Parser, parsers, recognise};

use crate::table::{Row, rows, samples};

#[cfg(test)]
fn texts() -> Vec<(Row, String)> {
    let others = ["XPTIBENCH_TOOL_OUTPUT", "XPTIBENCH_SAVED_OUTPUT"].map(std::env::var_os);
    let folders = others
        .into_iter()
        .flatten()
        .map(Into::into)
        .chain([samples()]);
    let mut rows: Vec<_> = folders.flat_map(|folder| rows(&folder)).collect();
    rows.dedup_by(|a, b| a.file == b.file);
    let with_text = |row: Row| {
        let text = fs::read_to_string(&row.file).unwrap();
        (row, text)
    };
    rows.into_iter().map(with_text).collect()
}

#[test]
fn every_parser_recognises_saved_output() {
    let found: Vec<_> = texts()
        .iter()
        .flat_map(|(_, text)| recognise(text))
        .collect();
    for Parser { tool, .. } in parsers() {
        assert!(found.iter().any(|it| tool.starts_with(it.tool)), "{tool}");
    }
}

#[test]
fn three_runs_in_a_file_are_three_times_one_run() {
    for (row, text) in texts() {
        let programs = recognise(&text);
        let is_right_tool = programs.iter().all(|it| row.tool.starts_with(it.tool));
        assert!(
            is_right_tool && (row.value == "ERROR" || programs.len() == 1),
            "{row:?}"
        );
        for program in programs {
            let thrice = program.runs(&format!("{text}\n").repeat(3));
            if row.value == "ERROR" {
                assert!(thrice.is_err(), "{row:?}");
                continue;
            }
            let (once, thrice) = (program.runs(&text), thrice);
            assert!(
                once.is_ok() && thrice.is_ok(),
                "{row:?}: {once:?} {thrice:?}"
            );
            let (once, thrice) = (once.unwrap(), thrice.unwrap());
            assert_eq!((once.len(), thrice.len()), (1, 3), "{row:?}");
            for run in thrice {
                assert_eq!(
                    (&run.tests, &run.settings),
                    (&once[0].tests, &once[0].settings)
                );
            }
        }
    }
}

#[test]
fn logs_and_notes_are_no_programs_output() {
    let folder = samples().join("../../samples");
    for file in [
        "xl-dmesg-xpti-on.txt",
        "xl-info.txt",
        "grub.cfg",
        "hackbench-16vcpu.xenperf.txt",
    ] {
        let text =
            fs::read_to_string(folder.join(file)).unwrap() + "Time: 12:30\nTime: 1.5 s\n1,a,b,c,d";
        assert_eq!(recognise(&text).first().map(|it| it.tool), None, "{file}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_gives_a_fault_or_sound_runs(
        edits in prop::collection::vec((any::<Index>(), 0..40_usize, "nan|-1|1e308K|é|[ \n,.:;\"({=0-9a-z]{0,4}"), 1..6),
    ) {
        for (_, text) in texts() {
            let mut text: Vec<char> = text.repeat(2).chars().collect();
            for (place, length, junk) in &edits {
                let start = place.index(text.len());
                text.splice(start..text.len().min(start + length), junk.chars());
            }
            let text = String::from_iter(text);
            let runs = recognise(&text).into_iter().flat_map(|it| it.runs(&text)).flatten();
            for metric in runs.flat_map(|run| run.tests).flat_map(|test| test.metrics) {
                prop_assert!(metric.value.is_finite() && metric.value >= 0.0, "{metric:?}");
            }
        }
    }
}
