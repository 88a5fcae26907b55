//! The slowdowns and their plot against switch rate as one image, with the caveats that belong to their figures.

use maud::{PreEscaped, html};

use super::document::printable;
use super::plain::wrap;
use super::plot::{STYLE, WIDE, forest, scatter};
use super::sections::{self, measured, switching, verdicts};
use crate::analysis::Analysis;

const BORDER: f64 = 16.0;
const LINE: f64 = 18.0;
const COLUMNS: usize = 115;

pub fn render(analysis: &Analysis) -> String {
    let (mut parts, mut y) = (Vec::new(), 0.0);
    let words = |class: &str, text: &str, y: &mut f64| {
        let text = printable(text);
        let lines = wrap(&text, COLUMNS, "", "");
        let top = std::mem::replace(y, *y + LINE * lines.len() as f64 + 6.0);
        html! {
            @for (place, line) in lines.iter().enumerate() {
                text class=(class) y=(top + 12.0 + LINE * place as f64) { (line) }
            }
        }
    };
    for comparison in &analysis.variant_comparisons {
        parts.push(words(
            "strong",
            &verdicts::title(analysis, comparison),
            &mut y,
        ));
        let forest =
            forest::plot(analysis, comparison, WIDE).map(|plot| (plot, forest::key(analysis)));
        let scatter = comparison.correlation.as_ref().and_then(|correlation| {
            Some((
                scatter::plot(correlation, WIDE)?,
                switching::finding(correlation),
            ))
        });
        for (plot, caption) in forest.into_iter().chain(scatter) {
            parts.push(html! { g transform={ "translate(0 " (y) ")" } { (plot.marks) } });
            y += plot.height + 8.0;
            parts.push(words("soft", &caption, &mut y));
            y += LINE;
        }
    }
    for note in sections::caution_texts(analysis)
        .into_iter()
        .chain(measured::built_in(analysis))
        .chain(sections::origins::sentences(analysis))
    {
        parts.push(words("", &note, &mut y));
    }
    let (width, height) = (WIDE + 2.0 * BORDER, y + BORDER);
    let image = html! {
        svg.plot xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
            style { (PreEscaped(STYLE)) }
            rect.paper width="100%" height="100%" {}
            g transform={ "translate(" (BORDER) " " (BORDER) ")" } { @for part in parts { (part) "\n" } }
        }
    };
    image.into_string() + "\n"
}
