//! One variant's result in a few sentences, which leave out no change that is proven.

use super::label;
use crate::analysis::{Analysis, Comparison, VariantComparison, Verdict};
use crate::report::numbers::{count, percent, ratio};

type Rows<'c, 'a> = Vec<&'c Comparison<'a>>;

pub fn verdict_of(row: &Comparison) -> Option<Verdict> {
    row.judgement.map(|judgement| judgement.verdict)
}

fn with<'c, 'a>(rows: &Rows<'c, 'a>, verdict: Option<Verdict>) -> Rows<'c, 'a> {
    let rows = rows.iter().copied();
    rows.filter(|row| verdict_of(row) == verdict).collect()
}

/// The row that is furthest from no change, and its slowdown.
pub fn largest<'c, 'a>(
    rows: impl IntoIterator<Item = &'c Comparison<'a>>,
) -> Option<(&'c Comparison<'a>, f64)> {
    let slowdowns = rows
        .into_iter()
        .filter_map(|row| Some((row, row.slowdown()?)));
    slowdowns.max_by(|a, b| a.1.ln().abs().total_cmp(&b.1.ln().abs()))
}

/// `by up to 50.3% (stress-ng-msg)`, as a share of the baseline's cost in either direction.
fn size(rows: &Rows) -> String {
    let up_to = if rows.len() > 1 { "up to " } else { "" };
    largest(rows.iter().copied()).map_or_else(String::new, |(row, slowdown)| {
        format!(
            "by {up_to}{} ({})",
            percent((slowdown - 1.0).abs()),
            label(&row.key)
        )
    })
}

/// The secondary metrics that moved where their workload did not. Among many, some will exclude 1
/// by chance, so these must clear the margin.
pub fn other_metrics<'c, 'a>(comparison: &'c VariantComparison<'a>) -> Rows<'c, 'a> {
    let tells_more = |row: &&Comparison| {
        let mut primaries = comparison.primaries();
        row.judgement
            .is_some_and(|judgement| judgement.beyond_margin)
            && !primaries
                .any(|it| it.key.workload == row.key.workload && verdict_of(it) == verdict_of(row))
    };
    let others = comparison.comparisons.iter().filter(|row| !row.key.primary);
    others.filter(tells_more).collect()
}

pub fn small_but_real<'c, 'a>(comparison: &'c VariantComparison<'a>) -> Rows<'c, 'a> {
    let is_small = |row: &&Comparison| row.judgement.is_some_and(|it| it.small_but_real);
    comparison.primaries().filter(is_small).collect()
}

pub fn answer(analysis: &Analysis, comparison: &VariantComparison) -> String {
    // Probes exaggerate one cost on purpose, so they lead only when nothing else was run.
    let (mut rows, mut probes): (Rows, Rows) = comparison
        .primaries()
        .partition(|row| !row.key.role.is_probe());
    if rows.is_empty() {
        std::mem::swap(&mut rows, &mut probes);
    }
    let others = other_metrics(comparison);

    let has_moved = |row: &Comparison| row.judgement.is_some_and(|it| it.beyond_margin);
    let not_exercised = comparison.is_not_exercised().then(|| {
        format!(
            "{} is not exercised: none of the code in which it differs from {} ran in a measured window.",
            comparison.variant, analysis.baseline
        )
    });
    if let Some(sentence) = not_exercised
        .clone()
        .filter(|_| !comparison.primaries().any(has_moved))
    {
        return sentence;
    }
    let mut sentences = vec![tally(analysis, comparison, &rows)];
    sentences.extend(not_exercised);
    let moved = [(Verdict::Slower, "slower"), (Verdict::Faster, "faster")];
    for (rows, noun) in [(&probes, "probe"), (&others, "other metric")] {
        for (verdict, word) in moved {
            let rows = with(rows, Some(verdict));
            let sentence = format!(
                "It is {word} on {}, {}.",
                count(rows.len(), noun),
                size(&rows)
            );
            sentences.extend((!rows.is_empty()).then_some(sentence));
        }
    }
    let mean = comparison
        .geomean
        .as_ref()
        .and_then(|mean| Some((mean.estimate, mean.judgement?.verdict)));
    for (verdict, word) in moved
        .into_iter()
        .filter(|it| with(&rows, Some(it.0)).is_empty())
    {
        sentences.extend(mean.filter(|mean| mean.1 == verdict).map(|(estimate, _)| {
            format!(
                "Taken together, the workloads are {word} by {}.",
                percent((estimate.slowdown() - 1.0).abs())
            )
        }));
    }
    let small = small_but_real(comparison);
    sentences.extend((!small.is_empty()).then(|| {
        format!(
            "Small but real: {}, {}.",
            count(small.len(), "change"),
            size(&small)
        )
    }));
    sentences.join(" ")
}

/// How many of `rows` have each verdict.
fn tally(analysis: &Analysis, comparison: &VariantComparison, rows: &Rows) -> String {
    let (variant, baseline) = (comparison.variant, analysis.baseline);
    let unjudged = with(rows, None);
    if unjudged.len() == rows.len() {
        let slowdowns = rows
            .iter()
            .filter_map(|row| Some((row.key.workload, row.slowdown()?)));
        return match slowdowns.max_by(|a, b| a.1.total_cmp(&b.1)) {
            None => format!("No workload can be compared between {variant} and {baseline}."),
            Some(_) if rows.iter().all(|row| row.key.artefact) => format!(
                "No verdict on {variant}: the lab has no estimate of cycles for these workloads."
            ),
            Some((workload, slowdown)) => format!(
                "No verdict on {variant}: that takes two boots of each variant. The highest \
                 ratio to {baseline} is {} ({workload}).",
                ratio(slowdown)
            ),
        };
    }
    let within = format!("within {}", analysis.margin);
    let kinds = [
        (Verdict::Slower, "slower", "than"),
        (Verdict::Faster, "faster", "than"),
        (Verdict::Within, &within, "of"),
        (Verdict::Inconclusive, "inconclusive", "against"),
    ];
    let (mut first, mut rest) = (None, Vec::new());
    for (verdict, word, link) in kinds {
        let some = with(rows, Some(verdict));
        let size = matches!(verdict, Verdict::Slower | Verdict::Faster).then(|| size(&some));
        let sized = |gap| {
            size.as_ref()
                .map(|it| format!("{gap}{it}"))
                .unwrap_or_default()
        };
        match some.len() {
            0 => {}
            some if first.is_some() => rest.push(format!("{some} {word}{}", sized(" "))),
            some => {
                let all = count(rows.len(), "workload");
                first = Some(format!(
                    "{variant} is {word} {link} {baseline} on {some} of {all}{}",
                    sized(", ")
                ));
            }
        }
    }
    rest.extend((!unjudged.is_empty()).then(|| format!("{} with no verdict", unjudged.len())));
    let first = first.unwrap_or_default();
    match rest.is_empty() {
        true => first + ".",
        false => format!("{first}. The rest: {}.", rest.join(", ")),
    }
}
