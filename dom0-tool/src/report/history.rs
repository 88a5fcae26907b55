//! What `xptibench history` prints. The keys of its JSON are public.

use std::path::Path;

use itertools::Itertools;
use maud::html;
use serde_json::{Value, json};

use super::commits::{bisect_command, margin_to_find};
use super::document::Align::{Left, Right};
use super::document::{Block, Table, or_unknown, printable};
use super::html::{blocks, both_widths, page};
use super::numbers::{change, count, ratio, value};
use super::plain::{plain_table, wrap};
use super::plot::trend;
use crate::analysis::Margin;
use crate::analysis::history::{NightlyRun, SHORTEST, Shift, Trend};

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
    /// What the kind of run means for its figures.
    pub caveats: Vec<&'static str>,
    pub warnings: Vec<String>,
}

impl History {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Table => self.text(),
            Format::Json => format!("{:#}\n", self.json()),
            Format::Html => self.html(),
        }
    }

    /// The workload, and whatever else tells this trend from the others.
    fn name(&self, trend: &Trend) -> String {
        let parts = |trend: &Trend| {
            let track = &trend.track;
            let said = |text: &Option<_>| text.as_deref().map_or_else(String::new, String::from);
            let site = if track.emulated {
                "emulated"
            } else {
                "hardware"
            };
            [
                track.variant.clone(),
                said(&track.host),
                site.into(),
                track.metric.clone(),
                if track.higher_is_better {
                    "higher is better"
                } else {
                    "lower is better"
                }
                .into(),
                said(&track.parameters),
                said(&track.guest),
            ]
        };
        let siblings = self
            .trends
            .iter()
            .filter(|it| it.track.workload == trend.track.workload);
        let siblings = siblings.map(parts).collect_vec();
        let own = parts(trend).into_iter().enumerate();
        let telling = own.filter(|(place, part)| {
            !part.is_empty() && siblings.iter().any(|it| it[*place] != *part)
        });
        [trend.track.workload.clone()]
            .into_iter()
            .chain(telling.map(|it| it.1))
            .join(", ")
    }

    fn all_warnings(&self) -> Vec<String> {
        let with_strays = self.trends.iter().filter(|it| !it.strays.is_empty());
        let strays = with_strays.map(|trend| {
            let day = |&at: &usize| or_unknown(trend.runs[at].origin.day());
            format!(
                "{}: no step is looked for in a run that stands far from both of its neighbours ({}).",
                self.name(trend),
                trend.strays.iter().map(day).join(", ")
            )
        });
        self.warnings.iter().cloned().chain(strays).collect()
    }

    fn cautions(&self) -> Vec<String> {
        let warnings = self
            .all_warnings()
            .into_iter()
            .map(|it| format!("Warning: {it}"));
        self.caveats
            .iter()
            .map(|&it| it.into())
            .chain(warnings)
            .collect()
    }

    /// One run is no step, but it may be the first of one.
    fn newest_runs_apart(&self) -> Vec<String> {
        let ends_apart = |trend: &&Trend| trend.strays.contains(&(trend.runs.len() - 1));
        let newest = self.trends.iter().filter(ends_apart).map(|trend| {
            let [before, last] = [2, 1].map(|back| trend.runs[trend.runs.len() - back].value);
            format!(
                "The newest run of {} stands apart: {} {}, after {}. One more run will show whether that is a step.",
                self.name(trend), value(last), trend.track.unit, value(before)
            )
        });
        newest.map(|it| printable(&it)).collect()
    }

    fn answer(&self) -> String {
        let steps = self.trends.iter().map(|trend| trend.steps.len()).sum();
        let margin = self.margin;
        match self.trends.iter().map(|trend| trend.runs.len()).max() {
            Some(most) if most < 2 * SHORTEST => format!(
                "A step cannot be shown in fewer than {} runs.",
                2 * SHORTEST
            ),
            _ if steps == 0 => format!("No step of {margin} or more is shown."),
            _ => format!(
                "{} of {margin} or more. A plus sign is a slowdown.",
                count(steps, "step")
            ),
        }
    }

    fn summary(&self) -> Table {
        let rows = self.trends.iter().map(|trend| {
            let [first, last] = [0, trend.runs.len() - 1].map(|at| &trend.runs[at]);
            let steps = trend
                .steps
                .iter()
                .map(|step| change(step.slowdown - 1.0))
                .join(" ");
            [
                self.name(trend),
                trend.runs.len().to_string(),
                or_unknown(first.origin.day()),
                value(first.value),
                value(last.value),
                trend.track.unit.clone(),
                or_unknown(Some(steps).filter(|it| !it.is_empty())),
            ]
        });
        let columns = [
            ("Workload", Left),
            ("Runs", Right),
            ("Since", Left),
            ("First", Right),
            ("Last", Right),
            ("Unit", Left),
            ("Steps", Left),
        ];
        Table::new(columns, rows)
    }

    fn sentence(&self, trend: &Trend, step: &Shift) -> String {
        let [before, after] = step.between.map(|at| &trend.runs[at]);
        let [from, to] = [before, after].map(|night| or_unknown(night.origin.day()));
        let [low, high] = step.interval.map(ratio);
        let mut text = format!(
            "{}: slowdown {} ({low} to {high}) between {from} and {to}.",
            self.name(trend),
            ratio(step.slowdown)
        );
        if before.origin.compiler != after.origin.compiler {
            text += " The compiler changed too.";
        }
        if before.tool != after.tool {
            text += " The benchmark's version changed too.";
        }
        let is_changed = |label: &&String| {
            (before.settings.get(*label)).is_some_and(|was| *was != after.settings[*label])
        };
        let changed = after.settings.keys().filter(is_changed).join(", ");
        if !changed.is_empty() {
            text += &format!(" The set-up changed too, and may be the cause: {changed}.");
        }
        text += match [before, after].map(|night| night.origin.clean_commit()) {
            [Some(good), Some(bad)] if good == bad => {
                " Both ran the same commit, so the cause is not in Xen's source."
            }
            [Some(_), Some(_)] => "",
            _ => " These runs do not both name a commit, so there is nothing to bisect.",
        };
        text
    }

    fn text(&self) -> String {
        let paragraph = |text: &str| wrap(&printable(text), 80, "", "").join("\n") + "\n";
        let opening = [self.newest_runs_apart(), self.cautions()].concat();
        let mut parts = opening.iter().map(|it| paragraph(it)).collect_vec();
        parts.extend([plain_table(&self.summary()), paragraph(&self.answer())]);
        for trend in &self.trends {
            parts.extend(trend.steps.iter().map(|step| {
                let command = command(trend, step, self.margin).map(|it| format!("  {it}\n"));
                paragraph(&self.sentence(trend, step)) + &command.unwrap_or_default()
            }));
        }
        parts.join("\n")
    }

    fn html(&self) -> String {
        const KEY: &str =
            "Each dot is one run. A band is where a step may lie. The axis does not start at zero.";
        let cautions = self.cautions().into_iter().map(Block::Caution);
        let body = html! {
            @for sentence in self.newest_runs_apart() { p.answer { (sentence) } }
            p.answer { (self.answer()) }
            (blocks(&cautions.chain([Block::Table(self.summary())]).collect_vec()))
            @for trend in &self.trends {
                h2 { (printable(&self.name(trend))) }
                (both_widths(|width| Some(trend::plot(trend, width)), KEY))
                @for step in &trend.steps {
                    p { (printable(&self.sentence(trend, step))) }
                    @if let Some(command) = command(trend, step, self.margin) { p { code { (command) } } }
                }
            }
        };
        page("xptibench: history", body)
    }

    fn json(&self) -> Value {
        let trends = self.trends.iter().map(|trend| {
            let steps = trend.steps.iter().map(|step| {
                let [before, after] = step.between.map(|at| run(&trend.runs[at]));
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
                "runs": trend.runs.iter().map(run).collect_vec(), "steps": steps.collect_vec(),
            })
        });
        json!({
            "producer": super::PRODUCER, "margin": self.margin.fraction(), "caveats": self.caveats,
            "warnings": self.all_warnings(), "trends": trends.collect_vec(),
        })
    }
}

fn run(night: &NightlyRun) -> Value {
    let origin = &night.origin;
    json!({
        "input": night.input.to_string_lossy(), "date": origin.date, "commit": origin.commit,
        "compiler": origin.compiler, "value": night.value, "boots": night.boots,
    })
}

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
        margin_to_find(step.slowdown, margin),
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
