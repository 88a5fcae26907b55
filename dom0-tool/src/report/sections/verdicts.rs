//! The section that gives each workload's slowdown, interval and verdict under one variant.

use itertools::Itertools;

use super::{Edition, Report, headline};
use crate::analysis::{Analysis, Comparison, VariantComparison};
use crate::dataset::Method;
use crate::report::changes::{is_beyond_margin, is_dom0_noise, is_secondary_percentile};
use crate::report::document::Document;
use crate::report::labels::{PRICE_RANGE, WITH_PCID, comparison_title, metric_name, row_name};
use crate::report::numbers::{count, interval_percents, range, slowdown, slowdown_percent};
use crate::report::plot::{self, forest};
use crate::report::table::Table;
use crate::report::verdict::{
    MAX_ADVISED_BOOTS, SummaryRow, advised_boots, explain_cpu_dependence, summary_rows,
};

pub fn section(doc: &mut Document, report: &Report, comparison: &VariantComparison) {
    // A mail that compares several variants puts all verdicts in one table, and omits this section.
    if report.edition != Edition::Mail || report.analysis.variant_comparisons.len() == 1 {
        in_full(doc, report, comparison);
    }
}

pub fn in_full(doc: &mut Document, report: &Report, comparison: &VariantComparison) {
    let analysis = report.analysis;
    doc.section(comparison_title(analysis, comparison), |doc| {
        // If there is only one comparison, the HTML page already shows this summary at its top.
        if report.edition != Edition::Html || analysis.variant_comparisons.len() > 1 {
            doc.paragraph(headline::answer(analysis, comparison));
        }
        let draw = |width| forest::plot(analysis, comparison, width);
        let caption = is_first(analysis, comparison).then(|| forest::caption(analysis));
        plot::add_figure(doc, draw, &caption.unwrap_or_default());
        primary_metrics(doc, analysis, comparison);
        secondary_metrics(doc, analysis, comparison);
        doc.table(host_table(comparison));
    });
}

/// Writes the tables of the primary metrics and their geometric mean. The first variant's tables are
/// followed by the explanation for all variants.
pub fn primary_metrics(doc: &mut Document, analysis: &Analysis, comparison: &VariantComparison) {
    let rows = summary_rows(comparison, analysis.margin);
    doc.table(verdict_table("Workload", &rows));
    doc.table(other_cpus_table(&rows));
    doc.paragraphs(comparison.primaries().filter_map(explain_cpu_dependence));
    if is_first(analysis, comparison) {
        doc.paragraphs(explanation(analysis));
    }
}

fn is_first(analysis: &Analysis, comparison: &VariantComparison) -> bool {
    analysis.variants.get(1) == Some(&comparison.variant)
}

pub fn verdict_table(first_heading: &str, rows: &[SummaryRow]) -> Table {
    Table::of(rows)
        .text(first_heading, |row| &row.name)
        .number("Slowdown", |row| slowdown_percent(row.estimate))
        .number("95% interval", |row| interval_percents(row.estimate))
        .text("Verdict", |row| &row.verdict)
        .build()
}

/// Shows how each slowdown in estimated cycles would differ on other CPUs.
pub fn other_cpus_table(rows: &[SummaryRow]) -> Table {
    let bounds = |row: &SummaryRow| {
        let extremes = row.estimate.and(row.price_range)?;
        Some(extremes.slowdowns())
    };
    Table::of(rows.iter().filter(|row| bounds(row).is_some()))
        .text("On other CPUs", |row| &row.name)
        .number(WITH_PCID, |row| slowdown_percent(row.with_pcid))
        .number(PRICE_RANGE, |row| range(bounds(row), slowdown))
        .build()
}

/// Returns the largest percentage of boots that could be slow despite a verdict of "within", or
/// `None` if there were enough boots to make it negligible.
pub fn unseen_slow_percent(comparison: &VariantComparison) -> Option<f64> {
    const NEGLIGIBLE_SHARE: f64 = 0.1;
    let rows = comparison.primaries().map(|row| row.judgement);
    let judgements = rows.chain(comparison.geomean.iter().map(|mean| mean.judgement));
    let shares = judgements.filter_map(|judgement| judgement?.unseen_slow_share);
    let share = shares.reduce(f64::max)?;
    (share > NEGLIGIBLE_SHARE).then(|| (share * 100.0).ceil())
}

/// Explains the verdict tables of all variants, mentioning only the features that they contain.
pub fn explanation(analysis: &Analysis) -> Option<String> {
    let comparisons = analysis.variant_comparisons.iter();
    let rows = comparisons.clone().flat_map(|it| &it.comparisons);
    let primaries = rows.clone().filter(|row| row.key.primary);
    primaries.clone().find(|row| row.estimate.is_some())?;
    let mut intervals = rows.clone().filter_map(Comparison::interval);
    let mut boots_needed = rows
        .filter_map(|row| row.judgement?.boots_needed)
        .map(advised_boots);
    let (estimated, timed): (Vec<_>, Vec<_>) =
        primaries.partition(|row| row.key.cost_metric().is_some());
    let mut text = match analysis.cost_metric().map(metric_name) {
        Some(metric) => format!(
            "Slowdowns compare {metric} per unit of work, without the time that Linux spins on locks."
        ),
        None => "A slowdown of +25% means that the same work takes 25% longer.".into(),
    };
    if !estimated.is_empty() && !timed.is_empty() {
        let timed = timed.iter().map(|row| row.key.family()).unique().join(", ");
        text += &format!(" For {timed}, the slowdown comes from the benchmark's own result.");
    }
    if estimated.iter().any(|row| row.price_range.is_some()) {
        text += " The cost of an event such as a TLB miss depends on the CPU. The price range spans the lowest to the highest assumed costs, and each verdict holds over all of it.";
    }
    if estimated.iter().any(|row| row.with_pcid.is_some()) {
        text += " Most hosts have PCID, but the emulated CPU does not, so the slowdown with PCID is simulated.";
    }
    if intervals.clone().next().is_some() {
        text += " Intervals are not corrected for multiple comparisons.";
        if analysis.method == Method::Paired {
            text +=
                " Each round boots every variant once, and boots are compared within their round.";
        }
    }
    if let Some(percent) = comparisons
        .clone()
        .filter_map(unseen_slow_percent)
        .reduce(f64::max)
    {
        text += &format!(
            " So few boots were measured that a verdict of \"within\" could miss a slowdown that affects up to {percent:.0}% of boots."
        );
    }
    if boots_needed.clone().any(|boots| boots.is_some()) {
        text += " \"Needs N boots\" means N boots of each variant, in a new run.";
    }
    if boots_needed.any(|boots| boots.is_none()) {
        text += &format!(
            " Some verdicts would need over {MAX_ADVISED_BOOTS} boots. Run each workload for longer, make the host quieter, or widen --margin."
        );
    }
    if intervals.any(|interval| interval.spread.from_rounding) {
        text += " Where every boot gave the same value, the interval reflects the rounding of that value.";
    }
    let means = comparisons.filter_map(|it| Some((it, it.geomean.as_ref()?)));
    let mut partial = means
        .clone()
        .filter(|(it, mean)| mean.workloads != it.primaries().count());
    if let Some((comparison, mean)) = partial.next() {
        let workloads = count(mean.workloads, "workload");
        text += &format!(
            " The geometric mean of {} covers {workloads}. It leaves out the probe microbenchmarks, and counts a workload with several parameter values once.",
            comparison.variant
        );
    }
    for (comparison, mean) in means {
        if mean.boots_missing_a_workload > 0 && mean.estimate.interval.is_some() {
            let (variant, boots) = (
                comparison.variant,
                count(mean.boots_missing_a_workload, "boot"),
            );
            text += &format!(
                " The geometric mean of {variant} leaves out {boots} in which a workload is missing."
            );
        }
    }
    Some(text)
}

fn secondary_metrics(doc: &mut Document, analysis: &Analysis, comparison: &VariantComparison) {
    let (mut visible, mut collapsed) = (Vec::new(), Vec::new());
    let rows = comparison.comparisons.iter();
    for row in rows.filter(|row| !row.key.primary && !row.key.artefact && !is_dom0_noise(row)) {
        // A percentile stays visible if it is shown to have changed by more than the margin.
        match is_secondary_percentile(&row.key) && !is_beyond_margin(row) {
            true => collapsed.push(SummaryRow::new(row, analysis.margin)),
            false => visible.push(SummaryRow::new(row, analysis.margin)),
        }
    }
    doc.table(verdict_table("Other metrics", &visible));
    doc.collapsed("The verdicts on secondary percentiles", |doc| {
        doc.table(verdict_table("Percentile", &collapsed));
    });
}

/// Gives each host's slowdown separately, when the input pools several hosts.
fn host_table(comparison: &VariantComparison) -> Table {
    let rows = comparison.primaries();
    let left_out = "left out: too few boots";
    Table::of(rows.flat_map(|row| row.hosts.iter().map(|host| (&row.key, host))))
        .text("Workload", |(key, _)| row_name(key))
        .text("Host", |(_, it)| it.host.unwrap_or("unnamed host"))
        .number("Slowdown", |(_, it)| slowdown_percent(it.estimate))
        .number("95% interval", |(_, it)| interval_percents(it.estimate))
        .text("Note", |(_, it)| (!it.counted).then_some(left_out))
        .build()
}
