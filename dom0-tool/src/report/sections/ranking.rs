//! Which mitigation is the expensive one.

use itertools::Itertools;

use super::verdicts::{GEOMEAN, PRICE_RANGE, WITH_PCID, without_unused_estimates};
use crate::analysis::{Analysis, Ranking, Saving};
use crate::profile::CostMetric;
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, or_unknown, table};
use crate::report::numbers::percent;

/// The chance of saying of any workload that parts which add up do not.
const FALSE_ALARMS: f64 = 0.05;

pub fn section(analysis: &Analysis) -> Vec<Block> {
    let Some(answer) = answer(analysis) else {
        return Vec::new();
    };
    let rows = analysis.rankings.iter().flat_map(|ranking| {
        let names = [ranking.workload.unwrap_or(GEOMEAN)]
            .into_iter()
            .chain(std::iter::repeat(""));
        let cells = |saving: &Saving| {
            let interval = saving.interval.map(|ends| ends.map(percent).join(" to "));
            [
                saving.name.unwrap_or("all left out").into(),
                percent(saving.share),
                or_unknown(interval),
                or_unknown(
                    saving
                        .price_range
                        .map(|ends| ends.map(percent).join(" to ")),
                ),
                or_unknown(saving.with_pcid.map(percent)),
            ]
        };
        let sum = [
            "sum of these".into(),
            percent(ranking.sum()),
            String::new(),
            String::new(),
            String::new(),
        ];
        let totals = ranking
            .whole
            .iter()
            .flat_map(move |whole| [sum.clone(), cells(whole)]);
        (ranking.parts.iter().map(cells).chain(totals).zip(names)).map(
            |([name, share, interval, prices, with_pcid], workload)| {
                [workload.into(), name, share, interval, prices, with_pcid]
            },
        )
    });
    let columns = [
        ("Workload", Left),
        ("Mitigation", Left),
        ("Costs", Right),
        ("95% interval", Right),
        (PRICE_RANGE, Right),
        (WITH_PCID, Right),
    ];
    let mut blocks = vec![
        Block::Heading("What each mitigation costs".into()),
        Block::Paragraph(answer),
    ];
    blocks.extend(table(columns, rows).map(without_unused_estimates));
    let mut key = String::from(
        "A cost is the share of the baseline's time that goes when that mitigation alone is left out. Mitigations whose intervals overlap are in no certain order.",
    );
    key += match analysis.cost_metric() {
        Some(CostMetric::Cycles) => {
            " Here time is estimated cycles, and those whose price ranges overlap may be in another order on your CPU."
        }
        Some(CostMetric::Instructions) => {
            " Here time is instructions, which miss nearly all that a barrier, an MSR write or a retpoline costs hardware."
        }
        None => "",
    };
    blocks.push(Block::Paragraph(key));
    blocks
}

/// The dearest mitigation, and whether the parts add up.
pub fn answer(analysis: &Analysis) -> Option<String> {
    let overall = analysis.rankings.first()?;
    let of = overall
        .workload
        .map_or("over all workloads".into(), |workload| {
            format!("on {workload}")
        });
    let is_ahead_of = |first: &Saving, next: &Saving| {
        let is_above = |(first, next): ([f64; 2], [f64; 2])| first[0] > next[1];
        first.interval.zip(next.interval).is_some_and(is_above)
            && first.price_range.zip(next.price_range).is_none_or(is_above)
    };
    let first = match &overall.parts[..] {
        _ if !overall.unranked.is_empty() => format!(
            "No mitigation is named the expensive one {of}, since a figure is missing for {}.",
            overall.unranked.join(", ")
        ),
        [first, ..] if first.interval.is_none() => {
            "Ranking mitigations takes two boots of each variant.".into()
        }
        [first, rest @ ..] if first.is_real() && first.share > 0.0 => {
            let rivals = rest
                .iter()
                .filter(|next| !is_ahead_of(first, next))
                .filter_map(|next| next.name)
                .join(", ");
            let doubt = if rivals.is_empty() {
                rivals
            } else {
                format!(", but is not shown to cost more than {rivals}")
            };
            format!(
                "{} is the expensive one, at {} {of}{doubt}.",
                first.name?,
                percent(first.share)
            )
        }
        _ => format!("No one mitigation is shown to be the expensive one {of}."),
    };
    let tested = analysis
        .rankings
        .iter()
        .filter_map(|ranking| Some((ranking, ranking.sum_less_whole?.p()?)))
        .collect_vec();
    let mut unlike = tested
        .iter()
        .filter(|(_, p)| *p < FALSE_ALARMS / tested.len() as f64)
        .filter_map(|(ranking, _)| against_the_whole(ranking));
    Some(match unlike.join("; ") {
        _ if tested.is_empty() => first,
        none if none.is_empty() => format!(
            "{first} On no workload is the sum of the parts shown to differ from the whole."
        ),
        some => format!("{first} The parts do not add up to the whole on {some}."),
    })
}

fn against_the_whole(ranking: &Ranking) -> Option<String> {
    Some(format!(
        "{}, {} against {}",
        ranking.workload?,
        percent(ranking.sum()),
        percent(ranking.whole.as_ref()?.share)
    ))
}
