//! The samples as a table that `report` reads back to the same comparisons.

use std::collections::HashMap;

use xptibench_workloads::Better;

use super::{RenderError, sections};
use crate::analysis::{Analysis, distinct, group_by};
use crate::dataset::{Clock, Sample, Text};
use crate::import::csv::{Column, as_text};

type Cells = Vec<(Column, String)>;

pub fn render(analysis: &Analysis) -> Result<String, RenderError> {
    let dataset = analysis.dataset;
    let run = |variant: &Text, workload: &Text, host: &Option<Text>, boot: &Text, last| {
        let mut cells = place(variant, workload, host, boot);
        cells.push(last);
        (workload.clone(), cells)
    };
    let failures = dataset.failures.iter().map(|it| {
        let reason = if it.reason.trim().is_empty() {
            "failed"
        } else {
            &it.reason
        };
        run(
            &it.variant,
            &it.workload,
            &it.host,
            &it.boot,
            (Column::Failure, as_text(reason)),
        )
    });
    let saturations = dataset.saturations.iter().map(|it| {
        run(
            &it.variant,
            &it.workload,
            &it.host,
            &it.boot,
            (Column::SaturatedAt, it.rate.to_string()),
        )
    });
    let mut incidents: HashMap<Text, Vec<Cells>> = HashMap::new();
    for (workload, cells) in failures.chain(saturations) {
        incidents.entry(workload).or_default().push(cells);
    }

    // Workload by workload and metric by metric, since a reader takes their order from the rows.
    let all = analysis.series.iter().chain(&analysis.unjudged);
    let rows = group_by(all, |series| series.subject.workload)
        .into_iter()
        .flat_map(|(workload, all)| {
            let samples = all
                .into_iter()
                .flat_map(|series| &series.cells)
                .flat_map(|cell| &cell.samples);
            samples
                .map(|it| sample(it))
                .chain(incidents.remove(workload).unwrap_or_default())
        });

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(Column::ALL.map(Column::name))?;
    let mut rows = rows.fuse();
    let mut note = Some(sections::caveats(analysis).join(" ")).filter(|note| !note.is_empty());
    let mut warnings = distinct(&analysis.warnings).into_iter();
    // The note and the warnings ride on the first rows, so that a table of samples stays one.
    while let Some(mut cells) = rows
        .next()
        .or_else(|| (note.is_some() || warnings.len() > 0).then(Vec::new))
    {
        cells.push((Column::Baseline, as_text(analysis.baseline)));
        cells.extend(dataset.interim.then(|| (Column::Interim, "true".into())));
        cells.extend(
            dataset
                .no_hypervisor
                .then(|| (Column::NoHypervisor, "true".into())),
        );
        cells.extend(note.take().map(|note| (Column::Note, note)));
        cells.extend(
            warnings
                .next()
                .map(|warning| (Column::Warning, as_text(warning))),
        );
        let mut record = Column::ALL.map(|_| "");
        for (column, cell) in &cells {
            record[*column as usize] = cell;
        }
        writer.write_record(record)?;
    }
    Ok(String::from_utf8(
        writer.into_inner().map_err(|error| error.into_error())?,
    )?)
}

fn place(variant: &str, workload: &str, host: &Option<Text>, boot: &str) -> Cells {
    vec![
        (Column::Variant, as_text(variant)),
        (Column::Workload, as_text(workload)),
        (Column::Host, as_text(host.as_deref().unwrap_or_default())),
        (Column::Boot, as_text(boot)),
    ]
}

fn sample(sample: &Sample) -> Cells {
    let (counts, conditions) = (&sample.counts, &*sample.conditions);
    let better = match sample.better {
        _ if sample.informational => "neither",
        Better::Higher => "higher",
        _ => "lower",
    };
    let clock = conditions.clock.map(|clock| match clock {
        Clock::Instructions => "instructions",
        Clock::Wall => "wall",
    });
    let texts = [
        (Column::Metric, Some(&*sample.metric)),
        (Column::Unit, Some(&sample.unit)),
        (Column::Better, Some(better)),
        (
            Column::Emulated,
            conditions
                .emulated
                .map(|emulated| if emulated { "true" } else { "false" }),
        ),
        (Column::Clock, clock),
        (Column::Parameters, conditions.parameters.as_deref()),
        (Column::Tool, conditions.tool.as_deref()),
        (Column::Guest, conditions.guest.as_deref()),
    ];
    let whole = [
        (Column::Repeat, Some(sample.repeat.into())),
        (Column::HostSwitches, counts.host_switches),
        (Column::GuestSwitches, counts.guest_switches),
        (Column::Dom0Switches, counts.dom0_switches),
        (Column::TaskSwitches, counts.task_switches),
        (Column::SchedulerRuns, counts.scheduler_runs),
    ];
    let real = [
        (Column::Value, Some(sample.value)),
        (Column::Seconds, counts.seconds),
        (Column::Operations, counts.operations),
    ];
    let mut cells = place(
        &sample.variant,
        &sample.workload,
        &conditions.host,
        &sample.boot,
    );
    cells.extend(
        texts
            .into_iter()
            .filter_map(|(column, text)| Some((column, as_text(text?)))),
    );
    cells.extend(
        whole
            .into_iter()
            .filter_map(|(column, count)| Some((column, count?.to_string()))),
    );
    cells.extend(
        real.into_iter()
            .filter_map(|(column, value)| Some((column, value?.to_string()))),
    );
    cells
}
