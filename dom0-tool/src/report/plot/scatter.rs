//! Slowdown against the baseline's switch rate, with each point labelled.

use maud::html;

use super::axis::{Axis, extent};
use super::chart::Frame;
use super::forest::slowdown_axis;
use super::{Plot, dot, fitted, line, text, text_width};
use crate::analysis::Correlation;
use crate::report::numbers::{digits, ratio};
use crate::report::sections::switching::noun;

const HEIGHT: f64 = 340.0;
const LINE: f64 = 14.0;
/// Beyond this many points there is no room for labels, and only the hints name them.
const MOST_LABELS: usize = 60;

/// Left, top, right and bottom.
type Area = [f64; 4];

/// Nothing, if no rate is above zero.
pub fn plot(correlation: &Correlation, width: f64) -> Option<Plot> {
    let points: Vec<_> = correlation
        .points
        .iter()
        .filter(|point| point.rate > 0.0)
        .collect();
    points.first()?;
    let [least, most] = extent(points.iter().map(|point| point.rate));
    let ranges = points.iter().map(|point| {
        let slowdown = point.slowdown;
        point
            .interval
            .map_or([slowdown; 3], |it| [it.low, slowdown, it.high])
    });
    let x = Axis::log([least / 1.2, most * 1.2]);
    let frame = Frame::new(
        x,
        slowdown_axis([0.98, 1.02], ranges.clone()),
        [width, HEIGHT],
    );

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
        (line("axis", [frame.across[0], unchanged], [frame.across[1], unchanged]))
        @for ((point, &centre), [low, _, high]) in points.iter().zip(&centres).zip(ranges) {
            @if points.len() <= MOST_LABELS {
                @let name = fitted(point.workload, width * 0.45);
                @let [left, top, right, bottom] = room(centre, text_width(&name), &frame, &mut taken);
                @if (top + LINE / 2.0 - centre[1]).abs() > 1.0 {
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
    let x_title = format!("baseline's {} a second", noun(correlation.against));
    Some(frame.plot([&x_title, "slowdown (both axes log)"], marks))
}

/// Takes the nearest place beside a point where a label covers nothing.
fn room([x, y]: [f64; 2], width: f64, frame: &Frame, taken: &mut Vec<Area>) -> Area {
    let area = |lines: i32, left: f64| {
        let middle = y + LINE * f64::from(lines);
        [left, middle - LINE / 2.0, left + width, middle + LINE / 2.0]
    };
    let gap = |lines| if lines == 0 { 6.0 } else { 12.0 };
    let places = (0..20).flat_map(|lines| [-lines, lines]);
    let places = places.flat_map(|lines| {
        [
            area(lines, x + gap(lines)),
            area(lines, x - gap(lines) - width),
        ]
    });
    let mut inside = places.filter(|it| {
        it[0] >= frame.across[0]
            && it[2] <= frame.across[1] + 12.0
            && it[1] >= frame.up[1] - 8.0
            && it[3] <= frame.up[0]
    });
    let overlap = |a: &Area, b: &Area| a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
    let nearest = inside.clone().next().unwrap_or(area(0, x));
    let found = inside
        .find(|place| !taken.iter().any(|other| overlap(place, other)))
        .unwrap_or(nearest);
    taken.push(found);
    found
}
