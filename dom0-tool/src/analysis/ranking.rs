//! Mitigations in order of what each costs, from variants that leave one out at a time.
//!
//! A mitigation's cost is the share of the baseline's time that goes when it is left out. Unlike
//! ratios, such shares add up where costs are independent, so their sum can be set against the whole.

use itertools::Itertools;

use super::{Contrast, Difference, Estimate, Pair, PriceRange, Series};
use crate::dataset::{Dataset, Method};

#[derive(Debug)]
pub struct Ranking<'a> {
    /// `None` for the geometric mean over workloads.
    pub workload: Option<&'a str>,
    /// The dearest first.
    pub parts: Vec<Saving<'a>>,
    /// The mitigations that lack a figure which others have.
    pub unranked: Vec<&'a str>,
    /// Of leaving all those out together.
    pub whole: Option<Saving<'a>>,
    pub sum_less_whole: Option<Difference>,
}

#[derive(Debug)]
pub struct Saving<'a> {
    /// The mitigation's. The whole has none.
    pub name: Option<&'a str>,
    pub variant: &'a str,
    pub share: f64,
    pub interval: Option<[f64; 2]>,
    /// The least and the greatest share over the price range, for estimated cycles.
    pub price_range: Option<[f64; 2]>,
    /// The share on a CPU with PCID, for estimated cycles.
    pub with_pcid: Option<f64>,
    column: usize,
}

impl Saving<'_> {
    pub fn is_real(&self) -> bool {
        self.interval
            .is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }
}

impl Ranking<'_> {
    pub fn sum(&self) -> f64 {
        self.parts.iter().map(|part| part.share).sum()
    }
}

/// The geometric mean's, if there is one, and then each workload's. Nothing, unless the baseline is
/// the variant that leaves nothing out.
pub(super) fn rank<'a>(
    dataset: &'a Dataset,
    baseline: &str,
    all: &[Series<'a>],
    contrasts: &[Contrast<'a>],
) -> Vec<Ranking<'a>> {
    if dataset.left_out.contains_key(baseline) {
        return Vec::new();
    }
    let of_mean = ranking(dataset, contrasts, None, |contrast| {
        // Means over different workloads cannot be ranked.
        let covers_all = (all.iter().enumerate()).all(|(row, series)| {
            let has_figure = |contrast: &Contrast| contrast.comparisons[row].estimate.is_some();
            !series.subject.summarised()
                || has_figure(contrast)
                || !contrasts.iter().any(has_figure)
        });
        let mean = contrast.geomean.as_ref().filter(|_| covers_all)?;
        Some((mean.estimate, mean.price_range, mean.with_pcid))
    });
    let primaries = all
        .iter()
        .enumerate()
        .filter(|(_, series)| series.subject.primary && !series.subject.artefact);
    let each = primaries.filter_map(|(row, series)| {
        let mut found = ranking(
            dataset,
            contrasts,
            Some(series.subject.workload),
            |contrast| {
                let row = &contrast.comparisons[row];
                Some((row.estimate?, row.price_range, row.with_pcid))
            },
        )?;
        found.sum_less_whole = sum_less_whole(series, &found);
        Some(found)
    });
    of_mean.into_iter().chain(each).collect()
}

/// `estimate` gives a contrast's slowdown, its price range, and the slowdown with PCID.
fn ranking<'a>(
    dataset: &'a Dataset,
    contrasts: &[Contrast<'a>],
    workload: Option<&'a str>,
    estimate: impl Fn(&Contrast) -> Option<(Estimate, Option<PriceRange>, Option<Estimate>)>,
) -> Option<Ranking<'a>> {
    let savings = contrasts.iter().zip(1..).filter_map(|(contrast, column)| {
        let names = dataset.left_out.get(contrast.variant)?;
        let (estimate, prices, with_pcid) = estimate(contrast)?;
        let saved = |estimate: Estimate| 1.0 - estimate.slowdown();
        let saving = Saving {
            name: names.iter().exactly_one().ok().map(|name| &**name),
            variant: contrast.variant,
            share: saved(estimate),
            price_range: prices.map(|range| [range.greatest, range.least].map(saved)),
            with_pcid: with_pcid.map(saved),
            interval: estimate.interval.map(|it| [1.0 - it.high, 1.0 - it.low]),
            column,
        };
        Some((saving, names))
    });
    let (parts, wholes): (Vec<_>, Vec<_>) = savings.partition(|(saving, _)| saving.name.is_some());
    let names = parts
        .iter()
        .flat_map(|(_, names)| *names)
        .sorted()
        .collect_vec();
    let whole = wholes
        .into_iter()
        .find(|(_, all)| all.iter().sorted().eq(names.iter().copied()));
    let alone = dataset
        .left_out
        .values()
        .filter_map(|it| it.iter().exactly_one().ok());
    let unranked = alone
        .filter(|name| !names.contains(name))
        .map(|name| &**name)
        .collect();
    let parts = parts
        .into_iter()
        .map(|(saving, _)| saving)
        .sorted_by(|a, b| b.share.total_cmp(&a.share));
    Some(Ranking {
        workload,
        parts: parts.collect(),
        unranked,
        whole: whole.map(|(saving, _)| saving),
        sum_less_whole: None,
    })
    .filter(|ranking| !ranking.parts.is_empty())
}

/// Every share has the baseline's noise in it, so each round gives one sum and one whole.
fn sum_less_whole(series: &Series, ranking: &Ranking) -> Option<Difference> {
    let boots = |column: usize| series.cells[column].boots().collect_vec();
    let baseline = boots(0);
    let shares = |saving: &Saving| {
        let boots = boots(saving.column);
        let are_rounds = boots
            .iter()
            .map(|boot| (boot.host, boot.round))
            .eq(baseline.iter().map(|boot| (boot.host, boot.round)));
        let each = boots.iter().zip(&baseline).map(|(boot, base)| {
            -(series.subject.sign() * (boot.log_mean() - base.log_mean())).exp_m1()
        });
        are_rounds.then(|| each.collect_vec())
    };
    let parts: Vec<_> = ranking.parts.iter().map(shares).collect::<Option<_>>()?;
    let sides = Pair {
        baseline: shares(ranking.whole.as_ref()?)?,
        variant: (0..baseline.len())
            .map(|round| parts.iter().map(|part| part[round]).sum())
            .collect(),
    };
    Difference::by(Method::Paired, &[sides], || 0.0)
}
