//! The table of user, system and steal time, as accounted by the measured domain's kernel.

use itertools::Itertools;

use crate::analysis::{Analysis, MetricSeries, group_by};
use crate::dataset::{CPU_TIMES, count};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Document, Table, or_unknown};

pub fn is_cpu_time(series: &MetricSeries) -> bool {
    CPU_TIMES.contains(&series.key.metric) && series.key.unit == "s"
}

pub fn table(doc: &mut Document, analysis: &Analysis) {
    let times = analysis.unjudged.iter().filter(|it| is_cpu_time(it));
    let mut rows = Vec::new();
    for (workload, all_series) in group_by(times, |it| it.key.workload) {
        for (column, &variant) in analysis.variants.iter().enumerate() {
            let mean = |metric| {
                let series = all_series.iter().find(|it| it.key.metric == metric)?;
                series.cells[column].plain_mean()
            };
            let samples = all_series[0].cells[column]
                .boots()
                .flat_map(|it| it.samples);
            let durations = samples
                .filter_map(|it| it.run.counts.get(count::SECONDS))
                .collect_vec();
            let elapsed = (!durations.is_empty())
                .then(|| durations.iter().sum::<f64>() / durations.len() as f64);
            let cell = |seconds: Option<f64>| or_unknown(seconds.map(|it| format!("{it:.2}")));
            let [user, system, steal] = CPU_TIMES.map(mean).map(cell);
            rows.push([
                workload.into(),
                variant.into(),
                cell(elapsed),
                user,
                system,
                steal,
            ]);
        }
    }
    if rows.is_empty() {
        return;
    }
    let columns = [
        ("Seconds a run", Left),
        ("Variant", Left),
        ("Elapsed", Right),
        ("User", Right),
        ("System", Right),
        ("Steal", Right),
    ];
    doc.table(Table::new(columns, rows).grouped());
    doc.paragraph(
        "The measured domain's kernel reports these times, summed over its vCPUs. Steal is the \
         time that a vCPU spent waiting for a pCPU.",
    );
}
