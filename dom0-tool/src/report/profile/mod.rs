//! The output of `xptibench profile`: a list of every function, the lines of one function, or a
//! callgrind file.

mod callgrind;
mod lines;

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::document::Align::{Left, Right};
use super::document::{Document, Table, or_unknown, printable};
use super::labels::{layer_name, metric_name};
use super::numbers::{added_cells, per_unit, whole_percent};
use super::render::text::{TERMINAL, plain_table};
use super::sections;
use crate::analysis::{Analysis, Change, FunctionChange, MetricSeries, ProfileChange};
use crate::profile::{Activity, CostMetric};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    /// For callgrind_annotate and KCachegrind
    Callgrind,
}

/// The workloads, variant and function that the user selected.
pub struct Selection<'s, 'a> {
    pub analysis: &'s Analysis<'a>,
    /// The primary metric of each chosen workload.
    pub series: Vec<&'s MetricSeries<'a>>,
    /// The index of the chosen variant in the analysis, if the user chose one.
    pub variant: Option<usize>,
    pub function: Option<&'s str>,
}

impl Selection<'_, '_> {
    fn metric(&self) -> CostMetric {
        self.analysis
            .cost_metric()
            .unwrap_or(CostMetric::Instructions)
    }

    /// Returns the indices of the variants to show: the chosen one, or else every variant except
    /// the baseline. If the baseline is the only variant, it is shown alone.
    fn compared(&self) -> Vec<usize> {
        match (self.variant, self.analysis.variants.len()) {
            (Some(column), _) => vec![column],
            (None, 1) => vec![0],
            (None, variants) => (1..variants).collect(),
        }
    }

    fn changes(&self) -> impl Iterator<Item = (usize, ProfileChange<'_>)> {
        self.compared().into_iter().flat_map(|column| {
            (self.series.iter())
                .filter_map(move |series| Some((column, ProfileChange::new(series, column)?)))
        })
    }

    /// Returns a JSON document that has `items` under `key`, with the caveats and warnings.
    fn json_document(&self, key: &str, items: Vec<Value>) -> String {
        let analysis = self.analysis;
        let labelled = json!({
            "baseline": analysis.baseline,
            "emulated": analysis.emulated,
            "caveats": sections::caveats(analysis),
            "warnings": analysis.warnings,
            key: items,
        });
        format!("{labelled:#}\n")
    }

    /// Joins the caveats and `parts`, with blank lines between them.
    fn with_caveats(&self, parts: impl Iterator<Item = String>) -> String {
        let caveats = Document::build(|doc| doc.notices(sections::caveats(self.analysis)));
        let texts = [TERMINAL.render(&caveats)].into_iter().chain(parts);
        texts.filter(|text| !text.is_empty()).join("\n")
    }
}

/// Renders the selection, or returns `None` if no run has a profile that matches it.
pub fn render(selection: &Selection, format: Format) -> Option<String> {
    if format == Format::Callgrind {
        return callgrind::render(selection);
    }
    if selection.function.is_some() {
        return lines::render(selection, format == Format::Json);
    }
    let changes: Vec<_> = selection.changes().collect();
    changes.first()?;
    let (changes, variants) = (changes.iter(), &selection.analysis.variants);
    Some(match format {
        Format::Json => {
            let all = changes.map(|(column, change)| json(variants[*column], change, usize::MAX));
            selection.json_document("profiles", all.collect())
        }
        _ => selection.with_caveats(
            changes.map(|(column, change)| listing(selection.analysis, *column, change)),
        ),
    })
}

fn listing(analysis: &Analysis, column: usize, profile: &ProfileChange) -> String {
    let (baseline, variant) = (analysis.baseline, analysis.variants[column]);
    let row = |name: &str, layer: &str, change: &Change, share: Option<f64>| {
        let [added, interval] = added_cells(change);
        let [before, after] = change.value.both().map(|value| per_unit(*value));
        [
            name.into(),
            layer.into(),
            before,
            after,
            added,
            interval,
            or_unknown(share.map(whole_percent)),
        ]
    };
    let function = |it: &FunctionChange| {
        let layer = match it.activity {
            Activity::Work => layer_name(it.layer),
            Activity::Spinning => "spinning",
        };
        row(it.name, layer, &it.change, profile.share(it))
    };
    let functions = profile
        .functions(Activity::Work)
        .chain(profile.functions(Activity::Spinning));
    let columns = [
        ("function", Left),
        ("layer", Left),
        (baseline, Right),
        (variant, Right),
        ("added", Right),
        ("95% interval", Right),
        ("share", Right),
    ];
    let total = row("(all but spinning)", "", &profile.total, None);
    let mut table = Table::new(columns, [total].into_iter().chain(functions.map(function)));
    let mut title = format!(
        "{}, {} for each {}: {variant}",
        profile.workload,
        metric_name(profile.metric),
        profile.unit_of_work
    );
    if column == 0 {
        // The baseline has nothing to be compared with.
        table.columns.truncate(3);
        table.rows.iter_mut().for_each(|row| row.truncate(3));
    } else {
        title += &format!(" against {baseline}");
    }
    format!("{}\n{}", printable(&title), plain_table(&table))
}

/// Returns one workload's profile as JSON, with at most `limit` working functions and `limit`
/// spinning ones. Values are in instructions, except under the key `cycles`.
pub(super) fn json(variant: &str, profile: &ProfileChange, limit: usize) -> Value {
    let counted = profile.in_instructions();
    let is_in_cycles = profile.metric == CostMetric::Cycles;
    let functions = |activity| -> Vec<Value> {
        let by_name: HashMap<_, _> = (counted.functions(activity))
            .map(|function| ((function.layer, function.name), function))
            .collect();
        let each = profile
            .functions(activity)
            .take(limit)
            .filter_map(|primary| {
                let function = by_name.get(&(primary.layer, primary.name))?;
                let mut keys = function_json(profile, primary, function);
                keys["share"] = json!(counted.share(function));
                keys["string_steps"] = json!(function.string_steps);
                if is_in_cycles {
                    keys["tlb_misses"] = json!(primary.tlb_misses);
                    keys["cycles"]["share"] = json!(profile.share(primary));
                }
                Some(keys)
            });
        each.collect()
    };
    let events = profile.events.iter();
    let causes = profile.causes.iter().map(|(cause, change)| {
        json!({
            "name": cause.name(),
            "cycles": change.value,
            "added": change.added.value,
            "interval": change.added.interval(),
        })
    });
    let cycles = is_in_cycles.then(|| {
        let mut keys = change_json(&profile.total);
        keys["layers"] = layers_json(profile);
        keys
    });
    json!({
        "variant": variant,
        "workload": profile.workload,
        "unit_of_work": profile.unit_of_work,
        "added": counted.total.added.value,
        "interval": counted.total.added.interval(),
        "layers": layers_json(counted),
        "cycles": cycles,
        "causes": Value::from_iter(causes),
        "events": Value::from_iter(events.map(|(event, change)| (event.key(), json!(change.value)))),
        "functions": functions(Activity::Work),
        "spinning_functions": functions(Activity::Spinning),
    })
}

/// Returns a function's change as JSON. `primary` is the change in the profile's metric, and
/// `counted` is the change in instructions.
pub(super) fn function_json(
    profile: &ProfileChange,
    primary: &FunctionChange,
    counted: &FunctionChange,
) -> Value {
    let mut keys = change_json(&counted.change);
    keys["name"] = json!(counted.name);
    keys["layer"] = json!(counted.layer.key());
    if profile.metric == CostMetric::Cycles {
        keys["cycles"] = change_json(&primary.change);
    }
    keys
}

fn change_json(change: &Change) -> Value {
    json!({ "value": change.value, "added": change.added.value, "interval": change.added.interval() })
}

fn layers_json(profile: &ProfileChange) -> Value {
    let layers = profile
        .layers
        .iter()
        .map(|(layer, change)| (layer.key(), change));
    let all = layers.chain([("spinning", &profile.spinning)]);
    Value::from_iter(all.map(|(key, change)| (key, json!(change.value))))
}
