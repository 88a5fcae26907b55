//! Tests that every format carries the caveats, and escapes names that look like markup.

use clap::ValueEnum;
use quick_xml::events::Event;
use unicode_width::UnicodeWidthStr;
use xptibench::analysis::{Margin, analyse};
use xptibench::cli::report::conclude;
use xptibench::dataset::Dataset;
use xptibench::report::{Format, interim_table};

use crate::fixture::{WARNING, eventful, render};
use crate::run::says;

const PLAIN: [&str; 3] = ["xpti-off", "xpti-on", "slow-switch"];
pub const AWKWARD: [&str; 3] = ["<script>", "=1+1", "a|b"];

#[test]
fn the_mail_reads_as_it_should() {
    let mut dataset = eventful(PLAIN);
    dataset.runs.retain(|run| *run.boot.variant != *PLAIN[2]);
    dataset.boots.retain(|boot| *boot.id.variant != *PLAIN[2]);
    let mail = render(&dataset, Format::Mail);
    let (mail, _signature) = mail.split_once("Reported by").unwrap();
    insta::assert_snapshot!(mail);
}

#[test]
fn every_format_carries_the_caveats_and_warnings() {
    let dataset = Dataset {
        interim: true,
        ..eventful(PLAIN)
    };
    for &format in Format::value_variants() {
        says(
            &render(&dataset, format),
            &[
                "Interim",
                "Emulated",
                "count instructions",
                "lock-contention",
                WARNING,
            ],
        );
    }
    says(
        &interim_table(&analyse(&dataset, Margin::default()).unwrap()),
        &[
            "Interim",
            "count instructions",
            WARNING,
            "stress-ng-msg +60.",
        ],
    );
}

#[test]
fn a_run_with_no_samples_still_has_a_report() {
    let (variants, workloads) = (
        PLAIN.map(Into::into).into(),
        [("hackbench".into(), Default::default())].into(),
    );
    let dataset = Dataset {
        variants,
        workloads,
        warnings: vec![xptibench::dataset::Warning::Imported(WARNING.into())],
        ..Dataset::default()
    };
    for &format in Format::value_variants()
        .iter()
        .filter(|&&format| format != Format::Phoronix)
    {
        says(&render(&dataset, format), &[WARNING]);
        assert!(!render(&Dataset::default(), format).is_empty());
    }
    let page = tempfile::NamedTempFile::new().unwrap();
    conclude(&dataset, page.path()).unwrap();
    says(
        &std::fs::read_to_string(page).unwrap(),
        &["There are no samples"],
    );
}

#[test]
fn text_fits_its_width_whatever_the_names() {
    let long = "sched=credit2,xpti=dom0=false,".repeat(5);
    for names in [
        PLAIN,
        [&long, "名前".repeat(30).as_str(), "\u{1b}[31mred\nµ"],
    ] {
        let dataset = eventful(names);
        let (table, mail) = (
            render(&dataset, Format::Table),
            render(&dataset, Format::Mail),
        );
        assert!(
            table.lines().all(|line| line.width() <= 80) && !table.contains('\u{1b}'),
            "{table}"
        );
        assert!(
            mail.lines().all(|line| line.len() <= 72) && mail.is_ascii(),
            "{mail}"
        );
    }
}

#[test]
fn awkward_names_stay_text() {
    let dataset = eventful(AWKWARD);
    for format in [
        Format::Html,
        Format::Svg,
        Format::Junit,
        Format::Phoronix,
        Format::Markdown,
    ] {
        let text = render(&dataset, format);
        assert!(
            !text.contains("<script") && text.contains("&lt;script&gt;"),
            "{format:?}"
        );
    }
    for format in [Format::Table, Format::Mail, Format::Json] {
        says(&render(&dataset, format), &AWKWARD);
    }
    let markdown = render(&dataset, Format::Markdown);
    assert!(markdown.contains("| a\\|b |") && !markdown.contains("a|b"));
    let table = render(&dataset, Format::Csv);
    assert!(
        table.contains("\n'=1+1,") && !table.split([',', '\n']).any(|cell| cell.starts_with('='))
    );
}

#[test]
fn the_xml_formats_are_well_formed() {
    let dataset = eventful(["]]>", "\"'&", "\u{1}"]);
    for format in [Format::Svg, Format::Junit, Format::Phoronix] {
        let text = render(&dataset, format);
        let mut reader = quick_xml::Reader::from_str(&text);
        while reader.read_event().unwrap() != Event::Eof {}
        assert!(
            !text.contains(['\u{1}']) && !text.contains("]]>"),
            "{format:?}"
        );
    }
}

#[test]
fn junit_fails_the_rows_that_regressed() {
    let text = render(&eventful(PLAIN), Format::Junit);
    says(
        &text,
        &[
            "name=\"stress-ng-msg\"> <failure message=\"slowdown 1.60",
            "name=\"stress-ng-cpu\"> <system-out>",
        ],
    );
}
