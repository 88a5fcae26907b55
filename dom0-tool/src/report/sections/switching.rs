//! The section that gives switch rates, and tests whether workloads that switch more slow down more.

use super::Report;
use crate::analysis::{
    Analysis, Comparison, Correlation, CorrelationFinding, SwitchKind, Switches, VariantComparison,
};
use crate::report::document::Document;
use crate::report::labels::switch_name;
use crate::report::numbers::{count, digits, p_value, percent, ratio};
use crate::report::plot::{self, scatter};
use crate::report::table::Table;

pub fn section(
    doc: &mut Document,
    &Report { analysis, .. }: &Report,
    comparison: &VariantComparison,
) {
    let Some(kind) = kind_to_show(analysis, comparison) else {
        return;
    };
    let mut explanation = format!(
        "These are {}. A slower variant does less work in a second, and so may switch less: \
         compare the switches for each unit of work.",
        switch_name(kind)
    );
    let dom0_shares = comparison
        .primaries()
        .filter_map(|row| row.sides.baseline.dom0_share);
    if let Some(share) = dom0_shares.reduce(f64::max).map(percent) {
        explanation +=
            &format!(" dom0's share of the baseline's host switches is at most {share}.");
    }
    let heading = format!("Switch rates: {}", comparison.variant);
    doc.subsection(heading, "switch rates", |doc| {
        let correlation = comparison.correlation.as_ref();
        let draw = |width| scatter::plot(correlation?, width);
        plot::add_figure(doc, draw, scatter::CAPTION);
        doc.table(rate_table(comparison, kind));
        doc.paragraph(explanation);
        doc.table(neighbour_table(comparison));
        doc.paragraphs(correlation.map(finding));
    });
}

/// Returns the kind of switch that the correlation uses. If there is no correlation, because only
/// probes were run, returns the most specific kind that was counted.
fn kind_to_show(analysis: &Analysis, comparison: &VariantComparison) -> Option<SwitchKind> {
    let candidates: &[SwitchKind] = match &comparison.correlation {
        Some(correlation) => return Some(correlation.against),
        None if analysis.dataset.no_hypervisor => &[SwitchKind::Task],
        None => &[SwitchKind::Guest, SwitchKind::Host],
    };
    let was_counted = |&kind: &SwitchKind| switch_counts(comparison, kind).next().is_some();
    candidates.iter().copied().find(was_counted)
}

/// Returns the switches of one kind under the baseline and the variant, for each workload that has them.
fn switch_counts<'a>(
    comparison: &'a VariantComparison,
    kind: SwitchKind,
) -> impl Iterator<Item = (&'a Comparison<'a>, [Switches; 2])> {
    let rows = comparison.primaries();
    rows.map(move |row| (row, row.sides.both().map(|side| side.switches(kind))))
        .filter(|(_, sides)| sides.iter().any(|it| it.per_second.is_some()))
}

fn rate(rate: Option<f64>) -> Option<String> {
    Some(digits(rate?, 3))
}

fn rate_table(comparison: &VariantComparison, kind: SwitchKind) -> Table {
    Table::of(switch_counts(comparison, kind))
        .text("Workload", |(row, _)| row.key.workload)
        .number("Slowdown", |(row, _)| row.slowdown().map(ratio))
        .number("Baseline per second", |(_, [it, _])| rate(it.per_second))
        .number("Variant per second", |(_, [_, it])| rate(it.per_second))
        .number("Baseline per unit", |(_, [it, _])| rate(it.per_work))
        .number("Variant per unit", |(_, [_, it])| rate(it.per_work))
        .text("Unit", |(row, _)| row.key.unit_of_work())
        .build()
}

/// Gives the switch rate of the neighbour guests while each workload ran.
fn neighbour_table(comparison: &VariantComparison) -> Table {
    Table::of(switch_counts(comparison, SwitchKind::Neighbour))
        .text("Neighbours' switches during", |(row, _)| row.key.workload)
        .number("Baseline per second", |(_, [it, _])| rate(it.per_second))
        .number("Variant per second", |(_, [_, it])| rate(it.per_second))
        .build()
}

/// States the rank correlation, and then the conclusion that it supports.
pub fn finding(correlation: &Correlation) -> String {
    let points = count(correlation.points.len(), "workload");
    let mut text = String::new();
    if let Some(test) = correlation.test {
        text += &format!(
            "Slowdown against the baseline's {} a second: Spearman {:.3}, {}",
            switch_name(correlation.against),
            test.spearman,
            p_value(test.p)
        );
        if let Some([low, high]) = test.leave_one_out {
            text += &format!("; {low:.2} to {high:.2} with any one workload left out");
        }
        text += ". ";
    }
    let between = "between switch rate and slowdown";
    text + &match correlation.finding() {
        CorrelationFinding::TooFew => {
            format!(
                "With {points}, nothing can be said of a link {between}; at least six are needed."
            )
        }
        CorrelationFinding::NotEstablished => {
            format!("These {points} do not establish a link {between}.")
        }
        CorrelationFinding::Positive => format!(
            "Over these {points}, a higher switch rate is associated with a greater slowdown. \
             That does not show that the switches cause it."
        ),
        CorrelationFinding::Negative => format!(
            "Over these {points}, a higher switch rate is associated with a smaller slowdown."
        ),
    }
}
