//! The inside of one function: by source line where its build has debug information, or else by
//! offset.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Selection;
use crate::analysis::{Count, Inside, MetricSeries, Spot};
use crate::profile::{CostMetric, Line};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Table, printable};
use crate::report::plain::plain_table;
use crate::report::sections::profile::{count, metric_name};

/// One workload's function under each variant that is shown.
struct Sides<'s, 'a> {
    series: &'s MetricSeries<'a>,
    metric: CostMetric,
    sides: Vec<(&'a str, Inside<'a>)>,
}

/// Lines sort by file and number, and come before addresses that have none.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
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
        let side = |&column: &usize| {
            Some((
                selection.analysis.variants[column],
                Inside::new(&series.cells[column])?,
            ))
        };
        Sides {
            series,
            metric: selection.metric(),
            sides: columns.iter().filter_map(side).collect(),
        }
    });
    let all = all
        .filter(|it| it.sides.iter().any(|(_, side)| !side.spots.is_empty()))
        .collect_vec();
    all.first()?;
    let function = selection.function?;
    if as_json {
        return Some(selection.with_labels(
            "insides",
            all.iter().flat_map(|it| it.json(function)).collect(),
        ));
    }
    let shown = |variant: &str| {
        columns
            .iter()
            .any(|&column| selection.analysis.variants[column] == variant)
    };
    let boots = selection
        .analysis
        .dataset
        .boots
        .iter()
        .filter(|boot| shown(&boot.id.variant));
    let builds = (!boots.map(|boot| &boot.build_id).all_equal())
        .then(|| "The variants are different builds of Xen: an offset or a line is of each one's own code.\n".to_owned());
    Some(
        selection.with_caveats(
            builds
                .into_iter()
                .chain(all.iter().map(|it| it.table(function))),
        ),
    )
}

impl Sides<'_, '_> {
    fn table(&self, function: &str) -> String {
        // A side with no lines could not be set beside one that has them.
        let has_lines = |(_, side): &(_, Inside)| {
            side.spots.is_empty() || side.spots.values().any(|it| it.line.is_some())
        };
        let by_line = self.sides.iter().all(has_lines);
        let mut rows: BTreeMap<Place, Vec<f64>> = BTreeMap::new();
        for (column, (_, side)) in self.sides.iter().enumerate() {
            for (&spot, found) in &side.spots {
                let place = found
                    .line
                    .filter(|_| by_line)
                    .map_or(Place::Offset(spot), Place::Line);
                rows.entry(place)
                    .or_insert_with(|| vec![0.0; self.sides.len()])[column] +=
                    found.cost[self.metric];
            }
        }
        let rows = rows.into_iter().map(|(place, counts)| {
            let place = match place {
                Place::Line((file, line)) => format!("{file}:{line}"),
                Place::Offset(spot) => format!("{}+{:#x}", spot.symbol, spot.offset),
            };
            [place]
                .into_iter()
                .chain(counts.into_iter().map(count))
                .collect()
        });
        let first = (if by_line { "line" } else { "address" }.into(), Left);
        let variants = self
            .sides
            .iter()
            .map(|(variant, _)| (variant.to_string(), Right));
        let table = Table {
            columns: [first].into_iter().chain(variants).collect(),
            rows: rows.collect(),
        };
        let key = &self.series.key;
        let title = format!(
            "{function} in {}, {} for each {}",
            key.workload,
            metric_name(self.metric),
            key.unit_of_work().unwrap_or_default()
        );
        format!("{}\n{}", printable(&title), plain_table(&table))
    }

    fn json(&self, function: &str) -> impl Iterator<Item = Value> {
        let is_in_cycles = self.metric == CostMetric::Cycles;
        let address = move |(spot, found): (&Spot, &Count)| {
            json!({
                "layer": spot.layer.key(),
                "symbol": spot.symbol,
                "offset": spot.offset,
                // JSON's numbers cannot hold an address in the upper half.
                "address": format!("{:#x}", found.address),
                "file": found.line.map(|line| &line.0),
                "line": found.line.map(|line| line.1),
                "instructions": found.cost[CostMetric::Instructions],
                "cycles": is_in_cycles.then_some(found.cost[CostMetric::Cycles]),
            })
        };
        self.sides.iter().map(move |(variant, side)| {
            json!({
                "variant": variant,
                "workload": self.series.key.workload,
                "unit_of_work": self.series.key.unit_of_work(),
                "function": function,
                "addresses": side.spots.iter().map(address).collect_vec(),
            })
        })
    }
}
