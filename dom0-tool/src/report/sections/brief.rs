//! The brief report, which fits the verdicts and their main cause on one screen.
//!
//! Warnings are printed above the result, so that a short terminal scrolls them away first. The
//! closing notice counts them, so that they are not overlooked.

use itertools::Itertools;

use super::{Report, costs, headline, notices, overview, profile, verdicts};
use crate::analysis::{Analysis, Comparison, Margin};
use crate::report::document::Document;
use crate::report::numbers::count;
use crate::report::verdict::explain_cpu_dependence;

pub fn result(doc: &mut Document, &Report { analysis, .. }: &Report) {
    match &analysis.variant_comparisons[..] {
        [] => {}
        [only] => {
            doc.paragraph(headline::answer(analysis, only));
            doc.table(verdicts::brief_table(analysis, only));
            let mut large = only
                .primaries()
                .filter(|row| may_exceed(row, analysis.margin));
            doc.paragraphs(large.find_map(explain_cpu_dependence));
        }
        _ => {
            // These tables may be longer than a screen, so the answer follows them.
            overview::tables(doc, analysis);
            overview::effects(doc, analysis, true);
            doc.paragraph(overview::answer(analysis));
        }
    }
    doc.paragraphs(main_cause(analysis));
}

/// Returns whether the row's estimate exceeds the margin anywhere in its price range.
fn may_exceed(row: &Comparison, margin: Margin) -> bool {
    row.price_range.is_some_and(|range| {
        range.greatest.slowdown() > margin.ratio()
            || range.least.slowdown() < margin.ratio().recip()
    })
}

/// Explains the largest change from its profile, or else from the probes.
fn main_cause(analysis: &Analysis) -> Option<String> {
    let comparison = overview::most_changed(analysis)?;
    match profile::brief_answer(comparison) {
        Some(text) if analysis.variant_comparisons.len() == 1 => Some(text),
        Some(text) => Some(format!("Under {}, {text}", comparison.variant)),
        None => costs::answer_with_driver(analysis, comparison),
    }
}

/// Writes the caveats, and counts the warnings and the runs that gave no sample.
pub fn closing_notice(doc: &mut Document, &Report { analysis, .. }: &Report) {
    let mut sentences = Vec::from_iter(notices::caveats(analysis).into_iter().map(String::from));
    let comparisons = analysis.variant_comparisons.iter();
    if let Some(percent) = comparisons
        .filter_map(verdicts::unseen_slow_percent)
        .reduce(f64::max)
    {
        sentences.push(format!(
            "With so few boots, a slowdown in up to {percent:.0}% of boots could go unseen."
        ));
    }
    let problems = [
        (analysis.warnings.len(), "warning", " above"),
        (analysis.dataset.failures().count(), "failed run", ""),
        (analysis.dataset.saturations().count(), "saturated run", ""),
    ];
    let problems = (problems.into_iter())
        .filter(|(number, ..)| *number > 0)
        .map(|(number, noun, suffix)| count(number, noun) + suffix)
        .join(", and ");
    if !problems.is_empty() {
        sentences.push(format!("Note the {problems}."));
    }
    doc.notices((!sentences.is_empty()).then(|| sentences.join(" ")));
}
