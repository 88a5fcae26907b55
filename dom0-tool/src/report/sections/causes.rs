//! What an estimated change in cycles is made of, and how much it owes to the price table.

use itertools::Itertools;

use super::label;
use super::profile::{added_cells, count, moved, whole_percent};
use crate::analysis::{Change, Comparison, ProfileChange, Undecided, VariantComparison};
use crate::profile::CycleCause;
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, table};
use crate::report::numbers::change;

/// For each workload. JSON has them all.
const MOST_CAUSES: usize = 4;
/// Of the whole change. A cause that moved less is left out.
const LEAST_SHARE: f64 = 0.03;
const MOST_EVENTS: usize = 3;

/// The causes that are shown to have changed, with their shares of the whole. The largest is first.
fn main_causes<'p>(
    profile: &'p ProfileChange,
) -> impl Iterator<Item = (CycleCause, &'p Change, f64)> {
    let causes = profile.causes.iter().filter(|(_, change)| change.is_real());
    let shares = causes.map(|(cause, it)| (*cause, it, it.added.value / profile.total.added.value));
    shares
        .filter(|(.., share)| share.abs() >= LEAST_SHARE)
        .take(MOST_CAUSES)
}

/// `TLB misses 45%, CR3 writes 25%`. Nothing, for a profile in instructions.
pub fn shares(profile: &ProfileChange) -> Option<String> {
    let mut each = main_causes(profile)
        .map(|(cause, _, share)| format!("{} {}", cause.name(), whole_percent(share)));
    Some(each.join(", ")).filter(|list| !list.is_empty())
}

pub fn table_of_causes(comparison: &VariantComparison) -> Option<Block> {
    let rows = moved(comparison).flat_map(|profile| {
        let names = [profile.workload].into_iter().chain(std::iter::repeat(""));
        main_causes(profile)
            .zip(names)
            .map(|((cause, change, share), workload)| {
                let [added, interval] = added_cells(change);
                [
                    workload.into(),
                    cause.name().into(),
                    added,
                    interval,
                    whole_percent(share),
                ]
            })
    });
    let columns = [
        ("Workload", Left),
        ("Cause", Left),
        ("Added", Right),
        ("95% interval", Right),
        ("Share", Right),
    ];
    table(columns, rows)
}

/// Why the row has no verdict, if the reason is the price table.
pub fn dependence_on_cpu(row: &Comparison) -> Option<String> {
    (row.judgement?.undecided == Some(Undecided::DependsOnCpu)).then_some(())?;
    let range = row.price_range?;
    let [least, greatest] = [range.least, range.greatest].map(|it| change(it.slowdown() - 1.0));
    let events = row
        .moved_events
        .iter()
        .take(MOST_EVENTS)
        .map(|&(event, added)| {
            let direction = if added > 0.0 { "more" } else { "fewer" };
            format!("{} {direction} {}", count(added.abs()), event.price().label)
        });
    Some(format!(
        "The slowdown of {} depends on the CPU: it is {least} to {greatest} over the price range. Each {} has {}.",
        label(&row.key),
        row.key.unit_of_work()?,
        events.format(", and ")
    ))
}
