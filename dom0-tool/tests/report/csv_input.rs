//! Tests that CSV tables are read in the forms that people save them in, and that bad ones are refused.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xptibench::analysis::{Margin, analyse};
use xptibench::dataset::Pass;
use xptibench::import::csv;
use xptibench::report::Format;

use crate::fixture;
use crate::run::{HEADER, json, published, report, says, table};

#[test]
fn every_way_of_saving_a_table_gives_the_same_comparisons() {
    let clean = published("xen-xpti-2018.csv");
    let (header, rows) = clean.split_once('\n').unwrap();
    let each_line = |change: fn(&str) -> String| {
        clean
            .lines()
            .map(|line| change(line) + "\n")
            .collect::<String>()
    };
    let texts = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        format!("```csv\n{clean}```\n"),
        clean.replace(',', ";").replace('.', ","),
        clean.replace(',', "\t"),
        clean.replace(',', " , "),
        clean
            .replace("1775035.18", "\"1,775,035.18\"")
            .replace("lower", "Lower"),
        format!(
            "sep=,\nXen, \"2018\n\n{}\n,,,\n# a comment\n{rows}\n\n",
            header.to_uppercase().replace('_', " ")
        ),
        format!("{header}\n{header}\n{}", rows.trim_end()),
        each_line(|line| format!("\"{}\"", line.replace(',', "\", \""))),
        each_line(|line| line.rsplit(',').collect::<Vec<_>>().join(",")),
        each_line(|line| format!("mine,{line},,")),
    ];
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let latin1 = [b"M\xe4rz\n", clean.as_bytes()].concat();
    let expected = json(&clean);
    for bytes in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16, latin1])
    {
        let found = report(&[&bytes], &["--format", "json"]).json();
        assert_eq!(found, expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    let cases = [
        ("b,w,time,s,lower,1,1,NaN", "not a finite number"),
        ("b,w,time,s,lower,1,1,inf", "not a finite number"),
        ("b,w,time,s,lower,1,1,0", "above zero"),
        ("b,w,time,s,lower,1,1,-2", "above zero"),
        ("b,w,time,s,lower,1,1,", "`value` is empty"),
        ("a,w,time,s,lower,1,1,3", "duplicate sample"),
        ("b,w,time,ms,lower,1,1,3", "both `s` and `ms`"),
        ("b,w,time,s,higher,1,1,3", "two different directions"),
        ("b,w,time,s,up,1,1,3", "must be higher or lower"),
        ("b,w,time,s,lower,1,1.5,3", "whole number"),
        ("b,w,time,s,lower,1,1,3,5", "more cells than the header's 8"),
        ("b,w,time,s,lower,1,1,\"1,234\"", "thousands separator"),
        ("b,w,time", "is empty"),
        (
            "b,\"w,time,s,lower,1,1,3\nb,w,time,s,lower,2,1,3",
            "never closed",
        ),
    ];
    for (bad, phrase) in cases {
        let input = format!("A title\r\n{HEADER}\r\na,w,time,s,lower,1,1,2\r\n\r\n{bad}\r\n");
        report(&[input], &[]).refused_with(&["line 5", phrase]);
    }
}

#[test]
fn other_files_are_refused_with_what_is_wanted() {
    let cases: [(&[u8], &str); 7] = [
        (b"", "is empty"),
        (b"\x7fELF\x02\x01\0\0\0", "not text"),
        (b"PK\x03\x04", "save it as CSV"),
        (b"{\"format\": 1}", "JSON"),
        (b"a,b\n1,2\n", "needs the columns"),
        (
            b"variant,workload,metric,unit,better,value\n",
            "lacks boot, repeat",
        ),
        (HEADER.as_bytes(), "no rows"),
    ];
    for (input, phrase) in cases {
        report(&[input], &[]).refused_with(&[phrase]);
    }
}

#[test]
fn likely_typos_get_a_warning() {
    let input =
        table(&[("w", &[1.0], &[2.0]), ("W", &[1.0], &[2.0])]).replace("value", "value,emulted");
    says(
        &report(&[input], &[]).stdout,
        &["Did you mean `emulated`?", "look like one name"],
    );
}

#[test]
fn one_boot_number_in_two_spellings_is_one_boot() {
    let rows =
        "a,w,t,s,lower,1,1,2\na,w,t,s,lower,1.0,2,3\na,w,t,s,lower,01,3,2\nb,w,t,s,lower,1,1,2";
    let found = json(&format!("{HEADER}\n{rows}"));
    assert_eq!(found["comparisons"][0]["boots"]["baseline"], 1);
}

#[test]
fn the_output_never_replaces_an_input() {
    report(&[table(&[("w", &[1.0], &[2.0])])], &["--output", "./1"])
        .refused_with(&["overwrite an input"]);
}

#[test]
fn an_export_reads_back_to_the_same_report() {
    let mut dataset = fixture::eventful(["=1+1", "'=a, \"b\"", "-é"]);
    dataset.interim = true;
    dataset.baseline = Some("-é".into());
    dataset.runs.retain(|run| run.pass != Pass::Entries);
    let before = fixture::json(&dataset);
    let after = json(&fixture::render(&dataset, Format::Csv));
    assert_eq!(after["emulated"], true);
    for key in before
        .as_object()
        .unwrap()
        .keys()
        .filter(|key| *key != "boots")
    {
        assert_eq!(after[key], before[key], "{key}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_table_is_refused_or_reported_with_finite_figures(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[,;\"\n0-9.e é#-]{0,3}"), 1..4),
    ) {
        let mut text: Vec<String> = published("xen-xpti-2018.csv").chars().map(String::from).collect();
        for (place, new) in edits {
            *place.get_mut(&mut text) = new;
        }
        if let Ok(loaded) = csv::read(&text.concat()) && analyse(&loaded.dataset, Margin::default()).is_ok() {
            let page = fixture::render(&loaded.dataset, Format::Html);
            prop_assert!(!page.contains("NaN") && !page.contains("inf\""));
        }
    }
}
