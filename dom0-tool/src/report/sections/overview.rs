//! Several variants at a glance: ranked, against each workload, and by the options they cross.

use itertools::Itertools;

use super::headline::{largest, other_metrics, small_but_real, verdict_of};
use super::verdicts::{GEOMEAN, in_percent, judged};
use super::{label, ranking, verdicts};
use crate::analysis::{
    Analysis, Comparison, Effect, Estimate, Judgement, VariantComparison, Verdict, group_by,
};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, Heat, HeatMap, UNKNOWN, or_unknown, table};
use crate::report::numbers::{change, count};

/// A variant, and the one figure that it is ranked by.
struct Ranked<'c, 'a> {
    comparison: &'c VariantComparison<'a>,
    estimate: Option<Estimate>,
    judgement: Option<Judgement>,
}

/// The row that stands for all where there is no geometric mean: the first workload's, or else the
/// first probe's.
fn stand_in(analysis: &Analysis) -> Option<usize> {
    let has_means = analysis
        .variant_comparisons
        .iter()
        .any(|it| it.geomean.is_some());
    let rows = analysis.series.iter().map(|series| &series.key).enumerate();
    let primaries = rows.filter(|(_, key)| key.primary && !has_means);
    Some(
        primaries
            .min_by_key(|(_, key)| (key.artefact, !key.summarised()))?
            .0,
    )
}

/// The slowest first.
fn ranked<'c, 'a>(analysis: &'c Analysis<'a>) -> Vec<Ranked<'c, 'a>> {
    let stand_in = stand_in(analysis);
    let each = analysis.variant_comparisons.iter().map(|comparison| {
        let row = stand_in.map(|row| &comparison.comparisons[row]);
        let mean = comparison.geomean.as_ref();
        Ranked {
            comparison,
            estimate: mean
                .map(|it| it.estimate)
                .or(row.and_then(|it| it.estimate)),
            judgement: mean
                .and_then(|it| it.judgement)
                .or(row.and_then(|it| it.judgement)),
        }
    });
    let log = |it: &Ranked| it.estimate.map_or(f64::NEG_INFINITY, |it| it.log);
    each.sorted_by(|a, b| log(b).total_cmp(&log(a))).collect()
}

fn measure(analysis: &Analysis) -> String {
    match stand_in(analysis) {
        Some(row) => analysis.series[row].key.workload.into(),
        None => format!("the {GEOMEAN}"),
    }
}

fn proven<'c, 'a>(
    comparison: &'c VariantComparison<'a>,
    verdict: Verdict,
) -> impl Iterator<Item = &'c Comparison<'a>> {
    comparison
        .primaries()
        .filter(move |row| verdict_of(row) == Some(verdict))
}

/// The variant with the largest proven change, in which to look for where a cost went.
pub fn most_changed<'c, 'a>(analysis: &'c Analysis<'a>) -> Option<&'c VariantComparison<'a>> {
    let rows = analysis
        .variant_comparisons
        .iter()
        .flat_map(|it| proven(it, Verdict::Slower).chain(proven(it, Verdict::Faster)));
    let variant = largest(rows).map(|(row, _)| row.variant);
    let found = analysis
        .variant_comparisons
        .iter()
        .find(|it| Some(it.variant) == variant);
    found.or(analysis.variant_comparisons.first())
}

/// For all the variants together. It leaves out no kind of change that is proven.
pub fn answer(analysis: &Analysis) -> String {
    let first = match ranking::answer(analysis) {
        // Leaving a mitigation out should slow nothing.
        Some(answer) => [answer]
            .into_iter()
            .chain(moved(analysis, Verdict::Slower, "slower"))
            .join(" "),
        None => of_workloads(analysis),
    };
    let all = analysis.variant_comparisons.iter();
    let lesser = [
        (
            "Proven too",
            "other metric",
            all.clone().flat_map(other_metrics).collect_vec(),
        ),
        (
            "Small but real",
            "change",
            all.flat_map(small_but_real).collect_vec(),
        ),
    ];
    let lesser = lesser.into_iter().filter_map(|(what, noun, rows)| {
        let (row, slowdown) = largest(rows.iter().copied())?;
        Some(format!(
            "{what}: {}, at most {} ({} under {}).",
            count(rows.len(), noun),
            change(slowdown - 1.0),
            label(&row.key),
            row.variant
        ))
    });
    let idle = analysis
        .variant_comparisons
        .iter()
        .filter(|it| it.is_not_exercised());
    let idle = idle.map(|comparison| comparison.variant).join(", ");
    let idle = (!idle.is_empty())
        .then(|| format!("Not exercised, since none of the changed code ran: {idle}."));
    [first].into_iter().chain(lesser).chain(idle).join(" ")
}

fn moved(analysis: &Analysis, verdict: Verdict, word: &str) -> Option<String> {
    let (all, baseline) = (&analysis.variant_comparisons, analysis.baseline);
    let (row, slowdown) = largest(all.iter().flat_map(|it| proven(it, verdict)))?;
    let variants = all
        .iter()
        .filter(|it| proven(it, verdict).next().is_some())
        .count();
    Some(format!(
        "{variants} of {} variants {} {word} than {baseline} on some workload, at most {} ({} under {}).",
        all.len(),
        if variants == 1 { "is" } else { "are" },
        change(slowdown - 1.0),
        row.key.workload,
        row.variant
    ))
}

fn of_workloads(analysis: &Analysis) -> String {
    let (all, baseline) = (&analysis.variant_comparisons, analysis.baseline);
    let moved = [(Verdict::Slower, "slower"), (Verdict::Faster, "faster")]
        .map(|(verdict, word)| moved(analysis, verdict, word));
    let lost_runs = analysis.dataset.failures().count() + analysis.dataset.saturations().count();
    let verdicts = || {
        all.iter()
            .flat_map(VariantComparison::primaries)
            .map(verdict_of)
    };
    let has_moved = |it: &Ranked| {
        it.judgement
            .is_some_and(|it| matches!(it.verdict, Verdict::Slower | Verdict::Faster))
    };
    match moved.into_iter().flatten().join(" ") {
        some if !some.is_empty() => some,
        _ if verdicts().all(|it| it.is_none()) && lost_runs > 0 => {
            format!(
                "No verdicts: they take figures from two boots of each variant, and {} failed or saturated.",
                count(lost_runs, "run")
            )
        }
        _ if all
            .iter()
            .flat_map(VariantComparison::primaries)
            .all(|row| row.key.artefact) =>
        {
            "No verdicts: the lab has no estimate of cycles for these workloads.".into()
        }
        _ if verdicts().all(|it| it.is_none()) => {
            "No verdicts: they take two boots of each variant, with the same workloads.".into()
        }
        _ if verdicts().all(|it| it == Some(Verdict::Within)) => format!(
            "Every variant is within {} of {baseline} on every workload.",
            analysis.margin
        ),
        _ => match ranked(analysis)
            .into_iter()
            .filter(has_moved)
            .map(|it| it.comparison.variant)
            .join(", ")
        {
            none if none.is_empty() => format!(
                "No variant is shown to be slower or faster than {baseline} on any workload."
            ),
            some => format!(
                "No one workload is shown to change, but taken together they do under {some}."
            ),
        },
    }
}

/// The ranked table and the heat map.
pub fn tables(analysis: &Analysis) -> Vec<Block> {
    let ranked = ranked(analysis);
    let covered = |it: &Ranked| Some(it.comparison.geomean.as_ref()?.workloads);
    let most = ranked.iter().filter_map(covered).max().unwrap_or(0);
    let rows = (1..).zip(&ranked).map(|(rank, it): (usize, _)| {
        let [slowdown, interval] = in_percent(it.estimate);
        let fewer = covered(it).filter(|&some| some < most);
        let fewer = fewer
            .map(|some| format!(", on {some} of {most} workloads"))
            .unwrap_or_default();
        let verdict = match stand_in(analysis).map(|row| &it.comparison.comparisons[row]) {
            Some(row) if row.key.artefact => Some(verdicts::verdict(row, analysis.margin)),
            _ => (it.estimate).map(|_| judged(it.judgement, analysis.margin) + &fewer),
        };
        [
            format!("#{rank}"),
            it.comparison.variant.into(),
            slowdown,
            interval,
            or_unknown(verdict),
        ]
    });
    let columns = [
        ("", Right),
        ("Variant", Left),
        ("Slowdown", Right),
        ("95% interval", Right),
        ("Verdict", Left),
    ];
    let mut blocks = Vec::from_iter(table(columns, rows));

    let primaries = analysis
        .series
        .iter()
        .enumerate()
        .filter(|(_, it)| it.key.primary);
    let rows = primaries.map(|(row, series)| {
        let cells = ranked
            .iter()
            .map(|it| heat(&it.comparison.comparisons[row]));
        (label(&series.key), cells.collect())
    });
    blocks.push(Block::HeatMap(HeatMap {
        variants: ranked
            .iter()
            .map(|it| it.comparison.variant.into())
            .collect(),
        rows: rows.collect(),
    }));
    blocks.push(Block::Paragraph(format!(
        "Against {}, ranked by {}. A bare figure is a proven change; ~ is within {}, and ? is undecided.",
        analysis.baseline,
        measure(analysis),
        analysis.margin
    )));
    blocks
}

fn heat(row: &Comparison) -> Heat {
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
    Heat {
        text,
        proven: row.slowdown().filter(|_| mark.is_empty()),
    }
}

/// Nothing, unless lists of options were crossed. In `brief`, each option has its first row and the
/// row of its largest proven change, and a range only where that is wider than the margin.
pub fn effects(analysis: &Analysis, brief: bool) -> Vec<Block> {
    fn name(option: &str) -> &str {
        if option.is_empty() {
            "no option"
        } else {
            option
        }
    }
    let has_range = |it: &Effect| !brief || it.range[1] / it.range[0] > analysis.margin.ratio();
    let by_option = group_by(&analysis.effects, |it| (it.option, it.against));
    let rows = by_option.iter().flat_map(|(&(option, _), effects)| {
        let is_proven = |it: &&&Effect| {
            it.judgement
                .is_some_and(|it| matches!(it.verdict, Verdict::Slower | Verdict::Faster))
        };
        let most = effects
            .iter()
            .filter(is_proven)
            .max_by(|a, b| a.estimate.log.abs().total_cmp(&b.estimate.log.abs()));
        let shown = effects.iter().enumerate().filter(move |(place, it)| {
            !brief || *place == 0 || most.is_some_and(|most| most.workload == it.workload)
        });
        shown.map(move |(place, effect)| {
            let [slowdown, interval] = in_percent(Some(effect.estimate));
            let range = effect.range.map(|it| change(it - 1.0)).join(" to ");
            [
                if place == 0 { name(option) } else { "" }.into(),
                effect.workload.unwrap_or(GEOMEAN).into(),
                slowdown,
                interval,
                if has_range(effect) {
                    range
                } else {
                    UNKNOWN.into()
                },
                judged(effect.judgement, analysis.margin),
            ]
        })
    });
    let columns = [
        ("Option", Left),
        ("Workload", Left),
        ("Slowdown", Right),
        ("95% interval", Right),
        ("Range", Right),
        ("Verdict", Left),
    ];
    let Some(table) = table(columns, rows) else {
        return Vec::new();
    };
    let mut key = format!(
        "Each option is set against the baseline's choice from its list ({}), averaged over the other lists.",
        by_option
            .keys()
            .map(|(_, against)| name(against))
            .unique()
            .join("; ")
    );
    if analysis.effects.iter().any(has_range) {
        key += " The range is over those: where it is much wider than the interval, the option's cost depends on the others.";
    }
    vec![table, Block::Paragraph(key)]
}

/// What opens a report of several variants.
pub fn section(analysis: &Analysis) -> Vec<Block> {
    if analysis.variant_comparisons.len() < 2 {
        return Vec::new();
    }
    let mut blocks = vec![Block::Heading("Variants ranked".into())];
    // The mitigations' own section has given their answer.
    blocks.extend(
        analysis
            .rankings
            .is_empty()
            .then(|| Block::Paragraph(answer(analysis))),
    );
    blocks.extend(tables(analysis));
    blocks.extend(effects_section(analysis));
    blocks
}

pub fn effects_section(analysis: &Analysis) -> Vec<Block> {
    let mut blocks = effects(analysis, false);
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("Each option's own effect".into()));
    }
    blocks
}
