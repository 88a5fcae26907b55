//! The section that says why the CI gate passed or failed, and what slowdown it could have detected.

use itertools::Itertools;

use super::Report;
use crate::analysis::{Analysis, Gate, GateOutcome, GatedRow, Margin};
use crate::report::document::{Block, Document, printable};
use crate::report::numbers::{self, count, p_value, percent_at_most};
use crate::report::verdict::{one_line, row_verdict};

pub fn section(doc: &mut Document, report: &Report) {
    doc.section("Gate", |doc| findings(doc, report));
}

/// Writes the gate's outcome without a heading. Writes nothing unless the user asked for a gate.
pub fn findings(doc: &mut Document, report: &Report) {
    write_outcome(doc, report.analysis, report.gate);
}

/// Returns the gate's outcome as unwrapped lines, for stderr.
pub fn gate_findings(analysis: &Analysis, gate: &Gate) -> Vec<String> {
    let blocks = Document::build(|doc| write_outcome(doc, analysis, gate)).blocks;
    let lines = blocks.into_iter().flat_map(|block| match block {
        Block::Paragraph(text) => vec![text],
        Block::List(items) => items.iter().map(|item| format!("  {item}")).collect(),
        _ => Vec::new(),
    });
    lines.map(|line| printable(&line)).collect()
}

fn write_outcome(doc: &mut Document, analysis: &Analysis, gate: &Gate) {
    let Some(outcome) = gate.outcome() else {
        return;
    };
    let margin = analysis.margin;
    let rows = |is_listed: fn(&GatedRow) -> bool| {
        let listed = gate.rows.iter().filter(move |row| is_listed(row));
        listed.map(move |row| describe(row, margin))
    };
    let slower = format!("slower by more than {margin}, after Holm's correction");
    match outcome {
        GateOutcome::Undecided if analysis.dataset.interim => {
            doc.paragraph("Gate undecided: the plan is not finished. Finish it with `resume`.");
        }
        GateOutcome::Undecided if gate.rows.is_empty() => {
            doc.paragraph("Gate undecided: there is nothing to compare.");
        }
        GateOutcome::Undecided => {
            let text = "Gate undecided. These rows have no verdict, because a verdict needs two good boots of each variant:";
            doc.list(text, rows(|row| row.p.is_none()));
            doc.list(
                &format!("These rows are {slower}:"),
                rows(|row| row.regressed()),
            );
        }
        GateOutcome::Regression => {
            let text = format!("Gate failed. These rows are {slower}:");
            doc.list(&text, rows(|row| row.regressed()));
        }
        GateOutcome::NotWithin => {
            let text =
                format!("Gate failed. These rows are not shown to be at most {margin} slower:");
            doc.list(&text, rows(|row| !row.no_slower));
        }
        GateOutcome::Inconclusive => {
            let text = format!(
                "Gate inconclusive. These rows are estimated to be over {margin} slower, but the data \
                 neither proves that nor rules it out. Measure more boots, or pass them with --allow-inconclusive:"
            );
            doc.list(
                &text,
                rows(|row| row.is_inconclusive() && !row.price_range_spans_margin),
            );
            let text = format!(
                "Gate inconclusive. These rows are estimated to be over {margin} slower on some CPUs but not on \
                 others, which more boots cannot settle. Measure on hardware, or pass them with --allow-inconclusive:"
            );
            doc.list(
                &text,
                rows(|row| row.is_inconclusive() && row.price_range_spans_margin),
            );
        }
        GateOutcome::Passed if gate.rules.require_within => doc.paragraph(format!(
            "Gate passed: every row is shown to be at most {margin} slower."
        )),
        GateOutcome::Passed => doc.paragraph(format!(
            "Gate passed: of {}, none is shown to be {slower}. This does not rule out a slowdown; \
             use --require-within to demand that.",
            count(gate.rows.len(), "row")
        )),
    }
    if gate.rules.fail_on_regression
        && !matches!(outcome, GateOutcome::Undecided | GateOutcome::Regression)
    {
        doc.paragraphs(power(gate));
    }
}

fn name(GatedRow { comparison, .. }: &GatedRow) -> String {
    format!("{} under {}", comparison.key.workload, comparison.variant)
}

fn describe(row: &GatedRow, margin: Margin) -> String {
    let comparison = row.comparison;
    match (comparison.slowdown(), comparison.interval(), row.adjusted_p) {
        (Some(slowdown), Some(interval), Some(p)) => {
            let reason = match row.regressed() {
                true => format!("adjusted {}", p_value(p)),
                false if comparison.uneven_failures() => "one side failed more often".into(),
                false => row_verdict(comparison, margin),
            };
            let interval = numbers::interval(&interval);
            // For estimated cycles, the gate tests the ends of the price range.
            let ends = comparison.price_range.map(|range| range.slowdowns());
            let prices = numbers::range(ends, numbers::slowdown)
                .map(|range| format!("; {range} over the price range"))
                .unwrap_or_default();
            format!(
                "{}: {} ({interval}), {reason}{prices}",
                name(row),
                numbers::slowdown(slowdown)
            )
        }
        _ => format!("{}: {}", name(row), one_line(comparison, margin)),
    }
}

/// States the smallest slowdown that the gate would detect with a probability of 80%.
fn power(gate: &Gate) -> Option<String> {
    let rows = gate
        .rows
        .iter()
        .filter_map(|row| Some((row.detectable?, row)));
    let (best, worst) = rows.minmax_by(|a, b| a.0.total_cmp(&b.0)).into_option()?;
    let [best, worst] = [best, worst]
        .map(|(slowdown, row)| format!("{} for {}", percent_at_most(slowdown - 1.0), name(row)));
    let range = match best == worst {
        true => best,
        false => format!("from {best} to {worst}"),
    };
    let prices = match (gate.rows.iter()).any(|row| row.comparison.price_range.is_some()) {
        true => " An estimated slowdown must reach that at the low end of its price range.",
        false => "",
    };
    Some(format!(
        "The smallest slowdown that this run could have caught, with 80% probability, is {range}.{prices}"
    ))
}
