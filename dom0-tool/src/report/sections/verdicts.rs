//! The answer for one variant: each workload's slowdown, interval and verdict.

use itertools::Itertools;

use super::{causes, folded, headline, host_name, is_secondary_percentile, label};
use crate::analysis::{
    Analysis, BootsNeeded, Comparison, Estimate, Geomean, Judgement, Margin, PriceRange, Undecided,
    VariantComparison, Verdict, group_by,
};
use crate::dataset::Method;
use crate::profile::CostMetric;
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, UNKNOWN, or_unknown, table};
use crate::report::numbers::{self, change, count, ratio};

/// Advice to take more boots than these is no advice: the noise must go first.
const MOST_BOOTS: usize = 30;

pub const GEOMEAN: &str = "geometric mean";
/// The headings of the columns that only estimated cycles have.
pub const PRICE_RANGE: &str = "Price range";
pub const WITH_PCID: &str = "With PCID";

/// Removes those two columns from a table where they hold no figure.
pub fn without_unused_estimates(mut block: Block) -> Block {
    if let Block::Table(table) = &mut block {
        for column in (0..table.columns.len()).rev() {
            let is_blank = |row: &Vec<String>| ["", UNKNOWN].contains(&&*row[column]);
            if [PRICE_RANGE, WITH_PCID].contains(&&*table.columns[column].0)
                && table.rows.iter().all(is_blank)
            {
                table.columns.remove(column);
                table
                    .rows
                    .iter_mut()
                    .for_each(|row| drop(row.remove(column)));
            }
        }
    }
    block
}

pub fn title(analysis: &Analysis, comparison: &VariantComparison) -> String {
    format!("{} against {}", comparison.variant, analysis.baseline)
}

pub fn section(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Block> {
    let mut blocks = vec![
        Block::Heading(title(analysis, comparison)),
        Block::Paragraph(headline::answer(analysis, comparison)),
    ];
    blocks.extend(primary_table(analysis, comparison));
    blocks
}

/// Each workload and their mean, in percent.
pub fn brief_table(analysis: &Analysis, comparison: &VariantComparison) -> Option<Block> {
    let row = |name: String, estimate, with_pcid, verdict| {
        let ([slowdown, interval], [with_pcid, _]) = (in_percent(estimate), in_percent(with_pcid));
        [name, slowdown, interval, with_pcid, verdict]
    };
    let margin = analysis.margin;
    let rows = (comparison.primaries()).map(|it| {
        row(
            label(&it.key),
            it.estimate,
            it.with_pcid,
            verdict(it, margin),
        )
    });
    let mean = (comparison.geomean.iter()).map(|it| {
        row(
            GEOMEAN.into(),
            Some(it.estimate),
            it.with_pcid,
            of_mean(it, margin),
        )
    });
    let columns = [
        ("Workload", Left),
        ("Slowdown", Right),
        ("95% interval", Right),
        (WITH_PCID, Right),
        ("Verdict", Left),
    ];
    table(columns, rows.chain(mean)).map(without_unused_estimates)
}

/// A slowdown and its interval.
pub fn in_percent(estimate: Option<Estimate>) -> [String; 2] {
    let ends = estimate
        .and_then(|it| it.interval)
        .map(|it| [it.low, it.high]);
    [
        estimate.map(|it| change(it.slowdown() - 1.0)),
        ends.map(|ends| ends.map(|end| change(end - 1.0)).join(" to ")),
    ]
    .map(or_unknown)
}

fn of_mean(mean: &Geomean, margin: Margin) -> String {
    match mean.judgement {
        None if mean.partial_boots > 0 => "none: boots lack workloads".into(),
        judgement => judged(judgement, margin),
    }
}

/// The primary metrics and their geometric mean, with how to read them.
pub fn primary_table(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Block> {
    let margin = analysis.margin;
    let mean = (comparison.geomean.iter())
        .map(|mean| cells(GEOMEAN.into(), Some(mean.estimate), of_mean(mean, margin)));
    let rows = comparison.primaries().map(|row| row_cells(row, margin));
    let mut blocks = Vec::from_iter(verdict_table("Workload", rows.chain(mean)));
    blocks.extend(estimates_table(comparison));
    if comparison.primaries().any(|row| row.estimate.is_some()) {
        blocks.push(Block::Paragraph(key(analysis.method, comparison)));
    }
    blocks.extend(
        comparison
            .primaries()
            .filter_map(causes::dependence_on_cpu)
            .map(Block::Paragraph),
    );
    blocks.extend(unseen_boots(comparison).map(Block::Paragraph));
    blocks
}

/// How each estimated slowdown would differ on other CPUs.
fn estimates_table(comparison: &VariantComparison) -> Option<Block> {
    let row = |name: String,
               estimate: Option<Estimate>,
               prices: Option<PriceRange>,
               with_pcid: Option<Estimate>| {
        let slowdown = |estimate: Estimate| ratio(estimate.slowdown());
        let range = [prices?.least, prices?.greatest].map(slowdown).join(" to ");
        Some([
            name,
            slowdown(estimate?),
            or_unknown(with_pcid.map(slowdown)),
            range,
        ])
    };
    let rows = (comparison.primaries())
        .filter_map(|it| row(label(&it.key), it.estimate, it.price_range, it.with_pcid));
    let mean = (comparison.geomean.iter()).filter_map(|it| {
        row(
            GEOMEAN.into(),
            Some(it.estimate),
            it.price_range,
            it.with_pcid,
        )
    });
    let columns = [
        ("On other CPUs", Left),
        ("Slowdown", Right),
        (WITH_PCID, Right),
        (PRICE_RANGE, Right),
    ];
    table(columns, rows.chain(mean)).map(without_unused_estimates)
}

/// The percentage of slow boots that the weakest "within" could have missed, if it rests on few.
pub fn unseen_share(comparison: &VariantComparison) -> Option<f64> {
    const WORTH_SAYING: f64 = 0.1;
    let rows = comparison.primaries().map(|row| row.judgement);
    let judgements = rows.chain(comparison.geomean.iter().map(|mean| mean.judgement));
    let shares = judgements.filter_map(|judgement| judgement?.unseen_slow_share);
    let share = shares.reduce(f64::max)?;
    (share > WORTH_SAYING).then(|| (share * 100.0).ceil())
}

fn unseen_boots(comparison: &VariantComparison) -> Option<String> {
    Some(format!(
        "\"Within\" speaks for boots like those measured. With so few, up to {:.0}% of boots \
         could be slow without one having been seen (95% confidence).",
        unseen_share(comparison)?
    ))
}

fn key(method: Method, comparison: &VariantComparison) -> String {
    let rows = comparison.comparisons.iter();
    let mut intervals = rows.clone().filter_map(Comparison::interval);
    let mut needs = rows.filter_map(|row| row.judgement?.boots_needed);
    let mut key = String::from("A slowdown of 1.25 is 25% slower.");
    let (counted, timed): (Vec<_>, Vec<_>) = comparison
        .primaries()
        .partition(|row| row.key.cost_metric().is_some());
    if let Some(metric) = counted.first().and_then(|row| row.key.cost_metric()) {
        key += match metric {
            CostMetric::Cycles => {
                " It is in estimated cycles for each unit of work, without spinning"
            }
            CostMetric::Instructions => {
                " It is in instructions for each unit of work, without spinning"
            }
        };
        if !timed.is_empty() {
            let timed = timed.iter().map(|row| row.key.family()).unique().join(", ");
            key += &format!(", except that the benchmark's own figure stands for {timed}");
        }
        key += ".";
    }
    if counted.iter().any(|row| row.price_range.is_some()) {
        key += " A verdict holds over the whole price range, which is the least and the greatest \
                slowdown as each event's price moves between its low and high values.";
    }
    if counted.iter().any(|row| row.with_pcid.is_some()) {
        key += " The lab's CPU has no PCID, which most real hosts have; the figure with it is a \
                further estimate, and has no verdict.";
    }
    if intervals.clone().next().is_some() {
        key += " Intervals are not adjusted for the number of rows. The two sides differ by no \
                more than \"max apart\".";
        key += match method {
            Method::Welch => "",
            Method::Paired => " Boots are paired by round; a round that lacks a side is left out.",
        };
    }
    if needs.clone().any(|boots| within_reach(boots).is_some()) {
        key += " The boots needed are of each variant, in a fresh run.";
    }
    if needs.any(|boots| within_reach(boots).is_none()) {
        key += &format!(
            " This set-up cannot decide a row that would need over {MOST_BOOTS} boots: make its runs longer or its host quieter, or widen --margin."
        );
    }
    if intervals.any(|interval| interval.spread.from_rounding) {
        key += " Where every boot gave the same value, the interval is that of its last digit.";
    }
    if let Some(mean) = &comparison.geomean {
        if mean.workloads != comparison.primaries().count() {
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
pub fn details(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Block> {
    let others = comparison
        .comparisons
        .iter()
        .filter(|row| !row.key.primary && !row.key.artefact);
    // A percentile that is shown to have moved by more than the margin stays in sight.
    let (percentiles, others): (Vec<_>, Vec<_>) = others.partition(|row| {
        is_secondary_percentile(&row.key) && !row.judgement.is_some_and(|it| it.beyond_margin)
    });
    let table_of = |first, rows: Vec<&Comparison>| {
        verdict_table(
            first,
            rows.iter().map(|row| row_cells(row, analysis.margin)),
        )
    };
    let percentiles = folded(
        "The verdicts on secondary percentiles",
        table_of("Percentile", percentiles),
    );
    let others = table_of("Other metrics", others)
        .into_iter()
        .chain(percentiles);
    let hosts = comparison.primaries().flat_map(|row| {
        row.hosts.iter().map(|host| {
            let note = if host.counted {
                UNKNOWN
            } else {
                "left out: too few boots"
            };
            let [workload, slowdown, interval, _, note] =
                cells(label(&row.key), host.estimate, note.into());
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
        .chain(artefacts(analysis, comparison))
        .chain(table(columns, hosts)))
    .collect()
}

fn artefacts(analysis: &Analysis, comparison: &VariantComparison) -> Option<Block> {
    if analysis.estimates_cycles() {
        let why = "Instruction counts and the benchmarks' own figures get no verdict. They follow the \
                   emulator's clock, which ignores TLB misses and overstates copies.";
        return Some(Block::Paragraph(why.into()));
    }
    let subjects = comparison
        .comparisons
        .iter()
        .map(|row| &row.key)
        .filter(|key| key.artefact);
    let families = group_by(subjects, |key| key.family()).into_iter();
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
            "No verdict on figures that measure the emulator's clock or the wait for its shared pCPU: {list}."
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
    cells(label(&row.key), row.estimate, verdict(row, margin))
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
        _ if row.key.artefact => "none: an artefact of the lab".into(),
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

pub fn judged(judgement: Option<Judgement>, margin: Margin) -> String {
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
            _ if judgement.undecided == Some(Undecided::NotExercised) => "not exercised".into(),
            _ if judgement.undecided == Some(Undecided::DependsOnCpu) => {
                "depends on the CPU".into()
            }
            _ if judgement.withheld.is_some() => "inconclusive: one side failed more often".into(),
            Some(needed) => match within_reach(needed) {
                Some(boots) => format!("inconclusive: needs {boots} boots"),
                None => "inconclusive: this set-up cannot decide".into(),
            },
            None => "inconclusive: values have too few digits".into(),
        },
    }
}

fn within_reach(needed: BootsNeeded) -> Option<usize> {
    match needed {
        BootsNeeded::About(boots @ ..=MOST_BOOTS) => Some(boots),
        BootsNeeded::About(_) | BootsNeeded::Over(_) => None,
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
