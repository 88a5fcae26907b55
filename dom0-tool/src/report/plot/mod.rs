//! Plots, as SVG whose colours come from a style sheet, so that they suit light, dark and print.

mod axis;
mod chart;
pub mod forest;
pub mod functions;
pub mod scatter;
pub mod trend;
pub mod workload;

use maud::{Markup, html};
use unicode_width::UnicodeWidthStr;

use super::document::printable;

pub const STYLE: &str = include_str!("plot.css");
/// Widths at which text in a plot has its natural size.
pub const WIDE: f64 = 800.0;
pub const NARROW: f64 = 360.0;
/// A generous guess at one character's width, since no font can be measured here.
const CHARACTER: f64 = 7.0;
const COLOURS: usize = 8;

/// A drawing and its size.
pub struct Plot {
    pub width: f64,
    pub height: f64,
    /// For those who cannot see it.
    pub description: String,
    pub marks: Markup,
}

impl Plot {
    pub fn svg(&self) -> Markup {
        html! {
            svg.plot viewBox={ "0 0 " (self.width) " " (self.height) } role="img"
                aria-label=(printable(&self.description)) { (self.marks) }
        }
    }
}

/// The style class of the variant in `column`.
pub fn colour(column: usize) -> String {
    // Grey is the baseline's alone.
    format!(
        "v{}",
        column
            .checked_sub(1)
            .map_or(0, |other| 1 + other % (COLOURS - 1))
    )
}

fn px(value: f64) -> String {
    format!("{value:.1}")
}

fn text_width(text: &str) -> f64 {
    text.width() as f64 * CHARACTER
}

/// Loses its middle if need be: names that are alike differ most at their ends.
fn fitted(text: &str, width: f64) -> String {
    let text = printable(text);
    if text_width(&text) <= width {
        return text;
    }
    let characters: Vec<char> = text.chars().collect();
    let kept = (characters.len() as f64 * width / text_width(&text)) as usize;
    let half = kept.saturating_sub(1) / 2;
    let (head, tail) = (&characters[..half], &characters[characters.len() - half..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

fn line(class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> Markup {
    html! { line class=(class) x1=(px(x1)) y1=(px(y1)) x2=(px(x2)) y2=(px(y2)) {} }
}

fn text(class: &str, [x, y]: [f64; 2], words: &str) -> Markup {
    html! { text class=(class) x=(px(x)) y=(px(y)) { (printable(words)) } }
}

fn dot(class: &str, [x, y]: [f64; 2], hint: &str) -> Markup {
    html! { circle class=(class) cx=(px(x)) cy=(px(y)) r="4" { title { (printable(hint)) } } }
}
