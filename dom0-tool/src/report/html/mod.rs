//! One HTML page that needs no network and runs no script. It opens with the answer.

mod blocks;
mod heat;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::PRODUCER;
use super::document::{Block, printable};
use super::plot::workload::{self, Captioned};
use super::plot::{self, NARROW, Plot, WIDE, colour, forest, functions, scatter};
use super::sections::{
    self, boot_name, costs, headline, measured, overview, profile, setup, switching, verdicts,
};
use crate::analysis::{Analysis, Gate, VariantComparison};
pub(super) use blocks::blocks;

/// Holds the page to its word, whatever a name in it says.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn render(analysis: &Analysis, gate: &Gate) -> String {
    let title = match &analysis.variant_comparisons[..] {
        [] => "xptibench".into(),
        [only] => format!("xptibench: {}", verdicts::title(analysis, only)),
        all => format!(
            "xptibench: {} variants against {}",
            all.len(),
            analysis.baseline
        ),
    };
    let parts = parts(analysis, gate);
    let body = html! {
        (answer(analysis))
        (blocks(&sections::cautions(analysis)))
        (contents(&parts))
        @for (number, part) in parts.iter().enumerate() {
            section id={ "part-" (number) } { h2 { (printable(&part.heading)) } (part.body) }
        }
        @if let Some(origins) = sections::origins::sentences(analysis) { p { (printable(&origins)) } }
        (each_boot(analysis))
    };
    page(&title, body)
}

pub(super) fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (printable(title)) }
                style { (PreEscaped(plot::STYLE)) (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (printable(title)) }
                (body)
                footer { "Reported by " (PRODUCER) "." }
            }
        }
    };
    page.into_string() + "\n"
}

/// A section, and its entry in the contents.
struct Part {
    heading: String,
    /// What the contents call it, if it belongs to the part above.
    within: Option<&'static str>,
    body: Markup,
}

impl Part {
    fn new(heading: &str, body: Markup) -> Self {
        Self {
            heading: heading.into(),
            within: None,
            body,
        }
    }

    /// A part for each heading of `section`. The first has `plots` above its blocks.
    fn each(section: &[Block], plots: Markup, within: Option<&'static str>) -> Vec<Self> {
        let mut plots = Some(plots);
        let part = |part: &[Block]| match part {
            [Block::Heading(heading), rest @ ..] => {
                let body = html! { (plots.take().unwrap_or_default()) (blocks(rest)) };
                Some(Self {
                    within,
                    ..Self::new(heading, body)
                })
            }
            _ => None,
        };
        let parts = section.chunk_by(|_, next| !matches!(next, Block::Heading(_)));
        parts.filter_map(part).collect()
    }
}

fn parts(analysis: &Analysis, gate: &Gate) -> Vec<Part> {
    let plain = |section: Vec<Block>| Part::each(&section, html! {}, None);
    let mut parts = plain(sections::gate(analysis, gate));
    parts.extend(plain(sections::ranking::section(analysis)));
    parts.extend(plain(overview::effects_section(analysis)));
    parts.extend(
        analysis
            .variant_comparisons
            .iter()
            .flat_map(|it| comparison(analysis, it)),
    );
    let galleries = [
        ("Sweeps", "", workload::sweeps(analysis)),
        (
            "Every boot's samples",
            "Each dot is one repeat. Outliers are ringed, and kept. The axes do not start at zero.",
            workload::samples(analysis),
        ),
        ("Latency percentiles", "", workload::percentiles(analysis)),
        (
            "Switch rate through a run",
            "The mean of each variant's runs.",
            workload::timelines(analysis),
        ),
    ];
    for (heading, key, plots) in galleries.into_iter().filter(|it| !it.2.is_empty()) {
        parts.push(Part::new(heading, gallery(analysis, key, plots)));
    }
    parts.extend(plain(measured::section(analysis)));
    parts.extend(plain(setup::section(analysis)));
    parts
}

fn contents(parts: &[Part]) -> Markup {
    let numbered: Vec<_> = parts.iter().enumerate().collect();
    html! {
        @if parts.len() > 1 {
            nav aria-label="Contents" {
                ul {
                    @for entry in numbered.chunk_by(|_, (_, next)| next.within.is_some()) {
                        li {
                            @for (number, part) in entry {
                                a.minor[part.within.is_some()] href={ "#part-" (number) } {
                                    (printable(part.within.unwrap_or(&part.heading)))
                                } " "
                            }
                        }
                    }
                }
            }
        }
    }
}

fn answer(analysis: &Analysis) -> Markup {
    html! {
        @match &analysis.variant_comparisons[..] {
            [] => {},
            [only] => { p.answer { (printable(&headline::answer(analysis, only))) } (causes(analysis, only)) },
            _ => { p.answer { (printable(&overview::answer(analysis))) } (blocks(&overview::tables(analysis))) },
        }
    }
}

fn causes(analysis: &Analysis, comparison: &VariantComparison) -> Markup {
    html! {
        @if let Some(found) = profile::answer(comparison) { p { (printable(&found)) } }
        @if let Some(found) = comparison.costs.as_ref().filter(|found| found.driver().is_some()) {
            p { (printable(&costs::answer(analysis, comparison, found))) }
        }
    }
}

fn comparison(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Part> {
    let verdicts = html! {
        @if analysis.variant_comparisons.len() > 1 { p { (printable(&headline::answer(analysis, comparison))) } }
        (both_widths(|width| forest::plot(analysis, comparison, width), &forest::key(analysis)))
        (blocks(&verdicts::primary_table(analysis, comparison)))
        (blocks(&verdicts::details(analysis, comparison)))
    };
    let plots = functions::plots(comparison);
    let functions = html! {
        @if !plots.is_empty() {
            (figures(plots))
            p { small { (functions::KEY) } }
        }
    };
    let scatter = html! {
        @if let Some(correlation) = &comparison.correlation {
            (both_widths(|width| scatter::plot(correlation, width), "One point for each workload or sweep, with its 95% interval where it has one. Probes are left out."))
        }
    };
    let mut parts = vec![Part::new(&verdicts::title(analysis, comparison), verdicts)];
    for (section, plots, entry) in [
        (
            profile::section(analysis, comparison),
            functions,
            "where it went",
        ),
        (
            switching::section(analysis, comparison),
            scatter,
            "switch rates",
        ),
        (costs::section(analysis, comparison), html! {}, "costs"),
    ] {
        parts.extend(Part::each(&section, plots, Some(entry)));
    }
    parts
}

fn figures(plots: Vec<Captioned>) -> Markup {
    html! {
        div.many {
            @for (caption, plot) in plots {
                figure { figcaption { (printable(&caption)) } (plot.svg()) }
            }
        }
    }
}

/// A plot that is only scaled down has text too small for a phone, so it is drawn twice.
pub(super) fn both_widths(draw: impl Fn(f64) -> Option<Plot>, key: &str) -> Markup {
    html! {
        @if let Some((wide, narrow)) = draw(WIDE).zip(draw(NARROW)) {
            figure {
                div.wide { (wide.svg()) }
                div.narrow { (narrow.svg()) }
                figcaption { small { (key) } }
            }
        }
    }
}

fn gallery(analysis: &Analysis, key: &str, plots: Vec<Captioned>) -> Markup {
    html! {
        @if !key.is_empty() { p { (key) } }
        div.legend {
            @for (column, variant) in analysis.variants.iter().enumerate() {
                span { i class=(colour(column)) {} (printable(variant)) }
            }
        }
        (figures(plots))
    }
}

fn each_boot(analysis: &Analysis) -> Markup {
    let boots = analysis.dataset.boots.iter().map(|boot| {
        let title = format!("{}, {}", boot.id.variant, boot_name(&boot.id));
        let facts = setup::facts(boot).map(|(label, value)| (label.into(), value.into()));
        Block::Facts(title, facts.collect())
    });
    html! {
        @if boots.len() > analysis.variants.len() {
            details { summary { "What was verified about each boot" } (blocks(&boots.collect::<Vec<_>>())) }
        }
    }
}
