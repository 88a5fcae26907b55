//! The plot of one workload's value in each run of a history, with its steps and the mean between them.

use itertools::Itertools;
use maud::html;

use super::axis::{Axis, extent};
use super::chart::Frame;
use super::{Plot, dot, line, px, text, text_width};
use crate::analysis::history::Trend;
use crate::report::numbers::{change, value};

pub const CAPTION: &str = "Each dot is one run. A shaded band covers the runs where a step may lie. The axis does not start at zero.";
const HEIGHT: f64 = 240.0;
const LINE_HEIGHT: f64 = 14.0;

/// Places labels from left to right, each in the first row where it overlaps no other label.
#[derive(Default)]
struct Labels {
    row_ends: Vec<f64>,
}

impl Labels {
    fn row_for(&mut self, start: f64, label: &str) -> usize {
        let free = self.row_ends.iter().position(|end| *end < start);
        let row = free.unwrap_or(self.row_ends.len());
        self.row_ends.resize(self.row_ends.len().max(row + 1), 0.0);
        self.row_ends[row] = start + text_width(label) + 4.0;
        row
    }
}

pub fn plot(trend: &Trend, width: f64) -> Plot {
    let Trend { runs, steps, .. } = trend;
    let day = |index: usize| runs[index].origin.day().unwrap_or_default();
    let without_year = |index| day(index).split('-').skip(1).join("-");
    let frame = Frame::new(
        Axis::names((0..runs.len()).map(without_year)),
        Axis::linear(extent(runs.iter().map(|run| run.value))),
        [width, HEIGHT],
    );
    let [bottom, top] = frame.y_span;
    let x = |index: f64| frame.x.coordinate(index, frame.x_span);
    let bounds = [0]
        .into_iter()
        .chain(steps.iter().map(|step| step.at))
        .chain([runs.len()]);
    let mut labels = Labels::default();
    let marks = html! {
        @for step in steps {
            @let [left, right] = step.between.map(|index| x(index as f64));
            @let label = change(step.slowdown - 1.0);
            @let start = if left > width / 2.0 { left - 4.0 - text_width(&label) } else { right + 4.0 };
            @let row = labels.row_for(start, &label);
            rect.band x=(px(left)) y=(px(top)) width=(px(right - left)) height=(px(bottom - top)) {}
            (text("strong halo", [start, top + 10.0 + LINE_HEIGHT * row as f64], &label))
        }
        @for (from, to) in bounds.tuple_windows() {
            @let kept = (from..to).filter(|index| !trend.outliers.contains(index));
            @let logs = kept.map(|index| runs[index].value.ln()).collect_vec();
            @let level = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
            (line("whisker unsure", frame.point([from as f64 - 0.5, level]), frame.point([to as f64 - 0.5, level])))
        }
        @for (index, run) in runs.iter().enumerate() {
            @let commit = run.origin.short_commit().unwrap_or_default();
            (dot(if trend.outliers.contains(&index) { "unsure" } else { "within" }, frame.point([index as f64, run.value]), &format!("{} {commit}: {}", day(index), value(run.value))))
        }
    };
    frame.plot(["run, by date", &trend.track.unit], marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_would_overlap_another_goes_below_it() {
        let mut labels = Labels::default();
        let rows = [10.0, 20.0, 30.0, 200.0].map(|start| labels.row_for(start, "+12.5%"));
        assert_eq!(rows, [0, 1, 2, 0]);
    }
}
