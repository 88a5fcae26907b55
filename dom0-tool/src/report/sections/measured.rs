//! The absolute values, how much they vary, and the runs that failed or stand out.

use itertools::Itertools;

use super::{boot_name, cpu_time, folded, is_secondary_percentile, listed};
use crate::analysis::{Analysis, MetricKey, MetricSeries, Side};
use crate::dataset::MeasuredRun;
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, or_unknown, table};
use crate::report::numbers::{self, percent};

pub fn section(analysis: &Analysis) -> Vec<Block> {
    let mut blocks = values(analysis);
    blocks.extend(cpu_time::section(analysis));
    blocks.extend(unjudged(analysis));
    blocks.extend(built_in(analysis).map(Block::Paragraph));
    blocks.extend(incidents(analysis));
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("Measured values".into()));
    }
    blocks
}

pub fn with_unit(value: f64, unit: &str) -> String {
    format!("{} {unit}", numbers::value(value))
        .trim_end()
        .into()
}

/// The metric's name, where the unit does not already tell it.
fn name(key: &MetricKey) -> String {
    match key.primary
        && (key.cost_metric().is_some()
            || matches!(key.metric, "time" | "throughput" | "latency" | ""))
    {
        true => key.workload.into(),
        false => format!("{} {}", key.workload, key.metric),
    }
}

/// The first two cells of a row for each variant, with the series named only once.
fn leading<'a>(
    analysis: &'a Analysis,
    series: &'a MetricSeries,
) -> impl Iterator<Item = [String; 2]> {
    let names = [name(&series.key)]
        .into_iter()
        .chain(std::iter::repeat(String::new()));
    names
        .zip(&analysis.variants)
        .map(|(name, &variant)| [name, variant.into()])
}

fn values(analysis: &Analysis) -> Vec<Block> {
    let measured = analysis
        .series
        .iter()
        .filter(|it| !it.key.metric.is_empty());
    let (percentiles, others): (Vec<_>, Vec<_>) =
        measured.partition(|it| is_secondary_percentile(&it.key));
    let Some(Block::Table(table)) = value_table(analysis, &others) else {
        return Vec::new();
    };
    let key = "Values are geometric means. Boot SD is the variation between boots, and repeat SD \
               that within a boot.";
    let key = (table.columns.len() > 4).then(|| Block::Paragraph(key.into()));
    let percentiles = folded(
        "The values of secondary percentiles",
        value_table(analysis, &percentiles),
    );
    [Block::Table(table)]
        .into_iter()
        .chain(key)
        .chain(percentiles)
        .collect()
}

fn value_table(analysis: &Analysis, series: &[&MetricSeries]) -> Option<Block> {
    let rows = series.iter().flat_map(|series| {
        let rows = leading(analysis, series).zip(&series.cells);
        rows.map(|([name, variant], cell)| {
            let side = Side::of(cell, &series.key);
            [
                name,
                variant,
                or_unknown(side.value.map(|value| with_unit(value, series.key.unit))),
                side.boots.to_string(),
                or_unknown(side.boot_sd.map(percent)),
                or_unknown(side.repeat_sd.map(percent)),
            ]
        })
    });
    let columns = [
        ("Workload", Left),
        ("Variant", Left),
        ("Value", Right),
        ("Boots", Right),
        ("Boot SD", Right),
        ("Repeat SD", Right),
    ];
    table(columns, rows)
}

fn unjudged(analysis: &Analysis) -> Option<Block> {
    let others = analysis
        .unjudged
        .iter()
        .filter(|it| !cpu_time::is_shown_here(it));
    let rows = others.flat_map(|series| {
        let rows = leading(analysis, series).zip(&series.cells);
        rows.map(|([name, variant], cell)| {
            let mean = cell
                .plain_mean()
                .map(|mean| with_unit(mean, series.key.unit));
            [name, variant, or_unknown(mean)]
        })
    });
    table(
        [
            ("For information", Left),
            ("Variant", Left),
            ("Mean", Right),
        ],
        rows,
    )
}

pub fn built_in(analysis: &Analysis) -> Option<String> {
    let subjects = analysis.series.iter().map(|series| &series.key);
    let names = subjects
        .filter(|key| key.built_in)
        .map(MetricKey::family)
        .unique()
        .collect_vec();
    (!names.is_empty()).then(|| {
        format!(
            "Measured with benchmarks built into xptibench: {}.",
            names.join(", ")
        )
    })
}

fn incidents(analysis: &Analysis) -> Vec<Block> {
    let place = |run: &MeasuredRun| {
        format!(
            "{} under {}, {}",
            run.workload,
            run.boot.variant,
            boot_name(&run.boot)
        )
    };
    let failures = analysis
        .dataset
        .failures()
        .map(|(run, reason)| format!("{}: {reason}", place(run)));
    let saturations = analysis.dataset.saturations().map(|(run, rate)| {
        let rate = numbers::digits(rate, 3);
        format!("{}: saturated at {rate} requests a second", place(run))
    });
    let outliers = analysis.outliers.iter().map(|outlier| {
        let sample = outlier.sample;
        format!(
            "{}, repeat {}: {}, where the median is {}",
            place(sample.run),
            sample.repeat,
            with_unit(sample.value, &sample.unit),
            numbers::value(outlier.median)
        )
    });
    let mut blocks = listed("Failed runs, which gave no sample:", failures);
    blocks.extend(listed(
        "Runs that could not keep up with their request rate:",
        saturations,
    ));
    blocks.extend(listed(
        "Outliers, which are kept in every figure:",
        outliers,
    ));
    blocks
}
