//! The result at the top of the HTML page, and the interim result of a run in progress.

use super::{Report, costs, headline, overview, profile, verdicts};
use crate::report::document::{Block, Document};
use crate::report::labels::comparison_title;

pub fn answer(doc: &mut Document, &Report { analysis, .. }: &Report) {
    match &analysis.variant_comparisons[..] {
        [] => {}
        [only] => {
            doc.push(Block::Answer(headline::answer(analysis, only)));
            doc.paragraphs(profile::answer(only));
            doc.paragraphs(costs::answer_with_driver(analysis, only));
        }
        _ => {
            doc.push(Block::Answer(overview::answer(analysis)));
            overview::tables(doc, analysis);
        }
    }
}

pub fn interim_slowdowns(doc: &mut Document, &Report { analysis, .. }: &Report) {
    match &analysis.variant_comparisons[..] {
        [] => {}
        [only] => doc.section(comparison_title(analysis, only), |doc| {
            verdicts::primary_metrics(doc, analysis, only);
        }),
        _ => overview::tables(doc, analysis),
    }
}
