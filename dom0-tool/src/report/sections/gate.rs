//! Why the CI gate passed or failed, and how much a pass is worth.

use super::{listed, verdicts};
use crate::analysis::{Analysis, Gate, GateOutcome, GatedRow};
use crate::report::document::{Block, printable};
use crate::report::numbers::{self, count, p_value, percent_at_most, ratio};

/// Nothing, unless the user asked for a gate.
pub fn gate(analysis: &Analysis, gate: &Gate) -> Vec<Block> {
    let mut blocks = findings(analysis, gate);
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("Gate".into()));
    }
    blocks
}

/// The same as lines, for stderr.
pub fn gate_findings(analysis: &Analysis, gate: &Gate) -> Vec<String> {
    let lines = findings(analysis, gate)
        .into_iter()
        .flat_map(|block| match block {
            Block::Paragraph(text) => vec![text],
            Block::List(items) => items.iter().map(|item| format!("  {item}")).collect(),
            _ => Vec::new(),
        });
    lines.map(|line| printable(&line)).collect()
}

pub(super) fn findings(analysis: &Analysis, gate: &Gate) -> Vec<Block> {
    let Some(outcome) = gate.outcome() else {
        return Vec::new();
    };
    let (margin, rules) = (analysis.margin, gate.rules);
    let rows = |introduction: &str, wanted: fn(&GatedRow) -> bool| {
        let rows: Vec<_> = gate.rows.iter().filter(|row| wanted(row)).collect();
        listed(
            introduction,
            rows.into_iter().map(|row| describe(row, analysis)),
        )
    };
    let say = |text: &str| vec![Block::Paragraph(text.into())];
    let slower = format!("slower by more than {margin}, after Holm's correction");
    let mut blocks = match outcome {
        GateOutcome::Undecided if analysis.dataset.interim => {
            return say("Gate undecided: the plan is not finished. Finish it with `resume`.");
        }
        GateOutcome::Undecided if gate.rows.is_empty() => {
            return say("Gate undecided: there is nothing to compare.");
        }
        GateOutcome::Undecided => {
            let why = "Gate undecided. These rows have no verdict, which takes two good boots of each variant:";
            let mut blocks = rows(why, |row| row.p.is_none());
            blocks.extend(rows(&format!("These are {slower}:"), |row| row.regressed()));
            return blocks;
        }
        GateOutcome::Regression => {
            return rows(&format!("Gate failed. These rows are {slower}:"), |row| {
                row.regressed()
            });
        }
        GateOutcome::NotWithin => {
            let why =
                format!("Gate failed. These rows are not shown to be at most {margin} slower:");
            rows(&why, |row| !row.no_slower)
        }
        GateOutcome::Inconclusive => {
            let why = format!(
                "Gate inconclusive. These rows are estimated to be over {margin} slower, which is neither \
                 shown nor ruled out. Measure more boots, or pass them with --allow-inconclusive:"
            );
            rows(&why, |row| row.is_inconclusive())
        }
        GateOutcome::Passed if rules.require_within => say(&format!(
            "Gate passed: every row is shown to be at most {margin} slower."
        )),
        GateOutcome::Passed => say(&format!(
            "Gate passed: in {}, none is shown to be {slower}. That does not show that there is \
             no slowdown; --require-within asks for that.",
            count(gate.rows.len(), "row")
        )),
    };
    blocks.extend(
        power(gate)
            .filter(|_| rules.fail_on_regression)
            .map(Block::Paragraph),
    );
    blocks
}

fn name(row: &GatedRow) -> String {
    format!(
        "{} under {}",
        row.comparison.key.workload, row.comparison.variant
    )
}

fn describe(row: &GatedRow, analysis: &Analysis) -> String {
    let comparison = row.comparison;
    match (comparison.slowdown(), comparison.interval(), row.adjusted_p) {
        (Some(slowdown), Some(interval), Some(p)) => {
            let why = match row.regressed() {
                true => format!("adjusted {}", p_value(p)),
                false if comparison.uneven_failures() => "one side failed more often".into(),
                false => verdicts::verdict(comparison, analysis.margin),
            };
            let interval = numbers::interval(&interval);
            format!("{}: {} ({interval}), {why}", name(row), ratio(slowdown))
        }
        _ => format!(
            "{}: {}",
            name(row),
            verdicts::one_line(comparison, analysis.margin)
        ),
    }
}

fn power(gate: &Gate) -> Option<String> {
    let rows = gate
        .rows
        .iter()
        .filter_map(|row| Some((row.detectable?, row)));
    let best = rows.clone().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let worst = rows.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let [best, worst] = [best, worst]
        .map(|(slowdown, row)| format!("{} for {}", percent_at_most(slowdown - 1.0), name(row)));
    let range = if best == worst {
        best
    } else {
        format!("from {best} to {worst}")
    };
    Some(format!(
        "The smallest slowdown that this run could have caught, four times in five, is {range}."
    ))
}
