//! The samples as a table that `report` reads back to the same comparisons.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use xptibench_workloads::Better;

use super::{RenderError, sections};
use crate::analysis::{Analysis, MetricKey, group_by};
use crate::dataset::{Clock, Declaration, MeasuredRun, Sample};
use crate::import::csv::{COUNT_PREFIX, Column, NOTHING, amount_name, as_text, role_name};

/// One row: its cells in the fixed columns, and the run whose counts it shows.
#[derive(Default)]
struct Row<'a> {
    cells: Vec<(Column, String)>,
    counted: Option<&'a MeasuredRun>,
}

pub fn render(analysis: &Analysis) -> Result<String, RenderError> {
    let dataset = analysis.dataset;
    let failures = dataset.failures().map(|(run, reason)| {
        let reason = if reason.trim().is_empty() {
            "failed"
        } else {
            reason
        };
        (run, (Column::Failure, as_text(reason)))
    });
    let saturations =
        (dataset.saturations()).map(|(run, rate)| (run, (Column::SaturatedAt, rate.to_string())));
    let mut incidents = failures
        .chain(saturations)
        .into_group_map_by(|&(run, _)| &*run.workload);

    // Workload by workload and metric by metric, which is the order that a report keeps.
    let all = analysis.series.iter().chain(&analysis.unjudged);
    let rows = group_by(all, |series| series.key.workload)
        .into_iter()
        .flat_map(|(workload, all)| {
            let declaration = &dataset.workloads[workload];
            let samples = all.into_iter().flat_map(move |series| {
                let samples = series.cells.iter().flat_map(|cell| &cell.samples);
                samples.map(move |&it| sample(it, &series.key, declaration))
            });
            let incident = move |(run, cell)| Row {
                cells: place(run, declaration).chain([cell]).collect(),
                counted: None,
            };
            samples.chain(
                incidents
                    .remove(workload)
                    .into_iter()
                    .flatten()
                    .map(incident),
            )
        });

    // A count with no fixed column gets one at the end.
    let mut headings: IndexSet<String> = Column::ALL.map(|column| column.name().into()).into();
    let counts = dataset
        .samples()
        .flat_map(|sample| sample.run.counts.iter());
    let place_of = |name| {
        let fixed = Column::COUNTS.iter().find(|column| column.name() == name);
        let heading = fixed.map_or_else(|| format!("{COUNT_PREFIX}{name}"), |_| String::from(name));
        (name, headings.insert_full(heading).0)
    };
    let count_places: HashMap<_, _> = counts
        .map(|(name, _)| name)
        .unique()
        .sorted()
        .map(place_of)
        .collect();

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&headings)?;
    let mut rows = rows.fuse();
    let mut note = Some(sections::caveats(analysis).join(" ")).filter(|note| !note.is_empty());
    let mut warnings = analysis.warnings.iter();
    // The note and the warnings ride on the first rows, so that a table of samples stays one.
    while let Some(Row { mut cells, counted }) = rows
        .next()
        .or_else(|| (note.is_some() || warnings.len() > 0).then(Row::default))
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
        let choices = counted.and_then(|run| dataset.crossed.get(&run.boot.variant));
        cells.extend(choices.map(|it| (Column::Choices, serde_json::json!(it).to_string())));
        let left_out = counted.and_then(|run| dataset.left_out.get(&run.boot.variant));
        cells.extend(left_out.map(|names| (Column::LeavesOut, as_text(&names.join(" ")))));
        let comparison = counted.and_then(|run| {
            analysis
                .variant_comparisons
                .iter()
                .find(|it| *it.variant == *run.boot.variant)
        });
        let not_exercised = comparison.filter(|comparison| comparison.is_not_exercised());
        cells.extend(
            not_exercised.map(|_| (Column::NotExercisedAgainst, as_text(analysis.baseline))),
        );
        let mut record = vec![String::new(); headings.len()];
        for (column, cell) in cells {
            record[column as usize] = cell;
        }
        for (name, value) in counted.into_iter().flat_map(|run| run.counts.iter()) {
            record[count_places[name]] = value.to_string();
        }
        writer.write_record(record)?;
    }
    Ok(String::from_utf8(
        writer.into_inner().map_err(|error| error.into_error())?,
    )?)
}

/// What every row says: which run it is of, and what kind of workload that is.
fn place(run: &MeasuredRun, declaration: &Declaration) -> impl Iterator<Item = (Column, String)> {
    let sweep = declaration.sweep.as_ref().map(|sweep| sweep.to_string());
    let texts = [
        (Column::Variant, &*run.boot.variant),
        (Column::Workload, &run.workload),
        (Column::Host, run.boot.host.as_deref().unwrap_or_default()),
        (Column::Boot, &run.boot.name),
        (
            Column::PairedRound,
            run.boot.paired_round.as_deref().unwrap_or_default(),
        ),
        (Column::Role, role_name(declaration.role)),
        (Column::BuiltIn, flag(declaration.built_in)),
        (Column::Sweep, sweep.as_deref().unwrap_or(NOTHING)),
    ];
    texts
        .map(|(column, text)| (column, as_text(text)))
        .into_iter()
}

fn flag(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

fn sample<'a>(sample: Sample<'a>, key: &MetricKey, declaration: &Declaration) -> Row<'a> {
    let conditions = &*sample.run.conditions;
    let better = match sample.better {
        _ if sample.informational => "neither",
        Better::Higher => "higher",
        _ => "lower",
    };
    let clock = conditions.clock.map(|clock| match clock {
        Clock::Instructions => "instructions",
        Clock::Wall => "wall",
    });
    let origin = &sample.run.origin;
    let date = origin.date.map(|date| date.to_string());
    let texts = [
        (Column::Date, date.as_deref()),
        (Column::Commit, origin.commit.as_deref()),
        (Column::Compiler, origin.compiler.as_deref()),
        (Column::Metric, Some(&*sample.metric)),
        (Column::Unit, Some(&sample.unit)),
        (Column::Better, Some(better)),
        (Column::Emulated, conditions.emulated.map(flag)),
        (Column::Clock, clock),
        (Column::Parameters, conditions.parameters.as_deref()),
        (Column::Tool, conditions.tool.as_deref()),
        (Column::Guest, conditions.guest.as_deref()),
        (Column::Primary, Some(flag(key.primary))),
        (
            Column::Work,
            Some(amount_name(key.work.map(|work| work.amount))),
        ),
        (Column::UnitOfWork, key.unit_of_work()),
        (Column::Artefact, key.artefact.then_some("true")),
    ];
    let texts = texts
        .into_iter()
        .filter_map(|(column, text)| Some((column, as_text(text?))));
    let numbers = [
        (Column::Repeat, sample.repeat.to_string()),
        (Column::Value, sample.value.to_string()),
    ];
    Row {
        cells: place(sample.run, declaration)
            .chain(texts)
            .chain(numbers)
            .collect(),
        counted: Some(sample.run),
    }
}
