//! Breaks down one function's cost by source line, or by address if the build has no debug
//! information.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Selection;
use crate::analysis::{Analysis, Count, Inside, MetricSeries, Spot};
use crate::profile::{CostMetric, Line};
use crate::report::document::printable;
use crate::report::labels::metric_name;
use crate::report::numbers::per_unit;
use crate::report::plain_table;
use crate::report::table::Table;

/// The function's cost in one workload, under each of the variants that are shown.
struct Breakdown<'s, 'a> {
    series: &'s MetricSeries<'a>,
    metric: CostMetric,
    variants: Vec<(&'a str, Inside<'a>)>,
}

/// A row of the table. Source lines sort by file and number, before addresses with no source line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Location<'a> {
    Line(&'a Line),
    Offset(Spot<'a>),
}

pub fn render(selection: &Selection, as_json: bool) -> Option<String> {
    let columns = [0]
        .into_iter()
        .chain(selection.compared())
        .unique()
        .collect_vec();
    let all = selection.series.iter().map(|&series| {
        let costs = |&column: &usize| {
            Some((
                selection.analysis.variants[column],
                Inside::new(&series.cells[column])?,
            ))
        };
        Breakdown {
            series,
            metric: selection.metric(),
            variants: columns.iter().filter_map(costs).collect(),
        }
    });
    let all = all
        .filter(|it| it.variants.iter().any(|(_, costs)| !costs.spots.is_empty()))
        .collect_vec();
    all.first()?;
    let function = selection.function?;
    if as_json {
        return Some(selection.json_document(
            "insides",
            all.iter().flat_map(|it| it.json(function)).collect(),
        ));
    }
    let Analysis {
        variants, dataset, ..
    } = selection.analysis;
    let is_shown = |variant: &str| columns.iter().any(|&it| variants[it] == variant);
    let boots = dataset.boots.iter().filter(|it| is_shown(&it.id.variant));
    let note = (!boots.map(|boot| &boot.build_id).all_equal())
        .then(|| "The variants are different builds of Xen: each column's offsets and lines refer to that variant's build.\n".to_owned());
    let tables = all.iter().map(|it| it.table(function));
    Some(selection.with_caveats(note.into_iter().chain(tables)))
}

impl Breakdown<'_, '_> {
    fn table(&self, function: &str) -> String {
        // Group by line only if every variant has line numbers, so that the rows can be compared.
        let has_lines = |(_, costs): &(_, Inside)| {
            costs.spots.is_empty() || costs.spots.values().any(|it| it.line.is_some())
        };
        let by_line = self.variants.iter().all(has_lines);
        let mut rows: BTreeMap<Location, Vec<f64>> = BTreeMap::new();
        for (column, (_, costs)) in self.variants.iter().enumerate() {
            for (&spot, count) in &costs.spots {
                let location = count
                    .line
                    .filter(|_| by_line)
                    .map_or(Location::Offset(spot), Location::Line);
                rows.entry(location)
                    .or_insert_with(|| vec![0.0; self.variants.len()])[column] +=
                    count.cost[self.metric];
            }
        }
        let heading = if by_line { "line" } else { "address" };
        let mut table = Table::of(&rows).text(heading, |(location, _)| match location {
            Location::Line((file, line)) => format!("{file}:{line}"),
            Location::Offset(spot) => format!("{}+{:#x}", spot.symbol, spot.offset),
        });
        for (column, (variant, _)) in self.variants.iter().enumerate() {
            table = table.number(variant, |(_, costs)| per_unit(costs[column]));
        }
        let key = &self.series.key;
        let title = format!(
            "{function} in {}, {} for each {}",
            key.workload,
            metric_name(self.metric),
            key.unit_of_work().unwrap_or_default()
        );
        format!("{}\n{}", printable(&title), plain_table(&table.build()))
    }

    fn json(&self, function: &str) -> impl Iterator<Item = Value> {
        let is_in_cycles = self.metric == CostMetric::Cycles;
        let address = move |(spot, count): (&Spot, &Count)| {
            json!({
                "layer": spot.layer.key(),
                "symbol": spot.symbol,
                "offset": spot.offset,
                // An address in the upper half is too large for a JSON number.
                "address": format!("{:#x}", count.address),
                "file": count.line.map(|line| &line.0),
                "line": count.line.map(|line| line.1),
                "instructions": count.cost[CostMetric::Instructions],
                "cycles": is_in_cycles.then_some(count.cost[CostMetric::Cycles]),
            })
        };
        self.variants.iter().map(move |(variant, costs)| {
            json!({
                "variant": variant,
                "workload": self.series.key.workload,
                "unit_of_work": self.series.key.unit_of_work(),
                "function": function,
                "addresses": costs.spots.iter().map(address).collect_vec(),
            })
        })
    }
}
