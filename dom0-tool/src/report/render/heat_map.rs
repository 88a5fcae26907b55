//! Renders the heat map in HTML. Colour is never the only signal: every cell also has its figure.

use maud::{Markup, html};

use crate::report::document::{HeatCell, HeatMap, printable};

/// With more variants than this, the columns are too narrow for names and show only ranks.
const MAX_NAMED_VARIANTS: usize = 8;
/// The strongest background tint, in percent, on which text is still easy to read.
const MAX_TINT: f64 = 55.0;

pub fn render(map: &HeatMap) -> Markup {
    let cells = map.rows.iter().flat_map(|(_, cells)| cells);
    let sizes = cells.filter_map(|cell| Some(cell.proven?.ln().abs()));
    // The scale extends to at least 25%, so that a map of 1% changes stays pale.
    let largest = sizes.fold(1.25_f64.ln(), f64::max);
    let tint = |cell: &HeatCell| {
        let log = cell.proven?.ln();
        let colour = if log > 0.0 { "slower" } else { "faster" };
        let strength = MAX_TINT * (0.15 + 0.85 * log.abs() / largest);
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
                                @if map.variants.len() <= MAX_NAMED_VARIANTS { small { (printable(variant)) } }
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
