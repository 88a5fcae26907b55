//! One workload night by night, with its levels and steps.

use itertools::Itertools;
use maud::html;

use super::axis::{Axis, extent};
use super::chart::Frame;
use super::{Plot, dot, line, px, text, text_width};
use crate::analysis::history::Trend;
use crate::report::numbers::{change, value};

const HEIGHT: f64 = 240.0;
const LINE_HEIGHT: f64 = 14.0;

/// Places labels from left to right, each in the first row where it overprints no other.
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
    let Trend {
        runs,
        steps,
        strays,
        ..
    } = trend;
    let day = |place: usize| runs[place].origin.day().unwrap_or_default();
    let without_year = |place| {
        day(place)
            .split_once('-')
            .map(|it| it.1.into())
            .unwrap_or_default()
    };
    let frame = Frame::new(
        Axis::names((0..runs.len()).map(without_year)),
        Axis::linear(extent(runs.iter().map(|night| night.value))),
        [width, HEIGHT],
    );
    let [bottom, top] = frame.up;
    let across = |place: f64| frame.x.place(place, frame.across);
    let bounds = [0]
        .into_iter()
        .chain(steps.iter().map(|step| step.at))
        .chain([runs.len()]);
    let mut labels = Labels::default();
    let marks = html! {
        @for step in steps {
            @let [left, right] = step.between.map(|night| across(night as f64));
            @let label = change(step.slowdown - 1.0);
            @let start = if left > width / 2.0 { left - 4.0 - text_width(&label) } else { right + 4.0 };
            @let row = labels.row_for(start, &label);
            rect.band x=(px(left)) y=(px(top)) width=(px(right - left)) height=(px(bottom - top)) {}
            (text("strong halo", [start, top + 10.0 + LINE_HEIGHT * row as f64], &label))
        }
        @for (from, to) in bounds.tuple_windows() {
            @let kept = (from..to).filter(|night| !strays.contains(night));
            @let logs = kept.map(|night| runs[night].value.ln()).collect_vec();
            @let level = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
            (line("whisker unsure", frame.point([from as f64 - 0.5, level]), frame.point([to as f64 - 0.5, level])))
        }
        @for (place, night) in runs.iter().enumerate() {
            @let commit = night.origin.short_commit().unwrap_or_default();
            (dot(if strays.contains(&place) { "unsure" } else { "within" }, frame.point([place as f64, night.value]), &format!("{} {commit}: {}", day(place), value(night.value))))
        }
    };
    frame.plot(["run, by date", &trend.track.unit], marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_would_overprint_another_goes_below_it() {
        let mut labels = Labels::default();
        let rows = [10.0, 20.0, 30.0, 200.0].map(|start| labels.row_for(start, "+12.5%"));
        assert_eq!(rows, [0, 1, 2, 0]);
    }
}
