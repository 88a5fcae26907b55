//! Where a variant's change in cycles or instructions went, and which costly operations it adds.

use itertools::Itertools;
use strum::VariantArray;

use super::causes;
use crate::analysis::{
    Analysis, Change, FunctionChange, ProfileChange, Undecided, VariantComparison, Verdict,
};
use crate::profile::{Activity, CostMetric, CountedEvent, Layer};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, Table, UNKNOWN, or_unknown, table};
use crate::report::numbers::{digits, signed};

/// For each workload. `profile` lists them all.
const MOST_FUNCTIONS: usize = 3;
/// Of the whole change. A function that moved less is left out.
const LEAST_SHARE: f64 = 0.02;
/// A costly operation whose count moved by less than this share is left out.
const LEAST_EVENT_CHANGE: f64 = 0.1;
/// More columns than these do not fit a mail.
const EVENTS_IN_A_TABLE: usize = 4;

pub fn section(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Block> {
    if comparison.profiles.is_empty() {
        return Vec::new();
    }
    let mut blocks = vec![Block::Heading(format!(
        "Where it went: {}",
        comparison.variant
    ))];
    blocks.extend(answer(comparison).map(Block::Paragraph));
    blocks.extend(causes::table_of_causes(comparison));
    blocks.extend(functions(comparison));
    blocks.push(side_by_side(
        analysis,
        comparison,
        layer_columns(comparison),
    ));
    let events = changed_events(comparison);
    for some in events.chunks(EVENTS_IN_A_TABLE) {
        let columns = [CountedEvent::SystemCalls]
            .iter()
            .chain(some)
            .unique()
            .map(|&event| {
                let changes = comparison
                    .profiles
                    .iter()
                    .filter_map(|profile| profile.event(event));
                (capitalised(event.label()), changes.collect())
            });
        blocks.push(side_by_side(analysis, comparison, columns.collect()));
    }
    let metric = comparison.profiles[0].metric;
    let mut key = format!(
        "Costs are {} for each unit of work, and events are counted for each. Spinning is a vCPU \
         waiting for another that shares its pCPU, and is not judged.",
        metric_name(metric)
    );
    key += match (events.is_empty(), metric) {
        (true, _) => " No costly operation, such as a CR3 write, is shown to differ by a tenth.",
        (false, CostMetric::Instructions) => {
            " Each costly operation counts as one instruction here, whatever it costs hardware."
        }
        (false, CostMetric::Cycles) => "",
    };
    blocks.push(Block::Paragraph(
        key + " `xptibench profile` lists every function.",
    ));
    blocks
}

pub fn metric_name(metric: CostMetric) -> &'static str {
    match metric {
        CostMetric::Cycles => "estimated cycles",
        CostMetric::Instructions => "instructions",
    }
}

/// The workloads with a verdict of slower or faster, with a small but real change, or with one
/// that depends on the CPU.
pub fn moved<'c, 'a>(
    comparison: &'c VariantComparison<'a>,
) -> impl Iterator<Item = &'c ProfileChange<'a>> {
    comparison.profiles.iter().filter(|profile| {
        let mut rows = comparison
            .primaries()
            .filter(|row| row.key.workload == profile.workload);
        profile.total.is_real()
            && rows.any(|row| {
                row.judgement.is_some_and(|found| {
                    matches!(found.verdict, Verdict::Slower | Verdict::Faster)
                        || found.small_but_real
                        || found.undecided == Some(Undecided::DependsOnCpu)
                })
            })
    })
}

/// The functions that are shown to have changed, and by enough to matter.
pub fn movers<'p, 'a>(
    profile: &'p ProfileChange<'a>,
) -> impl Iterator<Item = &'p FunctionChange<'a>> {
    profile.functions(Activity::Work).filter(|function| {
        function.change.is_real()
            && profile
                .share(function)
                .is_some_and(|share| share.abs() >= LEAST_SHARE)
    })
}

/// The workload that moved most, in a sentence or three.
pub fn answer(comparison: &VariantComparison) -> Option<String> {
    let text = brief_answer(comparison)?;
    Some(match costly_operations(moved_most(comparison)?) {
        Some(operations) => format!("{text} {operations}"),
        None => text,
    })
}

fn moved_most<'c, 'a>(comparison: &'c VariantComparison<'a>) -> Option<&'c ProfileChange<'a>> {
    let size = |profile: &ProfileChange| {
        (profile.total.value.variant / profile.total.value.baseline)
            .ln()
            .abs()
    };
    moved(comparison).max_by(|a, b| size(a).total_cmp(&size(b)))
}

/// What that workload added, from which causes, and in which function.
pub fn brief_answer(comparison: &VariantComparison) -> Option<String> {
    let most = moved_most(comparison)?;
    let added = most.total.added.value;
    let mut text = format!(
        "{} takes {} {} {} for each {}",
        most.workload,
        digits(added.abs(), 3),
        if added > 0.0 { "more" } else { "fewer" },
        most.metric.name(),
        most.unit_of_work
    );
    if let Some((first, share)) =
        movers(most).find_map(|it| Some((it, most.share(it).filter(|share| *share > 0.0)?)))
    {
        text += &format!(", {} of them in {}", whole_percent(share), placed(first));
        let steps =
            (first.string_steps.variant - first.string_steps.baseline) / first.change.added.value;
        if most.metric == CostMetric::Instructions && steps > 0.5 {
            text +=
                ". Most of those are steps of a string instruction, which cost hardware far less";
        }
    }
    text.extend(causes::shares(most).map(|shares| format!(". By cause: {shares}")));
    Some(text + ".")
}

fn placed(function: &FunctionChange) -> String {
    match function.layer {
        Layer::User => "user code".into(),
        layer => format!("{}'s {}", layer_name(layer), function.name),
    }
}

/// "For each system call, CR3 writes go from 2.0 to 6.0."
fn costly_operations(profile: &ProfileChange) -> Option<String> {
    let calls = profile.event(CountedEvent::SystemCalls)?.value;
    // A workload that hardly makes system calls has its operations from elsewhere.
    let by_call = calls.baseline.min(calls.variant) * 1e5 >= profile.total.value.baseline;
    let (unit, divisors) = match by_call {
        true => ("system call", [calls.baseline, calls.variant]),
        false => (profile.unit_of_work, [1.0; 2]),
    };
    let costly = |event: &CountedEvent| {
        *event == CountedEvent::TlbMisses
            || (event.is_costly_operation() && *event != CountedEvent::Hypercalls)
    };
    let changed = profile
        .events
        .iter()
        .filter(|(event, change)| costly(event) && has_moved(change));
    let phrases = changed.filter_map(|(event, change)| {
        let [baseline, variant] = [0, 1].map(|side| change.value.both()[side] / divisors[side]);
        let figure = |count: f64| {
            if count < 0.05 {
                "0".into()
            } else {
                digits(count, 2)
            }
        };
        ((variant - baseline).abs() >= 0.1).then(|| {
            format!(
                "{} go from {} to {}",
                event.label(),
                figure(baseline),
                figure(variant)
            )
        })
    });
    let phrases = phrases.collect_vec();
    (!phrases.is_empty()).then(|| format!("For each {unit}, {}.", phrases.join("; ")))
}

fn has_moved(change: &Change) -> bool {
    change.is_real() && change.added.value.abs() > LEAST_EVENT_CHANGE * change.value.baseline
}

fn changed_events(comparison: &VariantComparison) -> Vec<CountedEvent> {
    let has_changed = |event: &CountedEvent| {
        comparison
            .profiles
            .iter()
            .any(|profile| profile.event(*event).is_some_and(has_moved))
    };
    // Estimated cycles do not depend on the number of steps.
    let is_in_cycles = comparison
        .profiles
        .iter()
        .any(|it| it.metric == CostMetric::Cycles);
    let events = CountedEvent::VARIANTS.iter().copied().filter(has_changed);
    events
        .filter(|event| !(is_in_cycles && *event == CountedEvent::StringSteps))
        .collect()
}

fn functions(comparison: &VariantComparison) -> Option<Block> {
    let rows = moved(comparison).flat_map(|profile| {
        let names = [profile.workload].into_iter().chain(std::iter::repeat(""));
        movers(profile)
            .take(MOST_FUNCTIONS)
            .zip(names)
            .map(|(function, workload)| {
                let [added, interval] = added_cells(&function.change);
                [
                    workload.into(),
                    function.name.into(),
                    added,
                    interval,
                    or_unknown(profile.share(function).map(whole_percent)),
                ]
            })
    });
    let columns = [
        ("Workload", Left),
        ("Function", Left),
        ("Added", Right),
        ("95% interval", Right),
        ("Share", Right),
    ];
    table(columns, rows)
}

pub fn added_cells(change: &Change) -> [String; 2] {
    let interval = change
        .added
        .interval()
        .map(|ends| ends.map(count).join(" to "));
    [signed(change.added.value, count), or_unknown(interval)]
}

/// A count for each unit of work. Millions are cut short, and specks are zero.
pub fn count(count: f64) -> String {
    match count.abs() {
        ..0.0005 => "0".into(),
        ..0.1 => format!("{count:.3}"),
        ..999_500.0 => digits(count, 3),
        _ => format!("{}M", digits(count / 1e6, 3)),
    }
}

pub fn whole_percent(share: f64) -> String {
    match (100.0 * share).round() + 0.0 {
        ..-999.0 => "below -999%".into(),
        percent @ ..=999.0 => format!("{percent}%"),
        _ => "over 999%".into(),
    }
}

pub fn layer_name(layer: Layer) -> &'static str {
    match layer {
        Layer::Xen => "Xen",
        Layer::Linux => "Linux",
        Layer::User => "User",
    }
}

fn capitalised(label: &str) -> String {
    let mut letters = label.chars();
    letters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(letters)
        .collect()
}

/// A heading, and a figure for each profiled workload.
type Column<'c> = (String, Vec<&'c Change>);

fn layer_columns<'c>(comparison: &'c VariantComparison) -> Vec<Column<'c>> {
    let all = || comparison.profiles.iter();
    let layers = (0..).zip(Layer::ALL).map(|(index, layer): (usize, _)| {
        (
            layer_name(layer).to_owned(),
            all().map(|profile| &profile.layers[index].1).collect_vec(),
        )
    });
    // Plain Linux has no Xen.
    let layers = layers.filter(|(_, changes)| {
        changes
            .iter()
            .any(|it| it.value.baseline + it.value.variant > 0.0)
    });
    layers
        .chain([(
            "Spinning".into(),
            all().map(|profile| &profile.spinning).collect(),
        )])
        .collect()
}

/// Two rows for each workload: the baseline's and the variant's.
fn side_by_side(
    analysis: &Analysis,
    comparison: &VariantComparison,
    columns: Vec<Column>,
) -> Block {
    let rows = comparison
        .profiles
        .iter()
        .enumerate()
        .flat_map(|(row, profile)| {
            let (columns, names) = (
                &columns,
                [
                    [profile.workload, analysis.baseline],
                    ["", comparison.variant],
                ],
            );
            (0..).zip(names).map(move |(side, names): (usize, _)| {
                let counts = columns.iter().map(|(_, changes)| {
                    changes
                        .get(row)
                        .map_or(UNKNOWN.into(), |change| count(*change.value.both()[side]))
                });
                names.map(String::from).into_iter().chain(counts).collect()
            })
        });
    let rows = rows.collect();
    let headings = columns.into_iter().map(|(heading, _)| (heading, Right));
    let names = [("Workload".into(), Left), ("Variant".into(), Left)];
    Block::Table(Table {
        columns: names.into_iter().chain(headings).collect(),
        rows,
    })
}
