//! Finds step changes in many runs of one matrix over time, such as nightly runs. The boots of one
//! run are correlated, so each run is one sample.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use xptibench_workloads::Better;

use super::stats::{GroupMean, PooledSd, mean};
use super::{Analysis, Margin, group_by};
use crate::dataset::{Clock, Origin, Text};

/// The probability of reporting any step in a history that has none.
const ALPHA: f64 = 0.01;
/// A segment between two steps needs this many runs, so that one bad run is not reported as a step.
pub const MIN_SEGMENT_RUNS: usize = 2;
/// A step's position is plausible if its sum of squares exceeds the best by at most this many
/// variances.
const PLAUSIBLE_VARIANCES: f64 = 10.0;
/// A run is an outlier if it lies this many standard deviations beyond both of its neighbours.
const OUTLIER_SDS: f64 = 6.0;

/// Identifies a trend. Runs belong to one trend only if they agree on all of these fields.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TrendKey {
    pub variant: String,
    pub workload: String,
    pub metric: String,
    pub unit: String,
    pub higher_is_better: bool,
    pub host: Option<Text>,
    pub emulated: bool,
    pub clock: Option<Clock>,
    pub parameters: Option<Text>,
    pub guest: Option<Text>,
    pub secrets: Option<Text>,
}

/// One input's result for one trend.
#[derive(Clone, Debug)]
pub struct NightlyRun {
    pub input: PathBuf,
    pub origin: Arc<Origin>,
    /// The benchmark program and its version.
    pub tool: Option<Text>,
    /// The settings that the run's first boot found in force, by label.
    pub settings: BTreeMap<String, String>,
    /// Whether the run's matrix has other variants too.
    pub one_of_several: bool,
    pub value: f64,
    pub boots: usize,
    /// The logarithm of the value, negated if higher values are better.
    cost: f64,
}

#[derive(Debug)]
pub struct Trend {
    pub track: TrendKey,
    /// The runs, with the oldest first.
    pub runs: Vec<NightlyRun>,
    pub steps: Vec<Shift>,
    /// The indices of the outlying runs, which the search for steps left out.
    pub outliers: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Shift {
    /// The index of the first run on the new level.
    pub at: usize,
    /// The last run that is certainly on the old level, and the first that is certainly on the new
    /// level.
    pub between: [usize; 2],
    pub slowdown: f64,
    pub interval: [f64; 2],
}

/// Returns the result for the primary metric of each workload under each variant.
pub fn runs_of(analysis: &Analysis, input: &Path) -> Vec<(TrendKey, NightlyRun)> {
    let judged = analysis.series.iter().filter(|it| it.key.decides_verdict());
    let cells = judged.cartesian_product(analysis.variants.iter().enumerate());
    let runs = cells.filter_map(|(series, (column, variant))| {
        let (cell, costs) = (&series.cells[column], series.log_costs(column));
        let run = cell.samples.first()?.run;
        let track = TrendKey {
            variant: (*variant).into(),
            workload: series.key.workload.into(),
            metric: series.key.metric.into(),
            unit: series.key.unit.into(),
            higher_is_better: series.key.better == Better::Higher,
            host: run.boot.host.clone(),
            emulated: analysis.emulated,
            clock: analysis.clock,
            parameters: run.conditions.parameters.clone(),
            guest: run.conditions.guest.clone(),
            secrets: run.conditions.secrets.clone(),
        };
        let boot = analysis.dataset.boots.iter().find(|it| it.id == run.boot);
        let settings = boot.into_iter().flat_map(|boot| {
            let line = ("command line".to_owned(), boot.command_line.clone());
            let cpu = ("CPU".to_owned(), boot.cpu.clone());
            let mitigations = (boot.mitigations.clone()).map(|on| ("mitigations".to_owned(), on));
            (boot.facts.iter().cloned().chain([line, cpu])).chain(mitigations)
        });
        let nightly_run = NightlyRun {
            settings: settings.collect(),
            input: input.to_owned(),
            origin: run.origin.clone(),
            tool: run.conditions.tool.clone(),
            one_of_several: analysis.variants.len() > 1,
            value: cell.value()?,
            boots: costs.len(),
            cost: mean(costs)?,
        };
        Some((track, nightly_run))
    });
    runs.collect()
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} and {} have the same date, and one has no time of day, so their order is not known; give each \
     run its time in `xptibench_date`, such as 2026-03-01T14:00:00Z, or leave one out",
    .0[0].display(), .0[1].display()
)]
pub struct UnknownOrder([PathBuf; 2]);

/// Refuses runs whose order is ambiguous. `runs` are sorted by date, and a run that gives only a
/// day has midnight UTC as its time.
fn check_order(runs: &[NightlyRun]) -> Result<(), UnknownOrder> {
    let is_day_only = |run: &NightlyRun| {
        (run.origin.date).is_some_and(|it| it.as_nanosecond() % 86_400_000_000_000 == 0)
    };
    let unordered = runs
        .iter()
        .tuple_windows()
        .find(|(a, b)| is_day_only(a) && a.origin.day() == b.origin.day() && a.input != b.input);
    unordered.map_or(Ok(()), |(a, b)| {
        Err(UnknownOrder([a, b].map(|it| it.input.clone())))
    })
}

pub fn trends(
    mut runs: Vec<(TrendKey, NightlyRun)>,
    margin: Margin,
) -> Result<Vec<Trend>, UnknownOrder> {
    runs.sort_by_key(|(_, run)| run.origin.date);
    let tracks = group_by(runs, |(track, _)| track.clone());
    let alpha = ALPHA / tracks.len() as f64;
    let trends = tracks.into_iter().map(|(track, runs)| {
        let mut runs = runs.into_iter().map(|(_, run)| run).collect_vec();
        check_order(&runs)?;
        // Runs with the same start time and commit are copies, even if rounding changed their
        // values.
        runs.dedup_by(|a, b| a.origin.date == b.origin.date && a.origin.commit == b.origin.commit);
        let costs = runs.iter().map(|run| run.cost).collect_vec();
        Ok(Trend {
            track,
            steps: shifts(&costs, margin, alpha),
            outliers: outliers(&costs, margin),
            runs,
        })
    });
    trends.collect()
}

/// Prefix sums of the costs and of their squares, which give any segment's sum of squared
/// deviations in constant time.
struct PrefixSums(Vec<[f64; 2]>);

impl PrefixSums {
    fn of(costs: &[f64]) -> Self {
        let mut sums = vec![[0.0; 2]];
        for (cost, at) in costs.iter().map(|cost| cost - costs[0]).zip(0..) {
            sums.push([sums[at][0] + cost, sums[at][1] + cost * cost]);
        }
        Self(sums)
    }

    fn squares(&self, from: usize, to: usize) -> f64 {
        let [sum, squares] = [0, 1].map(|power| self.0[to][power] - self.0[from][power]);
        squares - sum * sum / (to - from) as f64
    }

    /// Returns the segment boundaries that minimise the squared deviations plus `penalty` for each
    /// segment.
    fn partition(&self, penalty: f64) -> Vec<usize> {
        let count = self.0.len() - 1;
        let mut best = vec![(f64::INFINITY, 0); count + 1];
        best[0].0 = 0.0;
        for to in MIN_SEGMENT_RUNS..=count {
            let fits = (0..=to - MIN_SEGMENT_RUNS)
                .map(|from| (best[from].0 + self.squares(from, to) + penalty, from));
            best[to] = fits.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or(best[to]);
        }
        let back = std::iter::successors(Some(count), |&to| (to > 0).then(|| best[to].1));
        back.sorted().collect()
    }
}

/// Estimates the standard deviation from the median difference between neighbours, which steps
/// barely affect. For normal noise, that median is 0.954 standard deviations.
fn robust_sd(costs: &[f64]) -> f64 {
    let jumps = costs.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    let jumps = jumps.sorted_by(f64::total_cmp).collect_vec();
    (jumps[jumps.len() / 2] / 0.954).max(1e-6)
}

/// Returns the indices of the outliers, which would otherwise inflate the standard deviation that
/// every step is tested against.
fn outliers(costs: &[f64], margin: Margin) -> Vec<usize> {
    if costs.len() <= 2 * MIN_SEGMENT_RUNS {
        return Vec::new();
    }
    let threshold = (OUTLIER_SDS * robust_sd(costs)).max(margin.ratio().ln());
    let is_outlier = |&at: &usize| {
        let first = at.saturating_sub(1).min(costs.len() - 3);
        let nearest = (first..first + 3).filter(|&other| other != at);
        [1.0, -1.0].iter().any(|side| {
            (nearest.clone()).all(|other| (costs[at] - costs[other]) * side > threshold)
        })
    };
    (0..costs.len()).filter(is_outlier).collect()
}

fn shifts(costs: &[f64], margin: Margin, alpha: f64) -> Vec<Shift> {
    let outliers = outliers(costs, margin);
    let kept = (0..costs.len()).filter(|at| !outliers.contains(at));
    let (indices, costs): (Vec<usize>, Vec<f64>) = kept.map(|at| (at, costs[at])).unzip();
    let found = shifts_without_outliers(&costs, margin, alpha).into_iter();
    let placed = found.map(|shift| Shift {
        at: indices[shift.at],
        between: shift.between.map(|at| indices[at]),
        ..shift
    });
    placed.collect()
}

/// Starts with too many steps, and removes the least significant one until all that remain pass
/// their test.
fn shifts_without_outliers(costs: &[f64], margin: Margin, alpha: f64) -> Vec<Shift> {
    if costs.len() < 2 * MIN_SEGMENT_RUNS {
        return Vec::new();
    }
    let (sums, count) = (PrefixSums::of(costs), costs.len() as f64);
    let mut bounds = sums.partition(count.ln() * robust_sd(costs).powi(2));
    loop {
        let segments = bounds.windows(2).map(|it| &costs[it[0]..it[1]]);
        let noise = PooledSd::of(segments.clone());
        let pairs = segments
            .map(GroupMean::of)
            .tuple_windows::<(_, _)>()
            .collect_vec();
        // Bonferroni correction: a step can go in either direction and be at any run. With several
        // steps, its segment can also end at any run.
        let tests = 2.0 * count * count.powi(i32::from(pairs.len() > 1));
        let adjusted_p = |(around, &(from, to)): (&[usize], &(GroupMean, GroupMean))| {
            let (sign, halfway) = ((to.mean - from.mean).signum(), from.mean.midpoint(to.mean));
            // One extreme run can move the mean of a short segment, so require several runs on each
            // side of the midpoint.
            let has_enough_runs = |runs: &[f64], side: f64| {
                runs.iter()
                    .filter(|&cost| (cost - halfway) * side > 0.0)
                    .count()
                    >= MIN_SEGMENT_RUNS
            };
            match has_enough_runs(&costs[around[0]..around[1]], -sign)
                && has_enough_runs(&costs[around[1]..around[2]], sign)
            {
                true => noise.p(from, to, sign) * tests,
                false => f64::INFINITY,
            }
        };
        let weakest = bounds
            .windows(3)
            .zip(&pairs)
            .map(adjusted_p)
            .enumerate()
            .max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((index, _)) = weakest.filter(|(_, adjusted_p)| *adjusted_p >= alpha) {
            bounds.remove(index + 1);
            refit_boundaries(&mut bounds, &sums);
            continue;
        }
        let shift = |(around, (from, to)): (&[usize], (GroupMean, GroupMean))| {
            let fit = |at| sums.squares(around[0], at) + sums.squares(at, around[2]);
            let worst = fit(around[1]) + PLAUSIBLE_VARIANCES * noise.sd.powi(2);
            let plausible = (around[0] + 1..around[2]).filter(|&at| fit(at) <= worst);
            let (first, last) = plausible.minmax().into_option()?;
            let (change, half_width) = (to.mean - from.mean, noise.half_width(from, to));
            (change.abs() >= margin.ratio().ln()).then(|| Shift {
                at: around[1],
                between: [first - 1, last],
                slowdown: change.exp(),
                interval: [change - half_width, change + half_width].map(f64::exp),
            })
        };
        return bounds.windows(3).zip(pairs).filter_map(shift).collect();
    }
}

/// Moves each inner boundary to the position between its neighbours that fits best.
fn refit_boundaries(bounds: &mut [usize], sums: &PrefixSums) {
    for index in 1..bounds.len() - 1 {
        let (from, to) = (bounds[index - 1], bounds[index + 1]);
        let fit = |at: &usize| sums.squares(from, *at) + sums.squares(*at, to);
        let best = (from + MIN_SEGMENT_RUNS..=to - MIN_SEGMENT_RUNS)
            .min_by(|a, b| fit(a).total_cmp(&fit(b)));
        bounds[index] = best.unwrap_or(bounds[index]);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::analysis::bisection::tests::normal;

    /// Returns the steps found in 30 simulated runs. Each run is the mean of three boots with a
    /// standard deviation of 2%.
    fn steps_found(seed: u64, steps: &[(usize, f64)]) -> Vec<Shift> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let costs = (0..30).map(|run| {
            let passed = steps.iter().filter(|step| step.0 <= run);
            passed.map(|step| step.1.ln()).sum::<f64>() + 0.02 / 3_f64.sqrt() * normal(&mut random)
        });
        shifts(&costs.collect_vec(), Margin::default(), ALPHA)
    }

    fn contains(shift: &Shift, run: usize) -> bool {
        shift.between[0] < run && run <= shift.between[1]
    }

    #[test]
    fn a_step_of_5_percent_is_found_and_a_flat_history_has_none() {
        const SIMULATIONS: u64 = 1000;
        let false_positives = (0..SIMULATIONS)
            .filter(|&seed| !steps_found(seed, &[]).is_empty())
            .count();
        let found = (0..SIMULATIONS).filter(|&seed| {
            let run = 3 + seed as usize % 25;
            matches!(&steps_found(seed, &[(run, 1.05)])[..], [only] if contains(only, run))
        });
        let found = found.count();
        println!("of {SIMULATIONS}: {found} found, {false_positives} flat ones marked");
        assert!(found >= 970 && false_positives <= 10);
    }

    #[test]
    fn a_loss_and_its_repair_are_two_steps() {
        let found = steps_found(1, &[(10, 1.08), (18, 1.0 / 1.08)]);
        assert!(
            matches!(&found[..], [a, b] if contains(a, 10) && contains(b, 18) && b.slowdown < 1.0),
            "{found:?}"
        );
    }

    #[test]
    fn one_bad_run_does_not_hide_a_step() {
        for run in [0, 5, 14, 15, 16, 29] {
            let found = steps_found(3, &[(run, 2.0), (run + 1, 0.5), (15, 1.05)]);
            assert!(
                matches!(&found[..], [only] if contains(only, 15) && (only.slowdown - 1.05).abs() < 0.015),
                "{run}: {found:?}"
            );
        }
    }

    #[test]
    fn neither_one_bad_run_nor_a_change_within_the_margin_is_a_step() {
        for run in [0, 1, 14, 28, 29] {
            let found = steps_found(2, &[(run, 1.3), (run + 1, 1.0 / 1.3)]);
            assert!(found.is_empty(), "{run}: {found:?}");
        }
        let exact = |step: f64| shifts(&[0.0, 0.0, 0.0, step, step], Margin::default(), ALPHA);
        assert_eq!([0.0, 0.01, 0.03].map(|step| exact(step).len()), [0, 0, 1]);
    }
}
