//! Describes the set-up: Xen, the CPU, the guests and the tools, in full or as a short summary.

use itertools::{Itertools, chain};

use super::Report;
use crate::analysis::{Analysis, group_by};
use crate::dataset::VerifiedBoot;
use crate::report::document::{Block, Document};
use crate::report::labels::boot_name;
use crate::report::numbers::count;
use crate::report::table::Table;

/// Lists what was verified about the boots of each variant on each host, then the guests and tools.
pub fn section(doc: &mut Document, &Report { analysis, .. }: &Report) {
    doc.section("Set-up", |doc| {
        let groups = group_by(&analysis.dataset.boots, |boot| {
            (&*boot.id.variant, boot.id.host.as_deref())
        });
        for ((variant, host), boots) in groups {
            let on_host = host.map(|host| format!(" on {host}")).unwrap_or_default();
            let title = format!("{variant}{on_host}, {}", count(boots.len(), "boot"));
            doc.push(Block::Facts(title, merged_facts(&boots)));
        }
        guests_and_tools(doc, analysis);
    });
}

/// Lists every boot separately, unless each variant has only one.
pub fn each_boot(doc: &mut Document, &Report { analysis, .. }: &Report) {
    if analysis.dataset.boots.len() > analysis.variants.len() {
        doc.collapsed("What was verified about each boot", |doc| {
            for boot in &analysis.dataset.boots {
                let title = format!("{}, {}", boot.id.variant, boot_name(&boot.id));
                doc.push(Block::Facts(title, merged_facts(&[boot])));
            }
        });
    }
}

/// Returns the label and value of everything that was verified about a boot.
fn facts(boot: &VerifiedBoot) -> impl Iterator<Item = (&str, &str)> {
    let other_mitigations = boot.mitigations.as_deref().unwrap_or_default();
    let fixed = [
        ("CPU", &*boot.cpu),
        ("Xen", &boot.xen_version),
        ("Build id", &boot.build_id),
        ("Command line", &boot.command_line),
        ("Mitigations other than XPTI", other_mitigations),
    ];
    let further = boot.facts.iter().map(|(label, value)| (&**label, &**value));
    chain(fixed, further).filter(|(_, value)| !value.is_empty())
}

/// Lists each fact once. A fact that holds for only some of the boots names those boots.
fn merged_facts(boots: &[&VerifiedBoot]) -> Vec<(String, String)> {
    let all = (boots.iter()).flat_map(|boot| facts(boot).map(|fact| (fact, &*boot.id.name)));
    let by_label = group_by(group_by(all, |(fact, _)| *fact), |((label, _), _)| *label);
    let line = |((label, value), occurrences): ((&str, &str), Vec<(_, &str)>)| {
        let names = occurrences
            .iter()
            .map(|(_, name)| name)
            .unique()
            .collect_vec();
        match names.len() == boots.len() {
            true => (label.into(), value.into()),
            false => (
                label.into(),
                format!("{value} (boot {})", names.iter().join(", ")),
            ),
        }
    };
    by_label.into_values().flatten().map(line).collect()
}

fn guests_and_tools(doc: &mut Document, analysis: &Analysis) {
    let runs = (analysis.series.iter())
        .filter(|series| series.key.primary)
        .flat_map(|series| &series.cells)
        .filter_map(|cell| Some(cell.samples.first()?.run));
    let guests = (runs.clone())
        .filter_map(|run| Some((&*run.boot.variant, run.conditions.guest.as_deref()?)));
    let table = Table::of(guests.unique())
        .text("Variant", |(variant, _)| variant)
        .text("Guests", |(_, guests)| guests);
    doc.table(table.build());

    let tools = runs.map(|run| {
        (
            &run.workload,
            &run.conditions.tool,
            &run.conditions.parameters,
        )
    });
    let known = tools.filter(|(_, tool, parameters)| tool.is_some() || parameters.is_some());
    let table = Table::of(known.unique())
        .text("Workload", |(workload, ..)| workload)
        .text("Tool", |(_, tool, _)| tool.as_deref())
        .text("Parameters", |(.., parameters)| parameters.as_deref());
    doc.table(table.build());
}

/// Summarises the set-up in one sentence, for a brief, a cover letter or a bisection. The sentence
/// gives Xen's version and the CPU, and then the caller's `details`.
pub fn summary(analysis: &Analysis, details: impl IntoIterator<Item = String>) -> Option<String> {
    let boots = analysis.dataset.boots.iter();
    let list = |values: Vec<&str>| {
        let text = values
            .iter()
            .filter(|it| !it.is_empty())
            .unique()
            .join(", ");
        (!text.is_empty()).then_some(text)
    };
    let versions = list(boots.clone().map(|boot| &*boot.xen_version).collect());
    let cpus = list(boots.map(|boot| &*boot.cpu).collect());
    let cpus = cpus.map(|cpu| match analysis.emulated {
        true => format!("emulated {cpu}"),
        false => cpu,
    });
    let platform = chain(versions.map(|it| format!("Xen {it}")), cpus).join(" on ");
    let text = chain([platform], details)
        .filter(|part| !part.is_empty())
        .join("; ");
    (!text.is_empty()).then(|| text + ".")
}

/// Writes the summary, with the boot options and builds in which the variants differ.
pub fn brief_paragraph(doc: &mut Document, &Report { analysis, .. }: &Report) {
    let all = &analysis.dataset.boots;
    let is_common =
        |option: &&str| (all.iter()).all(|boot| boot.command_line.split(' ').contains(option));
    let builds_differ = !all.iter().map(|boot| &boot.build_id).all_equal();
    let describe = |(variant, boots): (&str, Vec<&VerifiedBoot>)| {
        let options = boots.iter().flat_map(|boot| boot.command_line.split(' '));
        // A variant from crossed option lists already has its options in its name.
        let options = options.filter(|it| !is_common(it) && !variant.split(' ').contains(it));
        let builds = boots
            .iter()
            .filter(|_| builds_differ)
            .map(|boot| format!("build {:.12}", boot.build_id));
        let differences = options.map(String::from).chain(builds).unique().join(" ");
        let with = if differences.is_empty() { "" } else { " with " };
        format!(
            "{variant}, {}{with}{differences}",
            count(boots.len(), "boot")
        )
    };
    let variants = group_by(all, |boot| &*boot.id.variant);
    doc.paragraphs(summary(analysis, variants.into_iter().map(describe)));
}
