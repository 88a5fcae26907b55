//! What a report says, one file a section, in blocks that any format can lay out.

pub mod brief;
pub mod causes;
pub mod costs;
mod cpu_time;
mod gate;
pub mod headline;
pub mod measured;
pub mod origins;
pub mod overview;
pub mod profile;
pub mod ranking;
pub mod setup;
pub mod switching;
pub mod verdicts;

pub use gate::{gate, gate_findings};

use super::document::Block;
use crate::analysis::{Analysis, Gate, MetricKey};
use crate::dataset::{BootId, Clock};

/// The longest list that a report for people prints. JSON has them whole.
const LONGEST_LIST: usize = 12;

/// The sections that the text formats share, in order.
pub fn body(analysis: &Analysis, gate: &Gate) -> Vec<Block> {
    let mut blocks = cautions(analysis);
    blocks.extend(ranking::section(analysis));
    blocks.extend(overview::section(analysis));
    for comparison in &analysis.variant_comparisons {
        blocks.extend(verdicts::section(analysis, comparison));
        blocks.extend(verdicts::details(analysis, comparison));
        blocks.extend(profile::section(analysis, comparison));
        blocks.extend(costs::section(analysis, comparison));
        blocks.extend(switching::section(analysis, comparison));
    }
    blocks.extend(measured::section(analysis));
    blocks.extend(origins::sentences(analysis).map(Block::Paragraph));
    blocks.extend(self::gate(analysis, gate));
    blocks
}

/// What the kind of run means for its figures. Every format carries these.
pub fn caveats(analysis: &Analysis) -> Vec<&'static str> {
    let interim = analysis.dataset.interim.then_some(
        "Interim: the plan is not finished. Do not stop it because of what these figures \
         show; that makes false alarms far more likely.",
    );
    interim.into_iter().chain(site_caveats(analysis)).collect()
}

/// Those that follow from where it ran.
pub fn site_caveats(analysis: &Analysis) -> Vec<&'static str> {
    let caveats = [
        analysis.emulated.then_some(match analysis.clock {
            Some(Clock::Instructions) if analysis.estimates_cycles() => {
                "Emulated: cycles are estimated from counted events and a price table. They \
                 leave out cache misses, branch prediction and lock contention."
            }
            Some(Clock::Instructions) => {
                "Emulated, on the instruction clock: these figures and verdicts count instructions, \
                 and miss TLB, cache and lock-contention costs."
            }
            _ => {
                "Emulated: these figures time the emulator, and say little about the cost on \
                 hardware."
            }
        }),
        analysis.dataset.no_hypervisor.then_some(
            "No hypervisor: Linux ran by itself, and the switches are its own task switches.",
        ),
    ];
    caveats.into_iter().flatten().collect()
}

/// The caveats, the input's warnings and notes, and why there is nothing to compare.
pub fn caution_texts(analysis: &Analysis) -> Vec<String> {
    let warnings = analysis.warnings.iter();
    let mut texts: Vec<_> = caveats(analysis).into_iter().map(String::from).collect();
    texts.extend(warnings.map(|warning| format!("Warning: {warning}")));
    texts.extend(
        analysis
            .dataset
            .notes
            .iter()
            .map(|note| format!("Note: {note}")),
    );
    if analysis.dataset.samples().next().is_none() {
        texts.push("There are no samples, so there is nothing to compare.".into());
    } else if analysis.variant_comparisons.is_empty() {
        let only = analysis.baseline;
        texts.push(format!(
            "{only} is the only variant, so there is nothing to compare."
        ));
    }
    texts
}

pub fn cautions(analysis: &Analysis) -> Vec<Block> {
    caution_texts(analysis)
        .into_iter()
        .map(Block::Caution)
        .collect()
}

/// A row's name: the workload, and the metric unless it is the primary one.
pub fn label(key: &MetricKey) -> String {
    match key.primary {
        true => key.workload.into(),
        false => format!("{} {}", key.workload, key.metric),
    }
}

/// A distribution has many of these, and its primary metric speaks for them.
fn is_secondary_percentile(key: &MetricKey) -> bool {
    !key.primary && key.percentile.is_some()
}

/// Nothing, for no table.
fn folded(what: &str, table: Option<Block>) -> Option<Block> {
    Some(Block::Folded(what.into(), vec![table?]))
}

pub fn host_name(host: Option<&str>) -> &str {
    host.unwrap_or("unnamed host")
}

/// `boot 3`, or `boot 3 on alpha`.
pub fn boot_name(BootId { host, name, .. }: &BootId) -> String {
    match host {
        Some(host) => format!("boot {name} on {host}"),
        None => format!("boot {name}"),
    }
}

/// An introduction and a list of bounded length, or nothing for no items.
fn listed(introduction: &str, mut items: impl Iterator<Item = String>) -> Vec<Block> {
    let mut shown: Vec<_> = items.by_ref().take(LONGEST_LIST).collect();
    if let more @ 1.. = items.count() {
        shown.push(format!("and {more} more; --format json has them all"));
    }
    match shown.is_empty() {
        true => Vec::new(),
        false => vec![Block::Paragraph(introduction.into()), Block::List(shown)],
    }
}
