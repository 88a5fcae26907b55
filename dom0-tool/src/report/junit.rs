//! Exports JUnit XML, with a suite for each variant and a test case for each row of the gate.

use super::RenderError;
use super::numbers::{count, p_value};
use super::sections::notices;
use super::verdict::one_line;
use super::xml::Element;
use crate::analysis::{Analysis, Gate, GatedRow, Rules, Verdict, group_by};

/// The element that marks a test case as `failure`, `error` or `skipped`. A passed case has none.
type JunitMark = Option<&'static str>;

pub fn render(analysis: &Analysis, gate: &Gate) -> Result<String, RenderError> {
    let notes = notices::for_export(analysis).join(" ");
    // As with exit code 3, a row with no verdict is an error only if the user asked for a gate.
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
            let finding = one_line(row.comparison, analysis.margin);
            let explanation = why_it_passes(row, analysis, gate).filter(|_| mark(row).is_none());
            (
                row.comparison.key.workload,
                mark(row),
                format!("{finding}. {}{notes}", explanation.unwrap_or_default()),
            )
        });
        suites.push(suite(
            &format!("{variant} against {}", analysis.baseline),
            cases.collect(),
            &notes,
        ));
    }
    if suites.is_empty() {
        // Most CI systems treat a file with no test cases as a pass, so add one that does not pass.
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

/// Explains why a row passes the gate although its verdict is "slower".
fn why_it_passes(row: &GatedRow, analysis: &Analysis, gate: &Gate) -> Option<String> {
    let (margin, judgement) = (analysis.margin, row.comparison.judgement?);
    if judgement.verdict != Verdict::Slower {
        return None;
    }
    let reason = match judgement.beyond_margin {
        true => format!(
            "after Holm's correction for {} it is not shown to be over {margin} slower (adjusted {}, and a failure needs p < 0.025)",
            count(gate.rows.len(), "row"),
            p_value(row.adjusted_p?)
        ),
        false if row.comparison.price_range.is_some() => {
            format!("it may be within the margin of {margin} at the low end of its price range")
        }
        false => format!("its interval includes slowdowns within the margin of {margin}"),
    };
    Some(format!(
        "It passes because {reason}; --require-within would fail it. "
    ))
}

fn suite(name: &str, cases: Vec<(&str, JunitMark, String)>, notes: &str) -> Element {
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
