//! The forest plot: each workload's slowdown and interval, against the margin.

use maud::{Markup, html};

use super::axis::{Axis, extent};
use super::{Plot, WIDE, dot, fitted, line, px, text, text_width};
use crate::analysis::{Analysis, Estimate, Judgement, VariantComparison, Verdict};
use crate::report::numbers::{self, ratio};
use crate::report::sections::verdicts::{GEOMEAN, title};

const ROW: f64 = 26.0;
const TOP: f64 = 6.0;
const AXIS: f64 = 42.0;
/// An interval may stretch the axis by this factor beyond the slowdowns, and is then cut off.
const STRETCH: f64 = 2.0;

struct Row<'a> {
    name: &'a str,
    estimate: Estimate,
    judgement: Option<Judgement>,
    is_mean: bool,
}

impl Row<'_> {
    fn figures(&self, with_interval: bool) -> String {
        let slowdown = ratio(self.estimate.slowdown());
        match self.estimate.interval.filter(|_| with_interval) {
            Some(interval) => format!("{slowdown} ({})", numbers::interval(&interval)),
            None => slowdown,
        }
    }

    fn class(&self) -> &'static str {
        match self.judgement.map(|judgement| judgement.verdict) {
            Some(Verdict::Slower) => "slower",
            Some(Verdict::Faster) => "faster",
            Some(Verdict::Within) => "within",
            Some(Verdict::Inconclusive) => "unsure",
            None => "unsure hollow",
        }
    }
}

/// An axis that shows `wanted` and every estimate, and as much of their intervals as is sensible.
pub(super) fn slowdown_axis(
    wanted: [f64; 2],
    rows: impl Iterator<Item = [f64; 3]> + Clone,
) -> Axis {
    let [low, high] = extent(rows.clone().map(|row| row[1]).chain(wanted));
    let ends = rows
        .flatten()
        .map(|end| end.clamp(low / STRETCH, high * STRETCH));
    Axis::log(extent(ends.chain(wanted)))
}

/// Nothing, if no workload has a slowdown.
pub fn plot(analysis: &Analysis, comparison: &VariantComparison, width: f64) -> Option<Plot> {
    let workloads = comparison.primaries().filter_map(|row| {
        let (name, judgement) = (row.key.workload, row.judgement);
        Some(Row {
            name,
            estimate: row.estimate?,
            judgement,
            is_mean: false,
        })
    });
    let mean = comparison.geomean.iter().map(|mean| Row {
        name: GEOMEAN,
        estimate: mean.estimate,
        judgement: mean.judgement,
        is_mean: true,
    });
    let rows: Vec<_> = workloads.chain(mean).collect();
    rows.first()?;

    let band = [analysis.margin.ratio().recip(), analysis.margin.ratio()];
    let axis = slowdown_axis(
        band,
        rows.iter().map(|row| {
            let slowdown = row.estimate.slowdown();
            row.estimate
                .interval
                .map_or([slowdown; 3], |it| [it.low, slowdown, it.high])
        }),
    );
    let wide = width >= WIDE;
    let names = extent(rows.iter().map(|row| text_width(row.name)))[1].min(width * 0.42);
    let figures = extent(rows.iter().map(|row| text_width(&row.figures(wide))))[1];
    let span = [names + 14.0, width - figures - 14.0];
    let x = |slowdown| axis.place(slowdown, span);
    let bottom = TOP + ROW * rows.len() as f64;

    let marks = html! {
        rect.band x=(px(x(band[0]))) y=(TOP) width=(px(x(band[1]) - x(band[0]))) height=(bottom - TOP) {}
        @for (at, label) in axis.spaced(span, true) {
            (line("grid", [at, TOP], [at, bottom]))
            (text("soft middle", [at, bottom + 16.0], label))
        }
        (line("axis", [x(1.0), TOP], [x(1.0), bottom]))
        (text("soft middle", [(span[0] + span[1]) / 2.0, bottom + 35.0], "slowdown (log axis)"))
        @for (place, row) in rows.iter().enumerate() {
            @let y = TOP + ROW * (place as f64 + 0.5);
            @let weight = if row.is_mean { "strong" } else { "" };
            (text(weight, [0.0, y + 4.0], &fitted(row.name, names)))
            (text(&format!("end {weight}"), [width, y + 4.0], &row.figures(wide)))
            (whisker(row, &axis, span, y))
            (dot(row.class(), [x(row.estimate.slowdown()), y], &format!("{}: {}", row.name, row.figures(true))))
        }
    };
    Some(Plot {
        width,
        height: bottom + AXIS,
        description: format!(
            "The slowdown of each workload: {}",
            title(analysis, comparison)
        ),
        marks,
    })
}

/// The interval, with an arrowhead at an end that is cut off.
fn whisker(row: &Row, axis: &Axis, span: [f64; 2], y: f64) -> Markup {
    let class = format!("whisker {}", row.class());
    html! {
        @if let Some(interval) = row.estimate.interval {
            (line(&class, [axis.place(interval.low, span), y], [axis.place(interval.high, span), y]))
            @for (end, back) in [(interval.low, 6), (interval.high, -6)] {
                @if !axis.holds(end) {
                    path class=(class) d={ "M" (px(axis.place(end, span))) " " (y) "m" (back) " -4l" (-back) " 4l" (back) " 4" } {}
                }
            }
        }
    }
}

/// What the marks mean.
pub fn key(analysis: &Analysis) -> String {
    format!(
        "Right of 1 is slower. Lines are 95% intervals, and the shaded band is the {} margin. \
         Orange is slower, green faster, blue within the margin, grey inconclusive; a hollow \
         point has no verdict.",
        analysis.margin
    )
}
