//! The table of user, system and steal time, as accounted by the measured domain's kernel.

use itertools::Itertools;

use crate::analysis::{Analysis, Cell, MetricSeries, group_by};
use crate::dataset::{CPU_TIMES, count};
use crate::report::document::Document;
use crate::report::table::Table;

pub fn is_cpu_time(series: &MetricSeries) -> bool {
    CPU_TIMES.contains(&series.key.metric) && series.key.unit == "s"
}

pub fn table(doc: &mut Document, analysis: &Analysis) {
    let times = analysis.informational.iter().filter(|it| is_cpu_time(it));
    let by_workload = group_by(times, |it| it.key.workload);
    if by_workload.is_empty() {
        return;
    }
    let seconds = |mean: Option<f64>| mean.map(|it| format!("{it:.2}"));
    let rows = by_workload
        .values()
        .cartesian_product(0..analysis.variants.len());
    let mut table = Table::of(rows)
        .text("Seconds a run", |(times, _)| times[0].key.workload)
        .text("Variant", |(_, variant)| analysis.variants[variant])
        .number("Elapsed", |(times, variant)| {
            seconds(mean_duration(&times[0].cells[variant]))
        });
    for (heading, metric) in ["User", "System", "Steal"].into_iter().zip(CPU_TIMES) {
        table = table.number(heading, |(times, variant)| {
            let series = times.iter().find(|it| it.key.metric == metric)?;
            seconds(series.cells[variant].plain_mean())
        });
    }
    doc.table(table.build().grouped());
    doc.paragraph(
        "The measured domain's kernel reports these times, summed over its vCPUs. Steal is the \
         time that a vCPU spent waiting for a pCPU.",
    );
}

fn mean_duration(cell: &Cell) -> Option<f64> {
    let samples = cell.boots().flat_map(|boot| boot.samples);
    let durations = Vec::from_iter(samples.filter_map(|it| it.run.counts.get(count::SECONDS)));
    (!durations.is_empty()).then(|| durations.iter().sum::<f64>() / durations.len() as f64)
}
