//! Switch rates, and whether the workloads that switch more slow down more.

use crate::analysis::{Analysis, Correlation, CorrelationFinding, SwitchKind, VariantComparison};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, or_unknown, table};
use crate::report::numbers::{count, digits, p_value, percent, ratio};

pub fn noun(kind: SwitchKind) -> &'static str {
    match kind {
        SwitchKind::Guest => "guest switches",
        SwitchKind::Host => "host switches",
        SwitchKind::Task => "Linux task switches",
        SwitchKind::Full => "full switches",
        SwitchKind::Lazy => "lazy switches",
        SwitchKind::Neighbour => "neighbours' switches",
    }
}

pub fn section(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Block> {
    let Some(kind) = kind(analysis, comparison) else {
        return Vec::new();
    };
    let mut blocks = vec![Block::Heading(format!(
        "Switch rates: {}",
        comparison.variant
    ))];
    let rows = comparison.primaries().filter_map(|row| {
        let [baseline, variant] = row.sides.both().map(|side| side.switches(kind));
        baseline.per_second.or(variant.per_second)?;
        let figure = |figure: Option<f64>| or_unknown(figure.map(|figure| digits(figure, 3)));
        Some([
            row.key.workload.into(),
            or_unknown(row.slowdown().map(ratio)),
            figure(baseline.per_second),
            figure(variant.per_second),
            figure(baseline.per_work),
            figure(variant.per_work),
            or_unknown(row.key.unit_of_work().map(String::from)),
        ])
    });
    let columns = [
        ("Workload", Left),
        ("Slowdown", Right),
        ("Baseline per second", Right),
        ("Variant per second", Right),
        ("Baseline per unit", Right),
        ("Variant per unit", Right),
        ("Unit", Left),
    ];
    blocks.extend(table(columns, rows));
    let mut key = format!(
        "These are {}. A slower variant does less work in a second, and so may switch less: \
         compare the switches for each unit of work.",
        noun(kind)
    );
    let dom0_shares = comparison
        .primaries()
        .filter_map(|row| row.sides.baseline.dom0_share);
    if let Some(most) = dom0_shares.reduce(f64::max) {
        key += &format!(
            " dom0's share of the baseline's host switches is at most {}.",
            percent(most)
        );
    }
    blocks.push(Block::Paragraph(key));
    blocks.extend(super::cpu_time::neighbours(comparison));
    blocks.extend(
        comparison
            .correlation
            .as_ref()
            .map(finding)
            .map(Block::Paragraph),
    );
    blocks
}

/// The switches of the correlation; with probes alone, the best one known.
fn kind(analysis: &Analysis, comparison: &VariantComparison) -> Option<SwitchKind> {
    let candidates: &[SwitchKind] = match &comparison.correlation {
        Some(correlation) => return Some(correlation.against),
        None if analysis.dataset.no_hypervisor => &[SwitchKind::Task],
        None => &[SwitchKind::Guest, SwitchKind::Host],
    };
    let sides = comparison.primaries().flat_map(|row| row.sides.both());
    let known = |&kind: &SwitchKind| {
        sides
            .clone()
            .any(|side| side.switches(kind).per_second.is_some())
    };
    candidates.iter().copied().find(known)
}

/// The statistic, then a plain sentence that claims no more than it shows.
pub fn finding(correlation: &Correlation) -> String {
    let points = count(correlation.points.len(), "workload");
    let mut text = String::new();
    if let Some(test) = correlation.test {
        text += &format!(
            "Slowdown against the baseline's {} a second: Spearman {:.3}, {}",
            noun(correlation.against),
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
            format!("With {points}, nothing can be said of a link {between}; that takes six.")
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
