//! The wording of verdicts, and the summary rows that the tables and the forest plot share.

use itertools::Itertools;

use super::changes::depends_on_cpu;
use super::labels::{GEOMEAN, row_name};
use super::numbers::{digits, interval, per_unit, slowdown};
use crate::analysis::{
    BootsNeeded, Comparison, Estimate, Judgement, Margin, PriceRange, Undecided, VariantComparison,
    Verdict,
};

/// If a verdict would need more boots than this, the report advises reducing the noise instead.
pub const MAX_ADVISED_BOOTS: usize = 30;
/// The most events that are named to explain why a slowdown depends on the CPU.
const MAX_EVENTS: usize = 3;

/// One metric of one workload, or the geometric mean of the workloads.
pub struct SummaryRow {
    pub name: String,
    pub estimate: Option<Estimate>,
    pub judgement: Option<Judgement>,
    pub price_range: Option<PriceRange>,
    pub with_pcid: Option<Estimate>,
    pub verdict: String,
    pub is_mean: bool,
    pub is_artefact: bool,
}

impl SummaryRow {
    pub fn new(row: &Comparison, margin: Margin) -> Self {
        Self {
            name: row_name(&row.key),
            estimate: row.estimate,
            judgement: row.judgement,
            price_range: row.price_range,
            with_pcid: row.with_pcid,
            verdict: row_verdict(row, margin),
            is_mean: false,
            is_artefact: row.key.artefact,
        }
    }
}

/// Returns a row for each workload's primary metric, and then one for their geometric mean.
pub fn summary_rows(comparison: &VariantComparison, margin: Margin) -> Vec<SummaryRow> {
    let mean = comparison.geomean.iter().map(|mean| SummaryRow {
        name: GEOMEAN.into(),
        estimate: Some(mean.estimate),
        judgement: mean.judgement,
        price_range: mean.price_range,
        with_pcid: mean.with_pcid,
        verdict: match mean.judgement {
            None if mean.boots_missing_a_workload > 0 => "none: boots lack workloads".into(),
            judgement => judgement_text(judgement, margin),
        },
        is_mean: true,
        is_artefact: false,
    });
    let workloads = comparison
        .primaries()
        .map(|row| SummaryRow::new(row, margin));
    workloads.chain(mean).collect()
}

/// Returns a row's verdict with its qualifiers, or the reason why the row has no verdict.
pub fn row_verdict(row: &Comparison, margin: Margin) -> String {
    let mut empty_sides = row.sides.both().into_iter().filter(|side| side.boots == 0);
    match (row.estimate, row.saturated_at()) {
        _ if row.key.artefact => "none: an artefact of the lab".into(),
        (Some(_), _) => judgement_text(row.judgement, margin),
        (None, Some(rate)) => format!("none: saturated at {} requests a second", digits(rate, 3)),
        _ if empty_sides.clone().any(|side| side.failures > 0) => "none: the runs failed".into(),
        _ if empty_sides.next().is_some() => "none: no samples".into(),
        _ => "none: no host has both variants".into(),
    }
}

/// Returns the verdict on an estimate. An estimate has no judgement if a side has only one boot.
pub fn judgement_text(judgement: Option<Judgement>, margin: Margin) -> String {
    let Some(judgement) = judgement else {
        return "none: one boot".into();
    };
    match judgement.verdict {
        Verdict::Slower if judgement.beyond_margin => format!("slower by over {margin}"),
        Verdict::Faster if judgement.beyond_margin => format!("faster by over {margin}"),
        Verdict::Slower => "slower".into(),
        Verdict::Faster => "faster".into(),
        Verdict::Within if judgement.small_but_real => format!("within {margin}, small but real"),
        Verdict::Within => format!("within {margin}"),
        Verdict::Inconclusive => match (
            judgement.undecided,
            judgement.boots_needed.map(advised_boots),
        ) {
            (Some(Undecided::NotExercised), _) => "not exercised".into(),
            (Some(Undecided::DependsOnCpu), _) => "depends on the CPU".into(),
            _ if judgement.withheld.is_some() => "inconclusive: one side failed more often".into(),
            (_, Some(Some(boots))) => format!("inconclusive: needs {boots} boots"),
            (_, Some(None)) => "inconclusive: this set-up cannot decide".into(),
            (_, None) => "inconclusive: values have too few digits".into(),
        },
    }
}

/// Returns the number of boots to advise, or `None` if it exceeds [`MAX_ADVISED_BOOTS`].
pub fn advised_boots(needed: BootsNeeded) -> Option<usize> {
    match needed {
        BootsNeeded::About(boots @ ..=MAX_ADVISED_BOOTS) => Some(boots),
        BootsNeeded::About(_) | BootsNeeded::Over(_) => None,
    }
}

/// Returns a row's slowdown, interval and verdict on one line.
pub fn one_line(row: &Comparison, margin: Margin) -> String {
    let mut line = String::new();
    if let Some(ratio) = row.slowdown() {
        line += &format!("slowdown {}, ", slowdown(ratio));
    }
    if let Some(ends) = row.interval() {
        line += &format!("95% interval {}, ", interval(&ends));
    }
    line + "verdict " + &row_verdict(row, margin)
}

/// Explains the verdict "depends on the CPU". Returns `None` for any other verdict.
pub fn explain_cpu_dependence(row: &Comparison) -> Option<String> {
    let range = row.price_range.filter(|_| depends_on_cpu(row))?;
    let [least, greatest] = range.slowdowns().map(slowdown);
    let events = row
        .moved_events
        .iter()
        .take(MAX_EVENTS)
        .map(|&(event, added)| {
            let direction = if added > 0.0 { "more" } else { "fewer" };
            format!(
                "{} {direction} {}",
                per_unit(added.abs()),
                event.price().label
            )
        });
    Some(format!(
        "The slowdown of {} depends on the CPU: it is {least} to {greatest} over the price range. Each {} has {}.",
        row_name(&row.key),
        row.key.unit_of_work()?,
        events.format(", and ")
    ))
}
