//! The section that gives the absolute values and their variation, and lists failed runs and outliers.

use super::cpu_time::{self, is_cpu_time};
use super::{Report, notices};
use crate::analysis::{Analysis, Cell, MetricKey, MetricSeries, Side};
use crate::dataset::MeasuredRun;
use crate::report::changes::is_secondary_percentile;
use crate::report::document::Document;
use crate::report::labels::boot_name;
use crate::report::numbers::{self, percent, with_unit};
use crate::report::table::Table;

pub fn section(doc: &mut Document, &Report { analysis, .. }: &Report) {
    doc.section("Measured values", |doc| {
        values(doc, analysis);
        cpu_time::table(doc, analysis);
        doc.table(informational_table(analysis));
        doc.paragraphs(notices::built_in_benchmarks(analysis));
        incidents(doc, analysis);
    });
}

/// Names a series by its workload, and also by its metric unless the unit makes the metric obvious.
fn series_name(key: &MetricKey) -> String {
    let is_obvious =
        key.cost_metric().is_some() || matches!(key.metric, "time" | "throughput" | "latency" | "");
    match key.primary && is_obvious {
        true => key.workload.into(),
        false => format!("{} {}", key.workload, key.metric),
    }
}

fn values(doc: &mut Document, analysis: &Analysis) {
    let (percentiles, others): (Vec<_>, Vec<_>) = (analysis.series.iter())
        .filter(|series| !series.key.metric.is_empty())
        .partition(|series| is_secondary_percentile(&series.key));
    let table = value_table(analysis, &others).without_empty_columns();
    let has_deviations = table
        .columns
        .iter()
        .any(|(heading, _)| heading.ends_with(" SD"));
    doc.table(table);
    if has_deviations {
        doc.paragraph(
            "Values are geometric means. Boot SD is the standard deviation between boots, and \
             repeat SD is the standard deviation within a boot.",
        );
    }
    doc.collapsed("The values of secondary percentiles", |doc| {
        doc.table(value_table(analysis, &percentiles));
    });
}

fn value_table(analysis: &Analysis, series: &[&MetricSeries]) -> Table {
    let cells = series.iter().flat_map(|it| each_variant(analysis, it));
    let rows = cells.map(|(key, variant, cell)| (key, variant, Side::of(cell, key)));
    Table::of(&Vec::from_iter(rows))
        .text("Workload", |(key, ..)| series_name(key))
        .text("Variant", |(_, variant, _)| variant)
        .number("Value", |(key, _, it)| Some(with_unit(it.value?, key.unit)))
        .number("Boots", |(.., it)| &it.boots)
        .number("Boot SD", |(.., it)| it.boot_sd.map(percent))
        .number("Repeat SD", |(.., it)| it.repeat_sd.map(percent))
        .build()
        .grouped()
}

fn each_variant<'a>(
    analysis: &'a Analysis,
    series: &'a MetricSeries,
) -> impl Iterator<Item = (&'a MetricKey<'a>, &'a str, &'a Cell<'a>)> {
    let cells = analysis.variants.iter().zip(&series.cells);
    cells.map(|(&variant, cell)| (&series.key, variant, cell))
}

/// Lists the means of the metrics that get no verdict, except CPU times, which have a separate table.
fn informational_table(analysis: &Analysis) -> Table {
    let series = analysis.informational.iter().filter(|it| !is_cpu_time(it));
    Table::of(series.flat_map(|it| each_variant(analysis, it)))
        .text("For information", |(key, ..)| series_name(key))
        .text("Variant", |(_, variant, _)| variant)
        .number("Mean", |(key, _, it)| {
            Some(with_unit(it.plain_mean()?, key.unit))
        })
        .build()
        .grouped()
}

fn incidents(doc: &mut Document, analysis: &Analysis) {
    let run_name = |run: &MeasuredRun| {
        let (workload, variant) = (&run.workload, &run.boot.variant);
        format!("{workload} under {variant}, {}", boot_name(&run.boot))
    };
    let dataset = analysis.dataset;
    let failures = dataset
        .failures()
        .map(|(run, reason)| format!("{}: {reason}", run_name(run)));
    doc.list("These runs failed, and gave no sample:", failures);

    let saturations = dataset.saturations().map(|(run, rate)| {
        let rate = numbers::digits(rate, 3);
        format!("{}: saturated at {rate} requests a second", run_name(run))
    });
    doc.list(
        "These runs could not keep up with their request rate:",
        saturations,
    );

    let outliers = analysis.outliers.iter().map(|outlier| {
        let sample = outlier.sample;
        format!(
            "{}, repeat {}: {}, where the median is {}",
            run_name(sample.run),
            sample.repeat,
            with_unit(sample.value, &sample.unit),
            numbers::value(outlier.median)
        )
    });
    doc.list("These outliers are included in every figure:", outliers);
}
