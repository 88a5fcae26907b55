//! Compares several variants at once: a ranking, a heat map, and the effect of each crossed option.

use itertools::{Itertools, chain};

use super::{Report, ranking};
use crate::analysis::{
    Analysis, Comparison, Effect, Estimate, Judgement, VariantComparison, Verdict, group_by,
};
use crate::report::changes::{
    changed_secondary_metrics, is_proven, largest, small_but_real, verdict_of,
};
use crate::report::document::{Block, Document, HeatCell, HeatMap};
use crate::report::labels::{GEOMEAN, row_name};
use crate::report::numbers::{change, count, interval_percents, range, slowdown_percent};
use crate::report::table::{Table, UNKNOWN};
use crate::report::verdict::{judgement_text, row_verdict};

pub fn section(doc: &mut Document, &Report { analysis, .. }: &Report) {
    if analysis.variant_comparisons.len() > 1 {
        doc.section("Variants ranked", |doc| {
            // If mitigations are ranked, the previous section has already given the answer.
            doc.paragraphs(analysis.rankings.is_empty().then(|| answer(analysis)));
            tables(doc, analysis);
        });
    }
}

pub fn effects_section(doc: &mut Document, &Report { analysis, .. }: &Report) {
    doc.section("The effect of each option", |doc| {
        effects(doc, analysis, false)
    });
}

/// A variant, with the estimate by which it is ranked.
struct Ranked<'a> {
    comparison: &'a VariantComparison<'a>,
    estimate: Option<Estimate>,
    judgement: Option<Judgement>,
}

/// Chooses the row to rank by if no variant has a geometric mean: that of the first workload, or
/// else that of the first probe.
fn fallback_row(analysis: &Analysis) -> Option<usize> {
    let has_means = analysis
        .variant_comparisons
        .iter()
        .any(|it| it.geomean.is_some());
    let rows = analysis.series.iter().map(|series| &series.key).enumerate();
    let primaries = rows.filter(|(_, key)| key.primary && !has_means);
    let (row, _) = primaries.min_by_key(|(_, key)| (key.artefact, !key.summarised()))?;
    Some(row)
}

/// Returns the variants, slowest first.
fn ranked<'a>(analysis: &'a Analysis) -> Vec<Ranked<'a>> {
    let fallback = fallback_row(analysis);
    let variants = analysis.variant_comparisons.iter().map(|comparison| {
        let row = fallback.map(|row| &comparison.comparisons[row]);
        let (estimate, judgement) = match &comparison.geomean {
            Some(mean) => (Some(mean.estimate), mean.judgement),
            None => row.map_or((None, None), |row| (row.estimate, row.judgement)),
        };
        Ranked {
            comparison,
            estimate,
            judgement,
        }
    });
    let log = |it: &Ranked| it.estimate.map_or(f64::NEG_INFINITY, |it| it.log);
    variants
        .sorted_by(|a, b| log(b).total_cmp(&log(a)))
        .collect()
}

/// Returns the primary rows of every variant.
fn all_primaries<'a>(analysis: &'a Analysis) -> impl Iterator<Item = &'a Comparison<'a>> {
    analysis
        .variant_comparisons
        .iter()
        .flat_map(|it| it.primaries())
}

/// Returns the variant with the largest proven change, or else the first variant.
pub fn most_changed<'a>(analysis: &'a Analysis) -> Option<&'a VariantComparison<'a>> {
    let proven = all_primaries(analysis).filter(|row| is_proven(row.judgement));
    let variant = largest(proven).map(|(row, _)| row.variant);
    let all = analysis.variant_comparisons.iter();
    all.find_or_first(|it| Some(it.variant) == variant)
}

/// Summarises all the variants in a few sentences that mention every kind of proven change.
pub fn answer(analysis: &Analysis) -> String {
    let mut sentences = match ranking::answer(analysis) {
        // Disabling a mitigation should slow nothing down, so any slowdown is worth mentioning.
        Some(answer) => chain(
            [answer],
            count_variants(analysis, Verdict::Slower, "slower"),
        )
        .collect(),
        None => vec![workloads_answer(analysis)],
    };
    let all = analysis.variant_comparisons.iter();
    let secondary = all
        .clone()
        .flat_map(changed_secondary_metrics)
        .collect_vec();
    let small = all.clone().flat_map(small_but_real).collect_vec();
    for (label, noun, rows) in [
        ("Also changed", "other metric", secondary),
        ("Small but real", "change", small),
    ] {
        if let Some(size) = largest_change(rows.iter().copied()) {
            sentences.push(format!("{label}: {}, {size}.", count(rows.len(), noun)));
        }
    }
    let not_exercised = all
        .filter(|it| it.is_not_exercised())
        .map(|it| it.variant)
        .join(", ");
    if !not_exercised.is_empty() {
        sentences.push(format!(
            "Not exercised, since none of the changed code ran: {not_exercised}."
        ));
    }
    sentences.join(" ")
}

/// Returns a phrase such as `at most +50.3% (hackbench under xpti-on)`.
fn largest_change<'a>(rows: impl Iterator<Item = &'a Comparison<'a>>) -> Option<String> {
    let (row, slowdown) = largest(rows)?;
    let (size, name) = (change(slowdown - 1.0), row_name(&row.key));
    Some(format!("at most {size} ({name} under {})", row.variant))
}

/// Says how many variants have `verdict` on some workload. Returns `None` if no variant has.
fn count_variants(analysis: &Analysis, verdict: Verdict, direction: &str) -> Option<String> {
    let rows = || all_primaries(analysis).filter(|row| verdict_of(row) == Some(verdict));
    let variants = rows().unique_by(|row| row.variant).count();
    Some(format!(
        "{variants} of {} variants {} {direction} than {} on some workload, {}.",
        analysis.variant_comparisons.len(),
        if variants == 1 { "is" } else { "are" },
        analysis.baseline,
        largest_change(rows())?
    ))
}

fn workloads_answer(analysis: &Analysis) -> String {
    let (baseline, margin, dataset) = (analysis.baseline, analysis.margin, analysis.dataset);
    let slower = count_variants(analysis, Verdict::Slower, "slower");
    let faster = count_variants(analysis, Verdict::Faster, "faster");
    let every_verdict_is = |verdict| all_primaries(analysis).all(|row| verdict_of(row) == verdict);
    let lost_runs = dataset.failures().count() + dataset.saturations().count();
    let changed_overall = (ranked(analysis).into_iter())
        .filter(|it| is_proven(it.judgement))
        .map(|it| it.comparison.variant)
        .join(", ");
    if slower.is_some() || faster.is_some() {
        chain(slower, faster).join(" ")
    } else if every_verdict_is(None) && lost_runs > 0 {
        let runs = count(lost_runs, "run");
        format!(
            "No verdicts: a verdict needs results from two boots of each variant, and {runs} failed or saturated."
        )
    } else if all_primaries(analysis).all(|row| row.key.artefact) {
        "No verdicts: the lab has no estimate of cycles for these workloads.".into()
    } else if every_verdict_is(None) {
        "No verdicts: a verdict needs two boots of each variant, with the same workloads.".into()
    } else if every_verdict_is(Some(Verdict::Within)) {
        format!("Every variant is within {margin} of {baseline} on every workload.")
    } else if changed_overall.is_empty() {
        format!("No variant is shown to be slower or faster than {baseline} on any workload.")
    } else {
        format!(
            "No single workload is shown to change, but their geometric mean changes under {changed_overall}."
        )
    }
}

/// Writes the table of ranked variants and the heat map, and explains how to read them.
pub fn tables(doc: &mut Document, analysis: &Analysis) {
    let ranked = ranked(analysis);
    doc.table(ranked_table(analysis, &ranked));
    let series = analysis.series.iter().enumerate();
    let rows = series
        .filter(|(_, it)| it.key.primary)
        .map(|(row, series)| {
            let cells = ranked.iter().map(|it| &it.comparison.comparisons[row]);
            (row_name(&series.key), cells.map(heat_cell).collect())
        });
    let variants = ranked.iter().map(|it| it.comparison.variant.into());
    doc.push(Block::HeatMap(HeatMap {
        variants: variants.collect(),
        rows: rows.collect(),
    }));
    let ranked_by = match fallback_row(analysis) {
        Some(row) => analysis.series[row].key.workload.into(),
        None => format!("the {GEOMEAN}"),
    };
    doc.paragraph(format!(
        "Variants are compared with {} and ranked by {ranked_by}. An unmarked figure is a proven change, ~ means within {}, and ? means undecided.",
        analysis.baseline, analysis.margin
    ));
}

fn ranked_table(analysis: &Analysis, ranked: &[Ranked]) -> Table {
    let workloads_in_mean = |it: &Ranked| Some(it.comparison.geomean.as_ref()?.workloads);
    let all = ranked
        .iter()
        .filter_map(workloads_in_mean)
        .max()
        .unwrap_or(0);
    let verdict = |it: &Ranked| {
        let coverage = match workloads_in_mean(it) {
            Some(some) if some < all => format!(", on {some} of {all} workloads"),
            _ => String::new(),
        };
        match fallback_row(analysis).map(|row| &it.comparison.comparisons[row]) {
            Some(row) if row.key.artefact => Some(row_verdict(row, analysis.margin)),
            _ => (it.estimate).map(|_| judgement_text(it.judgement, analysis.margin) + &coverage),
        }
    };
    Table::of((1_usize..).zip(ranked))
        .number("", |(rank, _)| format!("#{rank}"))
        .text("Variant", |(_, it)| it.comparison.variant)
        .number("Slowdown", |(_, it)| slowdown_percent(it.estimate))
        .number("95% interval", |(_, it)| interval_percents(it.estimate))
        .text("Verdict", |(_, it)| verdict(it))
        .build()
}

fn heat_cell(row: &Comparison) -> HeatCell {
    let mark = match verdict_of(row) {
        Some(Verdict::Slower | Verdict::Faster) => "",
        Some(Verdict::Within) => "~",
        Some(Verdict::Inconclusive) | None => "?",
    };
    let sides = row.sides.both();
    let text = match row.slowdown() {
        Some(slowdown) => format!("{mark}{}", change(slowdown - 1.0)),
        None if sides.iter().any(|it| it.saturated_at.is_some()) => "saturated".into(),
        None if sides.iter().any(|it| it.failures > 0) => "failed".into(),
        None => UNKNOWN.into(),
    };
    let proven = row.slowdown().filter(|_| is_proven(row.judgement));
    HeatCell { text, proven }
}

/// Writes the effect of each option, if the matrix crossed lists of options.
///
/// The `brief` form gives each option only its first row and the row of its largest proven change.
/// It also omits ranges that are narrower than the margin.
pub fn effects(doc: &mut Document, analysis: &Analysis, brief: bool) {
    if analysis.effects.is_empty() {
        return;
    }
    let shows_range = |it: &Effect| !brief || it.range[1] / it.range[0] > analysis.margin.ratio();
    let by_option = group_by(&analysis.effects, |it| (it.option, it.against));
    let mut rows = Vec::new();
    for (&(option, _), effects) in &by_option {
        let proven = effects.iter().filter(|it| is_proven(it.judgement));
        let largest = proven.max_by(|a, b| a.estimate.log.abs().total_cmp(&b.estimate.log.abs()));
        let is_largest =
            |effect: &&&Effect| largest.is_some_and(|it| it.workload == effect.workload);
        let others = effects[1..].iter().filter(|it| !brief || is_largest(it));
        rows.push((option_name(option), effects[0]));
        rows.extend(others.map(|&effect| ("", effect)));
    }
    let ends = |it: &Effect| shows_range(it).then(|| it.range.map(|end| end - 1.0));
    let table = Table::of(rows)
        .text("Option", |(option, _)| option)
        .text("Workload", |(_, it)| it.workload.unwrap_or(GEOMEAN))
        .number("Slowdown", |(_, it)| slowdown_percent(Some(it.estimate)))
        .number("95% interval", |(_, it)| {
            interval_percents(Some(it.estimate))
        })
        .number("Range", |(_, it)| range(ends(it), change))
        .text("Verdict", |(_, it)| {
            judgement_text(it.judgement, analysis.margin)
        });
    doc.table(table.build());
    let baseline_choices = by_option.keys().map(|(_, against)| option_name(against));
    let mut text = format!(
        "Each option is compared with the baseline's choice from the same list ({}), averaged over the choices from the other lists.",
        baseline_choices.unique().join("; ")
    );
    if analysis.effects.iter().any(shows_range) {
        text += " The range is taken over those choices. If it is much wider than the interval, the option's cost depends on the other options.";
    }
    doc.paragraph(text);
}

fn option_name(option: &str) -> &str {
    match option {
        "" => "no option",
        _ => option,
    }
}
