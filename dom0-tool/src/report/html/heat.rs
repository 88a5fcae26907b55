//! The heat map of variants by workloads. Its figures say all that its colours do.

use maud::{Markup, html};

use crate::report::document::{Heat, HeatMap, printable};

/// With more variants, a column has no room for a name.
const MOST_NAMED: usize = 8;
/// The strongest tint, in percent, under which text is still easy to read.
const STRONGEST: f64 = 55.0;

pub fn map(map: &HeatMap) -> Markup {
    let cells = map.rows.iter().flat_map(|(_, cells)| cells);
    let sizes = cells.filter_map(|cell| Some(cell.proven?.ln().abs()));
    // A map of changes of 1% must not look like one of changes of 50%.
    let largest = sizes.fold(1.25_f64.ln(), f64::max);
    let tint = |cell: &Heat| {
        let log = cell.proven?.ln();
        let colour = if log > 0.0 { "slower" } else { "faster" };
        let strength = STRONGEST * (0.15 + 0.85 * log.abs() / largest);
        Some(format!(
            "background: color-mix(in srgb, var(--{colour}) {strength:.0}%, var(--page))"
        ))
    };
    html! {
        div.table {
            table.heat {
                thead {
                    tr {
                        th { "Workload" }
                        @for (rank, variant) in (1_usize..).zip(&map.variants) {
                            th.figure title=(printable(variant)) {
                                "#" (rank)
                                @if map.variants.len() <= MOST_NAMED { small { (printable(variant)) } }
                            }
                        }
                    }
                }
                tbody {
                    @for (workload, cells) in &map.rows {
                        tr {
                            td { (printable(workload)) }
                            @for cell in cells {
                                td.figure.unproven[cell.proven.is_none()] style=[tint(cell)] { (cell.text) }
                            }
                        }
                    }
                }
            }
        }
    }
}
