//! The answer for one variant: each workload's slowdown, interval and verdict.

use itertools::Itertools;

use super::{host_name, label};
use crate::analysis::{
    Analysis, BootsNeeded, Comparison, Contrast, Estimate, Judgement, Margin, Verdict, group_by,
};
use crate::dataset::Method;
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, UNKNOWN, or_unknown, table};
use crate::report::numbers::{self, count, percent, ratio};

pub const GEOMEAN: &str = "geometric mean";

pub fn title(analysis: &Analysis, contrast: &Contrast) -> String {
    format!("{} against {}", contrast.variant, analysis.baseline)
}

pub fn section(analysis: &Analysis, contrast: &Contrast) -> Vec<Block> {
    let mut blocks = vec![
        Block::Heading(title(analysis, contrast)),
        Block::Paragraph(answer(analysis, contrast)),
    ];
    blocks.extend(primary_table(analysis, contrast));
    blocks
}

/// The result in a sentence or two.
pub fn answer(analysis: &Analysis, contrast: &Contrast) -> String {
    let (variant, baseline) = (contrast.variant, analysis.baseline);
    // Probes exaggerate one cost on purpose, so they speak only when nothing else was run.
    let mut rows: Vec<_> = contrast
        .primaries()
        .filter(|row| row.subject.summarised())
        .collect();
    if rows.is_empty() {
        rows = contrast.primaries().collect();
    }
    let with = |verdict: Option<Verdict>| {
        let rows = rows.iter().copied();
        rows.filter(move |row| row.judgement.map(|judgement| judgement.verdict) == verdict)
    };
    let all = count(rows.len(), "workload");
    let unjudged = with(None).count();
    if unjudged == rows.len() {
        return match worst(with(None)) {
            None => format!("No workload can be compared between {variant} and {baseline}."),
            Some((workload, slowdown)) => format!(
                "No verdict on {variant}: that takes two boots of each variant. The highest \
                 ratio to {baseline} is {} ({workload}).",
                ratio(slowdown)
            ),
        };
    }

    let within = format!("within {}", analysis.margin);
    let kinds = [
        (Verdict::Slower, format!("slower than {baseline}")),
        (Verdict::Faster, format!("faster than {baseline}")),
        (Verdict::Within, format!("{within} of {baseline}")),
        (
            Verdict::Inconclusive,
            format!("inconclusive against {baseline}"),
        ),
    ];
    let short = ["slower", "faster", &within, "inconclusive"];
    let (mut first, mut rest) = (None, Vec::new());
    for ((verdict, words), short) in kinds.iter().zip(short) {
        match with(Some(*verdict)).count() {
            0 => {}
            some if first.is_some() => rest.push(format!("{some} {short}")),
            some => first = Some(format!("{variant} is {words} on {some} of {all}")),
        }
    }
    rest.extend((unjudged > 0).then(|| format!("{unjudged} with no verdict")));
    let mut answer = first.unwrap_or_default();
    if let Some((workload, slowdown)) = worst(with(Some(Verdict::Slower))) {
        answer += &format!(", by up to {} ({workload})", percent(slowdown - 1.0));
    }
    match rest.is_empty() {
        true => answer + ".",
        false => format!("{answer}. The rest: {}.", rest.join(", ")),
    }
}

fn worst<'a>(rows: impl Iterator<Item = &'a Comparison<'a>>) -> Option<(&'a str, f64)> {
    let slowdowns = rows.filter_map(|row| Some((row.subject.workload, row.slowdown()?)));
    slowdowns.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The primary metrics and their geometric mean, with how to read them.
pub fn primary_table(analysis: &Analysis, contrast: &Contrast) -> Vec<Block> {
    let margin = analysis.margin;
    let mean = (contrast.geomean.iter()).map(|mean| {
        cells(
            GEOMEAN.into(),
            Some(mean.estimate),
            judged(mean.judgement, margin),
        )
    });
    let rows = contrast.primaries().map(|row| row_cells(row, margin));
    let mut blocks = Vec::from_iter(verdict_table("Workload", rows.chain(mean)));
    if contrast.primaries().any(|row| row.estimate.is_some()) {
        blocks.push(Block::Paragraph(key(analysis.method, contrast)));
    }
    blocks.extend(unseen_boots(contrast).map(Block::Paragraph));
    blocks
}

/// What the table's weakest "within" leaves open, if it rests on few boots.
fn unseen_boots(contrast: &Contrast) -> Option<String> {
    const WORTH_SAYING: f64 = 0.1;
    let rows = contrast.primaries().map(|row| row.judgement);
    let judgements = rows.chain(contrast.geomean.iter().map(|mean| mean.judgement));
    let shares = judgements.filter_map(|judgement| judgement?.unseen_slow_share);
    let share = shares.reduce(f64::max)?;
    (share > WORTH_SAYING).then(|| {
        format!(
            "\"Within\" speaks for boots like those measured. With so few, up to {:.0}% of boots \
             could be slow without one having been seen (95% confidence).",
            (share * 100.0).ceil()
        )
    })
}

fn key(method: Method, contrast: &Contrast) -> String {
    let rows = contrast.comparisons.iter();
    let mut intervals = rows.clone().filter_map(Comparison::interval);
    let mut judgements = rows.filter_map(|row| row.judgement);
    let mut key = String::from("A slowdown of 1.25 is 25% slower.");
    let (counted, timed): (Vec<_>, Vec<_>) = contrast
        .primaries()
        .partition(|row| row.subject.counts_instructions());
    if !counted.is_empty() {
        key += " It is in instructions for each unit of work, without spinning";
        if !timed.is_empty() {
            let timed = timed
                .iter()
                .map(|row| row.subject.family())
                .unique()
                .join(", ");
            key += &format!(", except that the benchmark's own figure stands for {timed}");
        }
        key += ".";
    }
    if intervals.clone().next().is_some() {
        key += " Intervals are not adjusted for the number of rows. The two sides differ by no \
                more than \"max apart\".";
        key += match method {
            Method::Welch => "",
            Method::Paired => " Boots are paired by round; a round that lacks a side is left out.",
        };
    }
    if judgements.any(|judgement| judgement.boots_needed.is_some()) {
        key += " The boots needed are of each variant, in a fresh run.";
    }
    if intervals.any(|interval| interval.spread.from_rounding) {
        key += " Where every boot gave the same value, the interval is that of its last digit.";
    }
    if let Some(mean) = &contrast.geomean {
        if mean.workloads != contrast.primaries().count() {
            key += &format!(
                " The geometric mean covers {}: probes do not count, and a sweep counts once.",
                count(mean.workloads, "workload")
            );
        }
        if mean.partial_boots > 0 && mean.estimate.interval.is_some() {
            let boots = count(mean.partial_boots, "boot");
            key += &format!(" The mean leaves out {boots} in which a workload is missing.");
        }
    }
    key
}

/// The secondary metrics, and each host by itself.
pub fn details(analysis: &Analysis, contrast: &Contrast) -> Vec<Block> {
    let others = contrast
        .comparisons
        .iter()
        .filter(|row| !row.subject.primary && !row.subject.artefact);
    let others = verdict_table(
        "Other metrics",
        others.map(|row| row_cells(row, analysis.margin)),
    );
    let hosts = contrast.primaries().flat_map(|row| {
        row.hosts.iter().map(|host| {
            let note = if host.counted {
                UNKNOWN
            } else {
                "left out: too few boots"
            };
            let [workload, slowdown, interval, _, note] =
                cells(label(&row.subject), host.estimate, note.into());
            [
                workload,
                host_name(host.host).into(),
                slowdown,
                interval,
                note,
            ]
        })
    });
    let columns = [
        ("Workload", Left),
        ("Host", Left),
        ("Slowdown", Right),
        ("95% interval", Right),
        ("Note", Left),
    ];
    (others
        .into_iter()
        .chain(artefacts(contrast))
        .chain(table(columns, hosts)))
    .collect()
}

fn artefacts(contrast: &Contrast) -> Option<Block> {
    let subjects = contrast
        .comparisons
        .iter()
        .map(|row| &row.subject)
        .filter(|subject| subject.artefact);
    let families = group_by(subjects, |subject| subject.family()).into_iter();
    let list = families
        .map(|(family, subjects)| {
            format!(
                "{family} ({})",
                subjects.iter().map(|it| it.metric).unique().join(", ")
            )
        })
        .join(", ");
    (!list.is_empty()).then(|| {
        Block::Paragraph(format!(
            "No verdict on figures that measure the wait for the lab's shared pCPU: {list}."
        ))
    })
}

fn verdict_table(first: &str, rows: impl Iterator<Item = [String; 5]>) -> Option<Block> {
    let columns = [
        (first, Left),
        ("Slowdown", Right),
        ("95% interval", Right),
        ("Max apart", Right),
        ("Verdict", Left),
    ];
    table(columns, rows)
}

fn row_cells(row: &Comparison, margin: Margin) -> [String; 5] {
    cells(label(&row.subject), row.estimate, verdict(row, margin))
}

fn cells(name: String, estimate: Option<Estimate>, verdict: String) -> [String; 5] {
    let interval = estimate.and_then(|estimate| estimate.interval);
    [
        name,
        or_unknown(estimate.map(|estimate| ratio(estimate.slowdown()))),
        or_unknown(interval.as_ref().map(numbers::interval)),
        or_unknown(interval.map(|interval| numbers::percent_at_most(interval.apart()))),
        verdict,
    ]
}

/// The verdict with its qualifiers, or why there is none.
pub fn verdict(row: &Comparison, margin: Margin) -> String {
    let sides = row.sides.both();
    match (row.estimate, row.saturated_at()) {
        _ if row.subject.artefact => "none: an artefact of the lab".into(),
        (Some(_), _) => judged(row.judgement, margin),
        (None, Some(rate)) => {
            format!(
                "none: saturated at {} requests a second",
                numbers::digits(rate, 3)
            )
        }
        _ if sides
            .iter()
            .any(|side| side.boots == 0 && side.failures > 0) =>
        {
            "none: the runs failed".into()
        }
        _ if sides.iter().any(|side| side.boots == 0) => "none: no samples".into(),
        _ => "none: no host has both variants".into(),
    }
}

fn judged(judgement: Option<Judgement>, margin: Margin) -> String {
    let Some(judgement) = judgement else {
        return "none: one boot".into();
    };
    let beyond = match judgement.beyond_margin {
        true => format!(" by over {margin}"),
        false => String::new(),
    };
    match judgement.verdict {
        Verdict::Slower => format!("slower{beyond}"),
        Verdict::Faster => format!("faster{beyond}"),
        Verdict::Within if judgement.small_but_real => format!("within {margin}, small but real"),
        Verdict::Within => format!("within {margin}"),
        Verdict::Inconclusive => match judgement.boots_needed {
            _ if judgement.withheld.is_some() => "inconclusive: one side failed more often".into(),
            Some(BootsNeeded::About(boots)) => format!("inconclusive: needs {boots} boots"),
            Some(BootsNeeded::Over(boots)) => format!("inconclusive: needs over {boots} boots"),
            None => "inconclusive: values have too few digits".into(),
        },
    }
}

/// One row on one line.
pub fn one_line(row: &Comparison, margin: Margin) -> String {
    let mut line = String::new();
    if let Some(slowdown) = row.slowdown() {
        line += &format!("slowdown {}, ", ratio(slowdown));
    }
    if let Some(interval) = row.interval() {
        line += &format!("95% interval {}, ", numbers::interval(&interval));
    }
    line + "verdict " + &verdict(row, margin)
}
