//! When the runs were made, and from what each variant's hypervisor was built.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::analysis::{Analysis, group_by};
use crate::dataset::Origin;

/// Each variant's, once. Those of which nothing is known are left out.
fn all<'a>(analysis: &Analysis<'a>) -> Vec<(&'a str, &'a Origin)> {
    let runs = analysis.dataset.runs.iter();
    let origins = runs.map(|run| (&*run.boot.variant, &*run.origin)).dedup();
    let known = origins.filter(|(_, origin)| **origin != Origin::default());
    let place = |variant| analysis.variants.iter().position(|it| *it == variant);
    known
        .unique()
        .sorted_by_key(|&(variant, origin)| (place(variant), origin.date))
        .collect()
}

/// When the first run was made.
pub fn date(analysis: &Analysis) -> Option<jiff::Timestamp> {
    analysis
        .dataset
        .runs
        .iter()
        .filter_map(|run| run.origin.date)
        .min()
}

/// "Run on 2026-03-01. base: commit 0123456789ab. Compiled by gcc 12.2.0."
pub fn sentences(analysis: &Analysis) -> Option<String> {
    let all = all(analysis);
    let days = all.iter().filter_map(|(_, origin)| origin.day()).minmax();
    let mut said = Vec::from_iter(days.into_option().map(|(first, last)| match first == last {
        true => format!("Run on {first}."),
        false => format!("Run from {first} to {last}."),
    }));
    let mut of_variants = |what: &str, field: fn(&Origin) -> Option<String>| {
        let stated = all
            .iter()
            .filter_map(|(variant, origin)| Some((field(origin)?, *variant)));
        for (value, holders) in group_by(stated.unique(), |it| it.0.clone()) {
            said.push(match holders.len() == analysis.variants.len() {
                true => format!("{what}: {value}."),
                false => format!(
                    "{what} of {}: {value}.",
                    holders.iter().map(|it| it.1).join(", ")
                ),
            });
        }
    };
    of_variants("Commit", Origin::short_commit);
    of_variants("Compiler", |origin| {
        origin.compiler.as_deref().map(String::from)
    });
    (!said.is_empty()).then(|| said.join(" "))
}

pub fn json(analysis: &Analysis) -> Value {
    let builds = all(analysis).into_iter().map(|(variant, origin)| {
        json!({ "variant": variant, "date": origin.date, "commit": origin.commit, "compiler": origin.compiler })
    });
    builds.collect()
}
