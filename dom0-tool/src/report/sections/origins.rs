//! Says when the runs were made, and which commit and compiler built each variant's hypervisor.

use itertools::Itertools;

use super::Report;
use crate::analysis::{Analysis, group_by};
use crate::dataset::Origin;
use crate::report::document::Document;

pub fn paragraph(doc: &mut Document, report: &Report) {
    doc.paragraphs(sentences(report.analysis));
}

/// Returns each distinct pair of variant and origin, except origins of which nothing is known.
pub fn by_variant<'a>(analysis: &Analysis<'a>) -> Vec<(&'a str, &'a Origin)> {
    let runs = analysis.dataset.runs.iter();
    let origins = runs.map(|run| (&*run.boot.variant, &*run.origin)).dedup();
    let known = origins.filter(|(_, origin)| **origin != Origin::default());
    let position = |variant| analysis.variants.iter().position(|it| *it == variant);
    known
        .unique()
        .sorted_by_key(|&(variant, origin)| (position(variant), origin.date))
        .collect()
}

/// Returns the time of the first run.
pub fn date(analysis: &Analysis) -> Option<jiff::Timestamp> {
    let runs = analysis.dataset.runs.iter();
    runs.filter_map(|run| run.origin.date).min()
}

/// Returns text such as "Run on 2026-03-01. Commit of base: 0123456789ab. Compiler: gcc 12.2.0."
pub fn sentences(analysis: &Analysis) -> Option<String> {
    let origins = by_variant(analysis);
    let days = origins.iter().filter_map(|(_, it)| it.day()).minmax();
    let mut sentences =
        Vec::from_iter(days.into_option().map(|(first, last)| match first == last {
            true => format!("Run on {first}."),
            false => format!("Run from {first} to {last}."),
        }));
    let mut add_field = |label: &str, field: fn(&Origin) -> Option<String>| {
        let values =
            (origins.iter()).filter_map(|(variant, origin)| Some((field(origin)?, *variant)));
        for (value, variants) in group_by(values.unique(), |(value, _)| value.clone()) {
            let names = variants.iter().map(|(_, variant)| variant).join(", ");
            sentences.push(match variants.len() == analysis.variants.len() {
                true => format!("{label}: {value}."),
                false => format!("{label} of {names}: {value}."),
            });
        }
    };
    add_field("Commit", Origin::short_commit);
    add_field("Compiler", |it| it.compiler.as_deref().map(String::from));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}
