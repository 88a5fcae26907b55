//! JUnit XML: a suite for each variant, and a test case for each row of the gate.

use super::RenderError;
use super::numbers::{count, p_value};
use super::sections::{self, measured, verdicts};
use super::xml::Element;
use crate::analysis::{Analysis, Gate, GatedRow, Rules, Verdict, group_by};

/// The name of the element that marks a test case as not passed.
type Mark = Option<&'static str>;

pub fn render(analysis: &Analysis, gate: &Gate) -> Result<String, RenderError> {
    let mut notes = sections::caution_texts(analysis);
    notes.extend(measured::built_in(analysis));
    notes.extend(sections::origins::sentences(analysis));
    let notes = notes.join(" ");
    // The exit code is 3 for these only when a gate was asked for.
    let undecided = if gate.rules == Rules::default() {
        "skipped"
    } else {
        "error"
    };
    let mark = |row: &GatedRow| {
        let rules = gate.rules;
        if analysis.dataset.interim || row.p.is_none() {
            Some(undecided)
        } else {
            let fails = row.regressed()
                || (rules.require_within && !row.no_slower)
                || (rules.fails_if_inconclusive() && row.is_inconclusive());
            fails.then_some("failure")
        }
    };

    let mut suites = Vec::new();
    for (variant, rows) in group_by(&gate.rows, |row| row.comparison.variant) {
        let cases = rows.iter().map(|row| {
            let finding = verdicts::one_line(row.comparison, analysis.margin);
            let excuse = why_it_passes(row, analysis, gate).filter(|_| mark(row).is_none());
            (
                row.comparison.key.workload,
                mark(row),
                format!("{finding}. {}{notes}", excuse.unwrap_or_default()),
            )
        });
        suites.push(suite(
            &format!("{variant} against {}", analysis.baseline),
            cases.collect(),
            &notes,
        ));
    }
    if suites.is_empty() {
        // A file with no test case passes in most CI systems.
        suites.push(suite(
            "xptibench",
            vec![("comparison", Some(undecided), notes.clone())],
            &notes,
        ));
    }
    Element::new("testsuites")
        .attribute("name", "xptibench")
        .children(suites)
        .document()
}

/// For a row that reads "slower".
fn why_it_passes(row: &GatedRow, analysis: &Analysis, gate: &Gate) -> Option<String> {
    let (margin, judgement) = (analysis.margin, row.comparison.judgement?);
    (judgement.verdict == Verdict::Slower).then_some(())?;
    let why = match judgement.beyond_margin {
        true => format!(
            "after Holm's correction for {} it is not shown to be over {margin} slower (adjusted {}, where failing takes under 0.025)",
            count(gate.rows.len(), "row"),
            p_value(row.adjusted_p?)
        ),
        false => format!("its interval leaves room for a slowdown within the margin of {margin}"),
    };
    Some(format!(
        "It passes because {why}; --require-within would fail it. "
    ))
}

fn suite(name: &str, cases: Vec<(&str, Mark, String)>, notes: &str) -> Element {
    let marked = |mark| cases.iter().filter(|case| case.1 == Some(mark)).count();
    let elements = cases.iter().map(|(workload, mark, message)| {
        let message = message.trim_end();
        Element::new("testcase")
            .attribute("classname", name)
            .attribute("name", workload)
            .children(mark.map(|mark| Element::new(mark).attribute("message", message)))
            .children([Element::leaf("system-out", message)])
    });
    Element::new("testsuite")
        .attribute("name", name)
        .attribute("tests", cases.len())
        .attribute("failures", marked("failure"))
        .attribute("errors", marked("error"))
        .attribute("skipped", marked("skipped"))
        .children(elements)
        .children((!notes.is_empty()).then(|| Element::leaf("system-out", notes)))
}
