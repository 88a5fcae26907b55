//! The scatter plot of each workload's slowdown against its switch rate in the baseline.

use maud::html;

use super::axis::{Axis, extent, with_ends};
use super::chart::Frame;
use super::{Plot, dot, fitted, line, text, text_width};
use crate::analysis::Correlation;
use crate::report::labels::switch_name;
use crate::report::numbers::{digits, ratio};

pub const CAPTION: &str = "Each point is one workload or sweep, with its 95% interval if it has one. Probes are left out.";
const HEIGHT: f64 = 340.0;
const LINE_HEIGHT: f64 = 14.0;
/// With more points than this there is no room for labels, so only the tooltips name them.
const MAX_LABELS: usize = 60;

/// A rectangle, as its left, top, right and bottom edges.
type Area = [f64; 4];

/// Draws the plot, or returns `None` if no switch rate is above zero.
pub fn plot(correlation: &Correlation, width: f64) -> Option<Plot> {
    let points: Vec<_> = correlation
        .points
        .iter()
        .filter(|point| point.rate > 0.0)
        .collect();
    points.first()?;
    let [least, most] = extent(points.iter().map(|point| point.rate));
    let ranges = points.iter().map(|it| with_ends(it.slowdown, it.interval));
    let x = Axis::log([least / 1.2, most * 1.2]);
    let y = Axis::of_slowdowns([0.98, 1.02], ranges.clone());
    let frame = Frame::new(x, y, [width, HEIGHT]);

    let centres: Vec<_> = points
        .iter()
        .map(|it| frame.point([it.rate, it.slowdown]))
        .collect();
    let mut taken: Vec<Area> = centres
        .iter()
        .map(|[x, y]| [x - 5.0, y - 5.0, x + 5.0, y + 5.0])
        .collect();
    let [_, unchanged] = frame.point([least, 1.0]);
    let marks = html! {
        (line("axis", [frame.x_span[0], unchanged], [frame.x_span[1], unchanged]))
        @for ((point, &centre), [low, _, high]) in points.iter().zip(&centres).zip(ranges) {
            @if points.len() <= MAX_LABELS {
                @let name = fitted(point.workload, width * 0.45);
                @let [left, top, right, bottom] = place_label(centre, text_width(&name), &frame, &mut taken);
                @if (top + LINE_HEIGHT / 2.0 - centre[1]).abs() > 1.0 {
                    (line("leader", centre, [centre[0].clamp(left, right), (top + bottom) / 2.0]))
                }
                @if left < centre[0] {
                    (text("halo end", [right - 2.0, bottom - 3.0], &name))
                } @else {
                    (text("halo", [left + 2.0, bottom - 3.0], &name))
                }
            }
            (line("whisker plain", frame.point([point.rate, low]), frame.point([point.rate, high])))
            (dot("plain", centre, &format!("{}: {} at {} a second", point.workload, ratio(point.slowdown), digits(point.rate, 3))))
        }
    };
    let x_title = format!("baseline's {} a second", switch_name(correlation.against));
    Some(frame.plot([&x_title, "slowdown (both axes log)"], marks))
}

/// Finds the nearest area beside a point where a label overlaps nothing, and adds it to `taken`.
fn place_label([x, y]: [f64; 2], width: f64, frame: &Frame, taken: &mut Vec<Area>) -> Area {
    let area = |lines: i32, left: f64| {
        let middle = y + LINE_HEIGHT * f64::from(lines);
        [
            left,
            middle - LINE_HEIGHT / 2.0,
            left + width,
            middle + LINE_HEIGHT / 2.0,
        ]
    };
    let gap = |lines| if lines == 0 { 6.0 } else { 12.0 };
    let candidates = (0..20).flat_map(|lines| [-lines, lines]);
    let candidates = candidates.flat_map(|lines| {
        [
            area(lines, x + gap(lines)),
            area(lines, x - gap(lines) - width),
        ]
    });
    let mut inside = candidates.filter(|it| {
        it[0] >= frame.x_span[0]
            && it[2] <= frame.x_span[1] + 12.0
            && it[1] >= frame.y_span[1] - 8.0
            && it[3] <= frame.y_span[0]
    });
    let overlap = |a: &Area, b: &Area| a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
    let nearest = inside.clone().next().unwrap_or(area(0, x));
    let found = inside
        .find(|area| !taken.iter().any(|other| overlap(area, other)))
        .unwrap_or(nearest);
    taken.push(found);
    found
}
