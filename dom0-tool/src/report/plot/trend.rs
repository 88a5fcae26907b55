//! One workload night by night, with its levels and steps.

use itertools::Itertools;
use maud::html;

use super::axis::{Axis, extent};
use super::chart::Frame;
use super::{Plot, dot, line, px, text};
use crate::analysis::history::Trend;
use crate::report::numbers::{change, value};

const HEIGHT: f64 = 240.0;

pub fn plot(trend: &Trend, width: f64) -> Plot {
    let Trend { nights, steps, .. } = trend;
    let day = |place: usize| nights[place].origin.day().unwrap_or_default();
    let without_year = |place| {
        day(place)
            .split_once('-')
            .map(|it| it.1.into())
            .unwrap_or_default()
    };
    let frame = Frame::new(
        Axis::names((0..nights.len()).map(without_year)),
        Axis::linear(extent(nights.iter().map(|night| night.value))),
        [width, HEIGHT],
    );
    let [bottom, top] = frame.up;
    let across = |place: f64| frame.x.place(place, frame.across);
    let bounds = [0]
        .into_iter()
        .chain(steps.iter().map(|step| step.at))
        .chain([nights.len()]);
    let marks = html! {
        @for step in steps {
            @let [left, right] = step.between.map(|night| across(night as f64));
            @let side = if left > width / 2.0 { ("end", left - 4.0) } else { ("", right + 4.0) };
            rect.band x=(px(left)) y=(px(top)) width=(px(right - left)) height=(px(bottom - top)) {}
            (text(&format!("strong halo {}", side.0), [side.1, top + 10.0], &change(step.slowdown - 1.0)))
        }
        @for (from, to) in bounds.tuple_windows() {
            @let logs: f64 = nights[from..to].iter().map(|night| night.value.ln()).sum();
            @let level = (logs / (to - from) as f64).exp();
            (line("whisker unsure", frame.point([from as f64 - 0.5, level]), frame.point([to as f64 - 0.5, level])))
        }
        @for (place, night) in nights.iter().enumerate() {
            @let commit = night.origin.short_commit().unwrap_or_default();
            (dot("within", frame.point([place as f64, night.value]), &format!("{} {commit}: {}", day(place), value(night.value))))
        }
    };
    frame.plot(["run, by date", &trend.track.unit], marks)
}
