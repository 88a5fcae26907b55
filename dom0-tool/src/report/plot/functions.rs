//! The functions that grew or shrank in one workload: a bar for each, with its interval.

use maud::html;

use super::axis::extent;
use super::{NARROW, Plot, fitted, line, px, text};
use crate::analysis::{ProfileChange, VariantComparison};
use crate::report::document::printable;
use crate::report::numbers::signed;
use crate::report::sections::profile::{
    added_cells, count, layer_name, moved, movers, whole_percent,
};

const MOST_BARS: usize = 6;
/// A name above its bar.
const ROW: f64 = 34.0;
const BAR: f64 = 10.0;

pub const KEY: &str = "What each function adds to a unit of work, with its 95% interval and its share of the whole change. Orange grew, and green shrank.";

/// A caption and a plot for each workload that moved.
pub fn plots(comparison: &VariantComparison) -> Vec<(String, Plot)> {
    let captioned = |profile: &ProfileChange| {
        let caption = format!(
            "{}: {} {} for each {}",
            profile.workload,
            signed(profile.total.added.value, count),
            profile.metric.name(),
            profile.unit_of_work
        );
        Some((caption, plot(profile)?))
    };
    moved(comparison).filter_map(captioned).collect()
}

fn plot(profile: &ProfileChange) -> Option<Plot> {
    let functions: Vec<_> = movers(profile).take(MOST_BARS).collect();
    functions.first()?;
    let ends = functions
        .iter()
        .filter_map(|function| function.change.added.interval());
    let [low, high] = extent(ends.flatten().chain([0.0]));
    let x = |added: f64| 1.0 + (added - low) / (high - low) * (NARROW - 2.0);
    let height = ROW * functions.len() as f64;
    let marks = html! {
        @for (row, function) in functions.iter().enumerate() {
            @let (top, added) = (ROW * row as f64, function.change.added.value);
            @let ([figure, interval], middle) = (added_cells(&function.change), top + 17.0 + BAR / 2.0);
            @let share = profile.share(function).map(whole_percent).unwrap_or_default();
            @let name = format!("{} ({})", function.name, layer_name(function.layer));
            (text("", [0.0, top + 12.0], &fitted(&name, NARROW - 110.0)))
            (text("soft end", [NARROW, top + 12.0], &format!("{figure}, {share}")))
            rect class={ "bar " (if added > 0.0 { "slower" } else { "faster" }) }
                x=(px(x(added.min(0.0)))) y=(px(middle - BAR / 2.0)) width=(px((x(added) - x(0.0)).abs())) height=(BAR) {
                title { (printable(&format!("{name}: {figure} ({interval})"))) }
            }
            @if let Some([from, to]) = function.change.added.interval() {
                (line("whisker plain", [x(from), middle], [x(to), middle]))
            }
            (line("axis", [x(0.0), middle - BAR * 0.7], [x(0.0), middle + BAR * 0.7]))
        }
    };
    Some(Plot {
        width: NARROW,
        height,
        description: format!("The functions that changed most in {}", profile.workload),
        marks,
    })
}
