//! What was run, and what was verified about each boot.

use itertools::Itertools;

use crate::analysis::{Analysis, group_by};
use crate::dataset::VerifiedBoot;
use crate::report::document::Align::Left;
use crate::report::document::{Block, or_unknown, table};
use crate::report::numbers::count;

/// Boots that are alike share one entry.
pub fn section(analysis: &Analysis) -> Vec<Block> {
    let mut blocks = Vec::new();
    let boots = analysis.dataset.boots.iter();
    for ((variant, host), boots) in
        group_by(boots, |boot| (&*boot.id.variant, boot.id.host.as_deref()))
    {
        let on = host.map(|host| format!(" on {host}")).unwrap_or_default();
        let title = format!("{variant}{on}, {}", count(boots.len(), "boot"));
        blocks.push(Block::Facts(title, shared_facts(&boots)));
    }
    blocks.extend(workloads(analysis));
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("Set-up".into()));
    }
    blocks
}

pub fn facts(boot: &VerifiedBoot) -> impl Iterator<Item = (&str, &str)> {
    let fixed = [
        ("CPU", &*boot.cpu),
        ("Xen", &boot.xen_version),
        ("Build id", &boot.build_id),
        ("Command line", &boot.command_line),
        (
            "Mitigations beside XPTI",
            boot.mitigations.as_deref().unwrap_or_default(),
        ),
    ];
    let further = boot.facts.iter().map(|(label, value)| (&**label, &**value));
    fixed
        .into_iter()
        .chain(further)
        .filter(|fact| !fact.1.is_empty())
}

/// Each fact once, with its boots named where it does not hold for all.
fn shared_facts(boots: &[&VerifiedBoot]) -> Vec<(String, String)> {
    let all = (boots.iter()).flat_map(|boot| facts(boot).map(|fact| (fact, &*boot.id.name)));
    let by_label = group_by(group_by(all, |item| item.0), |(fact, _)| fact.0);
    let facts = by_label.into_iter().flat_map(|(_, values)| values);
    let line = |((label, value), holders): ((&str, &str), Vec<(_, &str)>)| {
        let names = holders.iter().map(|holder| holder.1).unique().collect_vec();
        match names.len() == boots.len() {
            true => (label.into(), value.into()),
            false => (label.into(), format!("{value} (boot {})", names.join(", "))),
        }
    };
    facts.map(line).collect()
}

fn workloads(analysis: &Analysis) -> Vec<Block> {
    let primaries = analysis.series.iter().filter(|series| series.key.primary);
    let firsts = primaries
        .flat_map(|series| &series.cells)
        .filter_map(|cell| Some(cell.samples.first()?.run));
    let text = |text: Option<&str>| or_unknown(text.map(String::from));
    let guests = firsts.clone().filter_map(|run| {
        Some([
            run.boot.variant.to_string(),
            text(Some(run.conditions.guest.as_deref()?)),
        ])
    });
    let tools = firsts.filter_map(|run| {
        let [tool, parameters] = [&run.conditions.tool, &run.conditions.parameters];
        tool.as_ref().or(parameters.as_ref())?;
        Some([
            run.workload.to_string(),
            text(tool.as_deref()),
            text(parameters.as_deref()),
        ])
    });
    let guests = table(
        [("Variant", Left), ("Guests", Left)],
        guests.unique().collect_vec(),
    );
    let tools = table(
        [("Workload", Left), ("Tool", Left), ("Parameters", Left)],
        tools.unique().collect_vec(),
    );
    guests.into_iter().chain(tools).collect()
}
