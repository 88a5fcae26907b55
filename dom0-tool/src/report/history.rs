//! The output of `xptibench history`: each workload's trend over many runs, and the steps in it.
//!
//! The JSON keys are a public interface: add to them, but never rename or remove one.

use std::path::Path;

use itertools::{Itertools, chain};
use serde_json::{Value, json};

use super::bisect_command::{bisect_command, margin_option};
use super::document::{Block, Document};
use super::numbers::{change, count, ratio, value};
use super::plot;
use super::render::{html, text::TERMINAL};
use super::table::{Table, UNKNOWN};
use crate::analysis::Margin;
use crate::analysis::history::{MIN_SEGMENT_RUNS, NightlyRun, Shift, Trend};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    /// One page with plots, which needs no network
    Html,
}

pub struct History {
    pub trends: Vec<Trend>,
    pub margin: Margin,
    /// The limits that follow from the kind of run, such as emulation.
    pub caveats: Vec<&'static str>,
    pub warnings: Vec<String>,
}

impl History {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Table => TERMINAL.render(&self.document()),
            Format::Json => format!("{:#}\n", self.json()),
            Format::Html => html::render("xptibench: history", &self.document()),
        }
    }

    fn document(&self) -> Document {
        let mut doc = Document::default();
        doc.blocks.extend(self.newest_outliers().map(Block::Answer));
        doc.notices(self.caveats.iter().copied());
        doc.notices(
            self.all_warnings()
                .iter()
                .map(|it| format!("Warning: {it}")),
        );
        doc.push(Block::Answer(self.answer()));
        doc.push(Block::Listing(self.summary()));
        for trend in &self.trends {
            doc.section(self.name(trend), |doc| {
                let draw = |width| Some(plot::trend::plot(trend, width));
                plot::add_figure(doc, draw, plot::trend::CAPTION);
                for step in &trend.steps {
                    doc.paragraph(describe_step(trend, step));
                    doc.blocks
                        .extend(command(trend, step, self.margin).map(Block::Command));
                }
            });
        }
        doc
    }

    /// Names a trend by its workload, and by each property in which trends of that workload differ.
    fn name(&self, trend: &Trend) -> String {
        let workload = &*trend.track.workload;
        let similar = self
            .trends
            .iter()
            .filter(|it| it.track.workload == workload);
        let similar = similar.map(properties).collect_vec();
        let distinctive = properties(trend)
            .into_iter()
            .enumerate()
            .filter(|(index, value)| {
                !value.is_empty() && similar.iter().any(|it| it[*index] != *value)
            });
        chain([workload], distinctive.map(|(_, value)| value)).join(", ")
    }

    /// Returns the inputs' warnings, and one for each trend that has outliers.
    fn all_warnings(&self) -> Vec<String> {
        let with_outliers = self.trends.iter().filter(|it| !it.outliers.is_empty());
        let outliers = with_outliers.map(|trend| {
            let day_of = |&at: &usize| day(&trend.runs[at]);
            format!(
                "{}: the search for steps ignores runs that differ greatly from both of their neighbours ({}).",
                self.name(trend),
                trend.outliers.iter().map(day_of).join(", ")
            )
        });
        self.warnings.iter().cloned().chain(outliers).collect()
    }

    /// Reports each trend whose newest run is an outlier, since that run may be the start of a step.
    fn newest_outliers(&self) -> impl Iterator<Item = String> {
        let ends_in_outlier = |trend: &&Trend| trend.outliers.contains(&(trend.runs.len() - 1));
        self.trends.iter().filter(ends_in_outlier).map(|trend| {
            let [before, last] = [2, 1].map(|back| value(trend.runs[trend.runs.len() - back].value));
            format!(
                "The newest run of {} stands apart: {last} {}, where the previous run gave {before}. One more run will show whether this is a step.",
                self.name(trend), trend.track.unit
            )
        })
    }

    fn answer(&self) -> String {
        let steps = self.trends.iter().map(|trend| trend.steps.len()).sum();
        let margin = self.margin;
        match self.trends.iter().map(|trend| trend.runs.len()).max() {
            Some(longest) if longest < 2 * MIN_SEGMENT_RUNS => format!(
                "A step cannot be shown in fewer than {} runs.",
                2 * MIN_SEGMENT_RUNS
            ),
            _ if steps == 0 => format!("No step of {margin} or more is shown."),
            _ => format!(
                "{} of {margin} or more. A plus sign is a slowdown.",
                count(steps, "step")
            ),
        }
    }

    fn summary(&self) -> Table {
        let steps = |trend: &Trend| {
            let mut sizes = trend.steps.iter().map(|step| change(step.slowdown - 1.0));
            (!trend.steps.is_empty()).then(|| sizes.join(" "))
        };
        Table::of(&self.trends)
            .text("Workload", |trend| self.name(trend))
            .number("Runs", |trend| trend.runs.len().to_string())
            .text("Since", |trend| trend.runs.first()?.origin.day())
            .number("First", |trend| Some(value(trend.runs.first()?.value)))
            .number("Last", |trend| Some(value(trend.runs.last()?.value)))
            .text("Unit", |trend| &trend.track.unit)
            .text("Steps", steps)
            .build()
    }

    fn json(&self) -> Value {
        let trends = self.trends.iter().map(|trend| {
            let steps = trend.steps.iter().map(|step| {
                let [before, after] = step.between.map(|at| run_json(&trend.runs[at]));
                json!({
                    "date": trend.runs[step.at].origin.date, "before": before, "after": after,
                    "slowdown": step.slowdown, "interval": step.interval, "bisect": command(trend, step, self.margin),
                })
            });
            let track = &trend.track;
            json!({
                "workload": track.workload, "variant": track.variant, "metric": track.metric, "unit": track.unit,
                "host": track.host, "emulated": track.emulated, "clock": track.clock,
                "parameters": track.parameters, "guest": track.guest,
                "runs": trend.runs.iter().map(run_json).collect_vec(), "steps": steps.collect_vec(),
            })
        });
        json!({
            "producer": super::PRODUCER, "margin": self.margin.fraction(), "caveats": self.caveats,
            "warnings": self.all_warnings(), "trends": trends.collect_vec(),
        })
    }
}

/// Returns the properties, other than the workload, that identify a trend.
fn properties(Trend { track, .. }: &Trend) -> [&str; 7] {
    let direction = match track.higher_is_better {
        true => "higher is better",
        false => "lower is better",
    };
    [
        &track.variant,
        track.host.as_deref().unwrap_or_default(),
        if track.emulated {
            "emulated"
        } else {
            "hardware"
        },
        &track.metric,
        direction,
        track.parameters.as_deref().unwrap_or_default(),
        track.guest.as_deref().unwrap_or_default(),
    ]
}

/// Gives a step's size and dates, and whatever else changed between the two runs.
fn describe_step(trend: &Trend, step: &Shift) -> String {
    let [before, after] = step.between.map(|at| &trend.runs[at]);
    let [from, to] = [before, after].map(day);
    let [low, high] = step.interval.map(ratio);
    let mut text = format!(
        "The slowdown between {from} and {to} is {} ({low} to {high}).",
        ratio(step.slowdown)
    );
    if before.origin.compiler != after.origin.compiler {
        text += " The compiler changed too.";
    }
    if before.tool != after.tool {
        text += " The benchmark's version changed too.";
    }
    let has_changed = |label: &&String| {
        (before.settings.get(*label)).is_some_and(|was| *was != after.settings[*label])
    };
    let changed = after.settings.keys().filter(has_changed).join(", ");
    if !changed.is_empty() {
        text += &format!(" The set-up changed too, and may be the cause: {changed}.");
    }
    text += match [before, after].map(|run| run.origin.clean_commit()) {
        [Some(good), Some(bad)] if good == bad => {
            " Both runs used the same commit, so the cause is not in Xen's source."
        }
        [Some(_), Some(_)] => "",
        _ => " At least one of the two runs names no commit, so there is nothing to bisect.",
    };
    text
}

fn day(run: &NightlyRun) -> String {
    run.origin.day().unwrap_or(UNKNOWN.into())
}

fn run_json(run: &NightlyRun) -> Value {
    let origin = &run.origin;
    json!({
        "input": run.input.to_string_lossy(), "date": origin.date, "commit": origin.commit,
        "compiler": origin.compiler, "value": run.value, "boots": run.boots,
    })
}

/// Returns the command that bisects a step, if the runs on either side name different commits.
fn command(trend: &Trend, step: &Shift, margin: Margin) -> Option<String> {
    let [before, after] = step.between.map(|at| &trend.runs[at]);
    if before.origin.clean_commit()? == after.origin.clean_commit()? {
        return None;
    }
    let (track, matrix) = (&trend.track, after.input.join(crate::store::MATRIX));
    let has_matrix = matrix.is_file();
    let arguments = [
        has_matrix.then(|| format!("--matrix={}", matrix.display())),
        (has_matrix && after.one_of_several).then(|| format!("--variant={}", track.variant)),
        Some(format!("--workload={}", track.workload)),
        margin_option(step.slowdown, margin),
        track.emulated.then(|| "--lab".into()),
    ];
    Some(bisect_command(
        Path::new(after.origin.repository.as_deref().unwrap_or("REPO")),
        [
            &before.origin.short_commit()?,
            &after.origin.short_commit()?,
        ],
        &arguments.into_iter().flatten().collect_vec(),
    ))
}
