//! Where each run's time went, by its own kernel's account, and what its neighbours did meanwhile.

use itertools::Itertools;

use crate::analysis::{Analysis, MetricSeries, SwitchKind, VariantComparison};
use crate::dataset::{CPU_TIMES, count};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, or_unknown, table};
use crate::report::numbers::digits;

pub fn is_shown_here(series: &MetricSeries) -> bool {
    CPU_TIMES.contains(&series.key.metric) && series.key.unit == "s"
}

pub fn section(analysis: &Analysis) -> Vec<Block> {
    let times = analysis.unjudged.iter().filter(|it| is_shown_here(it));
    let by_workload = times.clone().into_group_map_by(|it| it.key.workload);
    let mut rows = Vec::new();
    for workload in times.map(|it| it.key.workload).unique() {
        let all = &by_workload[workload];
        for (column, &variant) in analysis.variants.iter().enumerate() {
            let mean = |metric| {
                let series = all.iter().find(|it| it.key.metric == metric)?;
                series.cells[column].plain_mean()
            };
            let windows = all[0].cells[column].boots().flat_map(|boot| boot.samples);
            let windows = windows
                .filter_map(|it| it.run.counts.get(count::SECONDS))
                .collect_vec();
            let elapsed =
                (!windows.is_empty()).then(|| windows.iter().sum::<f64>() / windows.len() as f64);
            let [user, system, steal] = CPU_TIMES.map(mean);
            let [elapsed, user, system, steal] = [elapsed, user, system, steal]
                .map(|time| or_unknown(time.map(|it| format!("{it:.2}"))));
            let name = if column == 0 { workload } else { "" };
            rows.push([name.into(), variant.into(), elapsed, user, system, steal]);
        }
    }
    let columns = [
        ("Seconds a run", Left),
        ("Variant", Left),
        ("Elapsed", Right),
        ("User", Right),
        ("System", Right),
        ("Steal", Right),
    ];
    let key = "These are the measured domain's own counts, summed over its vCPUs. Steal is time that a \
               vCPU waited for a pCPU.";
    (table(columns, rows).into_iter())
        .flat_map(|table| [table, Block::Paragraph(key.into())])
        .collect()
}

pub fn neighbours(comparison: &VariantComparison) -> Option<Block> {
    let rows = comparison.primaries().filter_map(|row| {
        let sides = row.sides.both();
        let [baseline, variant] = sides.map(|side| side.switches(SwitchKind::Neighbour).per_second);
        baseline.or(variant)?;
        let [baseline, variant] =
            [baseline, variant].map(|rate| or_unknown(rate.map(|it| digits(it, 3))));
        Some([row.key.workload.into(), baseline, variant])
    });
    let columns = [
        ("Neighbours' switches, beside", Left),
        ("Baseline per second", Right),
        ("Variant per second", Right),
    ];
    table(columns, rows)
}
