//! One HTML page that needs no network and runs no script. It opens with the answer.

mod blocks;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::PRODUCER;
use super::document::{Block, printable};
use super::plot::workload::{self, Captioned};
use super::plot::{self, NARROW, Plot, WIDE, colour, forest, functions, scatter};
use super::sections::{self, boot_name, costs, measured, profile, setup, switching, verdicts};
use crate::analysis::{Analysis, Contrast, Gate};
use blocks::blocks;

/// Holds the page to its word, whatever a name in it says.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn render(analysis: &Analysis, gate: &Gate) -> String {
    let title = match &analysis.contrasts[..] {
        [] => "xptibench".into(),
        [only] => format!("xptibench: {}", verdicts::title(analysis, only)),
        all => format!(
            "xptibench: {} variants against {}",
            all.len(),
            analysis.baseline
        ),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (printable(&title)) }
                style { (PreEscaped(plot::STYLE)) (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (printable(&title)) }
                (blocks(&sections::ranking::section(analysis)))
                (answers(analysis))
                (blocks(&sections::cautions(analysis)))
                (blocks(&sections::gate(analysis, gate)))
                @for contrast in &analysis.contrasts { (self::contrast(analysis, contrast)) }
                (gallery(analysis, "Sweeps", "", workload::sweeps(analysis)))
                (gallery(analysis, "Every boot's samples", "Each dot is one repeat. Outliers are ringed, and kept. The axes do not start at zero.", workload::samples(analysis)))
                (gallery(analysis, "Latency percentiles", "", workload::percentiles(analysis)))
                (gallery(analysis, "Switch rate through a run", "The mean of each variant's runs.", workload::timelines(analysis)))
                (blocks(&measured::section(analysis)))
                (blocks(&setup::section(analysis)))
                (each_boot(analysis))
                footer { "Reported by " (PRODUCER) "." }
            }
        }
    };
    page.into_string() + "\n"
}

fn answers(analysis: &Analysis) -> Markup {
    html! {
        @for contrast in &analysis.contrasts {
            p.answer { (printable(&verdicts::answer(analysis, contrast))) }
            @if let Some(found) = profile::answer(contrast) { p { (printable(&found)) } }
            @if let Some(found) = contrast.costs.as_ref().filter(|found| found.driver().is_some()) {
                p { (printable(&costs::answer(analysis, contrast, found))) }
            }
        }
    }
}

fn contrast(analysis: &Analysis, contrast: &Contrast) -> Markup {
    let rates = switching::section(analysis, contrast);
    let (heading, rates) = rates.split_at(rates.len().min(1));
    html! {
        h2 { (printable(&verdicts::title(analysis, contrast))) }
        (both_widths(|width| forest::plot(analysis, contrast, width), &forest::key(analysis)))
        (blocks(&verdicts::primary_table(analysis, contrast)))
        (blocks(&verdicts::details(analysis, contrast)))
        (where_it_went(analysis, contrast))
        (blocks(heading))
        @if let Some(correlation) = &contrast.correlation {
            (both_widths(|width| scatter::plot(correlation, width), "One point for each workload or sweep, with its 95% interval where it has one. Probes are left out."))
        }
        (blocks(rates))
        (blocks(&costs::section(analysis, contrast)))
    }
}

fn where_it_went(analysis: &Analysis, contrast: &Contrast) -> Markup {
    let (section, plots) = (
        profile::section(analysis, contrast),
        functions::plots(contrast),
    );
    let (heading, rest) = section.split_at(section.len().min(1));
    html! {
        (blocks(heading))
        @if !plots.is_empty() {
            (figures(plots))
            p { small { (functions::KEY) } }
        }
        (blocks(rest))
    }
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
fn both_widths(draw: impl Fn(f64) -> Option<Plot>, key: &str) -> Markup {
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

fn gallery(analysis: &Analysis, heading: &str, key: &str, plots: Vec<Captioned>) -> Markup {
    html! {
        @if !plots.is_empty() {
            h2 { (heading) }
            @if !key.is_empty() { p { (key) } }
            div.legend {
                @for (column, variant) in analysis.variants.iter().enumerate() {
                    span { i class=(colour(column)) {} (printable(variant)) }
                }
            }
            (figures(plots))
        }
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
