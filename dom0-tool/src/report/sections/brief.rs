//! The answer on one screen: the verdicts, and where the cost went.

use itertools::Itertools;

use super::{causes, caution_texts, caveats, costs, gate, headline, overview, profile, verdicts};
use crate::analysis::{Analysis, Comparison, Gate, Margin, group_by};
use crate::report::document::Block;
use crate::report::numbers::count;

/// Warnings come first, so that a terminal with too few rows loses them and not the answer. They
/// are counted again at the end.
pub fn body(analysis: &Analysis, gate: &Gate) -> Vec<Block> {
    let mut closing = caveats(analysis)
        .into_iter()
        .map(String::from)
        .collect_vec();
    let cautions = caution_texts(analysis).into_iter().skip(closing.len());
    let mut blocks = cautions.map(Block::Caution).collect_vec();
    match &analysis.variant_comparisons[..] {
        [] => {}
        [only] => {
            blocks.push(Block::Paragraph(headline::answer(analysis, only)));
            blocks.extend(verdicts::brief_table(analysis, only));
            let sizeable = only
                .primaries()
                .filter(|row| may_pass(row, analysis.margin));
            blocks.extend(
                sizeable
                    .filter_map(causes::dependence_on_cpu)
                    .take(1)
                    .map(Block::Paragraph),
            );
        }
        _ => {
            // These tables may be longer than a screen.
            blocks.extend(overview::tables(analysis));
            blocks.extend(overview::effects(analysis, true));
            blocks.push(Block::Paragraph(overview::answer(analysis)));
        }
    }
    blocks.extend(where_it_went(analysis).map(Block::Paragraph));
    blocks.extend(gate::findings(analysis, gate));

    let shares = analysis
        .variant_comparisons
        .iter()
        .filter_map(verdicts::unseen_share);
    closing.extend(
        shares
            .reduce(f64::max)
            .map(|share| format!("A slowdown in up to {share:.0}% of boots could go unseen.")),
    );
    let troubles = [
        (analysis.warnings.len(), "warning", " above"),
        (analysis.dataset.failures().count(), "failed run", ""),
        (analysis.dataset.saturations().count(), "saturated run", ""),
    ];
    let troubles = troubles.iter().filter(|it| it.0 > 0);
    let troubles = troubles
        .map(|(some, noun, place)| count(*some, noun) + place)
        .join(", and ");
    closing.extend((!troubles.is_empty()).then(|| format!("Mind the {troubles}.")));
    blocks.extend((!closing.is_empty()).then(|| Block::Caution(closing.join(" "))));
    blocks
}

/// Whether its estimate lies beyond the margin at some prices.
fn may_pass(row: &Comparison, margin: Margin) -> bool {
    row.price_range.is_some_and(|range| {
        range.greatest.slowdown() > margin.ratio()
            || range.least.slowdown() < margin.ratio().recip()
    })
}

fn where_it_went(analysis: &Analysis) -> Option<String> {
    let comparison = overview::most_changed(analysis)?;
    let by_probes = || {
        let found = comparison
            .costs
            .as_ref()
            .filter(|it| it.driver().is_some())?;
        Some(costs::answer(analysis, comparison, found))
    };
    let by_function =
        profile::brief_answer(comparison).map(|text| match analysis.variant_comparisons.len() {
            1 => text,
            _ => format!("Under {}, {text}", comparison.variant),
        });
    by_function.or_else(by_probes)
}

/// What a reader elsewhere needs of the set-up: what the boots share, and where they differ.
pub fn setup(analysis: &Analysis) -> Option<String> {
    let boots = &analysis.dataset.boots;
    let known = |values: Vec<&str>| {
        let text = values
            .into_iter()
            .filter(|it| !it.is_empty())
            .unique()
            .join(", ");
        (!text.is_empty()).then_some(text)
    };
    let versions = known(boots.iter().map(|boot| &*boot.xen_version).collect());
    let cpus = known(boots.iter().map(|boot| &*boot.cpu).collect());
    let shared = versions
        .map(|it| format!("Xen {it}"))
        .into_iter()
        .chain(cpus)
        .join(" on ");

    let is_everywhere =
        |word: &&str| (boots.iter()).all(|boot| boot.command_line.split(' ').contains(word));
    let builds_differ = !boots.iter().map(|boot| &boot.build_id).all_equal();
    let variants = group_by(boots, |boot| &*boot.id.variant)
        .into_iter()
        .map(|(variant, boots)| {
            let words = boots.iter().flat_map(|boot| boot.command_line.split(' '));
            // A crossed variant is named by its options.
            let own =
                words.filter(|word| !is_everywhere(word) && !variant.split(' ').contains(word));
            let builds = boots
                .iter()
                .filter(|_| builds_differ)
                .map(|boot| format!("build {:.12}", boot.build_id));
            let own = own.map(String::from).chain(builds).unique().join(" ");
            let own = if own.is_empty() {
                own
            } else {
                format!(" with {own}")
            };
            format!("{variant}, {}{own}", count(boots.len(), "boot"))
        });
    let parts = [shared]
        .into_iter()
        .filter(|it| !it.is_empty())
        .chain(variants)
        .join("; ");
    (!parts.is_empty()).then(|| parts + ".")
}
