//! Many runs of one matrix over time, and the steps in them. The unit of evidence is the night,
//! since all the boots of one night share its weather.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use xptibench_workloads::Better;

use super::stats::{GroupMean, PooledSd, mean};
use super::{Analysis, Margin, group_by};
use crate::dataset::{Clock, Origin, Text};

/// The chance of marking any step in a history that has none.
const FALSE_MARK: f64 = 0.01;
/// A level needs this many nights, so that one bad night is no step.
pub const SHORTEST: usize = 2;
/// A step may lie wherever the fit is worse than the best by no more than this many variances.
const PLAUSIBLE: f64 = 10.0;
/// A night that lies this many standard deviations beyond both of its neighbours is a stray.
const STRAY: f64 = 6.0;

/// What must be the same from night to night.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Track {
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

/// One input's figure for one track.
#[derive(Clone, Debug)]
pub struct NightlyRun {
    pub input: PathBuf,
    pub origin: Arc<Origin>,
    /// The benchmark program and its version.
    pub tool: Option<Text>,
    /// What its first boot found in force, by label.
    pub settings: BTreeMap<String, String>,
    /// Its matrix has other variants too.
    pub one_of_several: bool,
    pub value: f64,
    pub boots: usize,
    /// The logarithm of the value as a cost.
    cost: f64,
}

#[derive(Debug)]
pub struct Trend {
    pub track: Track,
    /// The oldest first.
    pub runs: Vec<NightlyRun>,
    pub steps: Vec<Shift>,
    /// The nights that the search for steps left out.
    pub strays: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Shift {
    /// The first night on the new level.
    pub at: usize,
    /// The last night that is surely on the old level, and the first that is surely on the new.
    pub between: [usize; 2],
    pub slowdown: f64,
    pub interval: [f64; 2],
}

/// The primary metric of each workload under each variant.
pub fn runs_of(analysis: &Analysis, input: &Path) -> Vec<(Track, NightlyRun)> {
    let judged = analysis.series.iter().filter(|it| it.key.decides_verdict());
    let cells = judged.cartesian_product(analysis.variants.iter().enumerate());
    let runs = cells.filter_map(|(series, (column, variant))| {
        let (cell, costs) = (&series.cells[column], series.log_costs(column));
        let run = cell.samples.first()?.run;
        let track = Track {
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
        let night = NightlyRun {
            settings: settings.collect(),
            input: input.to_owned(),
            origin: run.origin.clone(),
            tool: run.conditions.tool.clone(),
            one_of_several: analysis.variants.len() > 1,
            value: cell.value()?,
            boots: costs.len(),
            cost: mean(costs)?,
        };
        Some((track, night))
    });
    runs.collect()
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} and {} are of one day, and one has no time of day, so their order is not known; give each \
     run its time in `xptibench_date`, such as 2026-03-01T14:00:00Z, or leave one out",
    .0[0].display(), .0[1].display()
)]
pub struct UnknownOrder([PathBuf; 2]);

/// `nights` are sorted by date, and one that has only a day has that day's first instant.
fn check_order(runs: &[NightlyRun]) -> Result<(), UnknownOrder> {
    let is_day_only = |night: &NightlyRun| {
        (night.origin.date).is_some_and(|it| it.as_nanosecond() % 86_400_000_000_000 == 0)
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
    mut runs: Vec<(Track, NightlyRun)>,
    margin: Margin,
) -> Result<Vec<Trend>, UnknownOrder> {
    runs.sort_by_key(|(_, night)| night.origin.date);
    let tracks = group_by(runs, |(track, _)| track.clone());
    let level = FALSE_MARK / tracks.len() as f64;
    let trends = tracks.into_iter().map(|(track, runs)| {
        let mut runs = runs.into_iter().map(|(_, night)| night).collect_vec();
        check_order(&runs)?;
        // Two that began at one instant are one run, whatever rounding did to a copy's figures.
        runs.dedup_by(|a, b| a.origin.date == b.origin.date && a.origin.commit == b.origin.commit);
        let costs = runs.iter().map(|night| night.cost).collect_vec();
        Ok(Trend {
            track,
            steps: shifts(&costs, margin, level),
            strays: strays(&costs, margin),
            runs,
        })
    });
    trends.collect()
}

/// Sums from which the scatter of any stretch follows at once.
struct Sums(Vec<[f64; 2]>);

impl Sums {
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

    /// The bounds of the stretches that fit best, when each costs `penalty`.
    fn partition(&self, penalty: f64) -> Vec<usize> {
        let count = self.0.len() - 1;
        let mut best = vec![(f64::INFINITY, 0); count + 1];
        best[0].0 = 0.0;
        for to in SHORTEST..=count {
            let fits = (0..=to - SHORTEST)
                .map(|from| (best[from].0 + self.squares(from, to) + penalty, from));
            best[to] = fits.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or(best[to]);
        }
        let back = std::iter::successors(Some(count), |&to| (to > 0).then(|| best[to].1));
        back.sorted().collect()
    }
}

/// The median jump of normal noise is 0.954 of its standard deviation, whatever steps there are.
fn robust_sd(costs: &[f64]) -> f64 {
    let jumps = costs.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    let jumps = jumps.sorted_by(f64::total_cmp).collect_vec();
    (jumps[jumps.len() / 2] / 0.954).max(1e-6)
}

/// One of these would swell the spread that every step is tested with.
fn strays(costs: &[f64], margin: Margin) -> Vec<usize> {
    if costs.len() <= 2 * SHORTEST {
        return Vec::new();
    }
    let least = (STRAY * robust_sd(costs)).max(margin.ratio().ln());
    let is_stray = |&at: &usize| {
        let first = at.saturating_sub(1).min(costs.len() - 3);
        let nearest = (first..first + 3).filter(|&other| other != at);
        [1.0, -1.0]
            .iter()
            .any(|side| (nearest.clone()).all(|other| (costs[at] - costs[other]) * side > least))
    };
    (0..costs.len()).filter(is_stray).collect()
}

fn shifts(costs: &[f64], margin: Margin, level: f64) -> Vec<Shift> {
    let strays = strays(costs, margin);
    let kept = (0..costs.len()).filter(|at| !strays.contains(at));
    let (places, costs): (Vec<usize>, Vec<f64>) = kept.map(|at| (at, costs[at])).unzip();
    let found = shifts_without_strays(&costs, margin, level).into_iter();
    let placed = found.map(|shift| Shift {
        at: places[shift.at],
        between: shift.between.map(|at| places[at]),
        ..shift
    });
    placed.collect()
}

/// Proposes generously, and then drops the weakest step until all that are left pass their test.
fn shifts_without_strays(costs: &[f64], margin: Margin, level: f64) -> Vec<Shift> {
    if costs.len() < 2 * SHORTEST {
        return Vec::new();
    }
    let (sums, runs) = (Sums::of(costs), costs.len() as f64);
    let mut bounds = sums.partition(runs.ln() * robust_sd(costs).powi(2));
    loop {
        let stretches = bounds.windows(2).map(|it| &costs[it[0]..it[1]]);
        let noise = PooledSd::of(stretches.clone());
        let pairs = stretches
            .map(GroupMean::of)
            .tuple_windows::<(_, _)>()
            .collect_vec();
        // Two-sided, at any night, and with any end for each further step.
        let tries = 2.0 * runs * runs.powi(i32::from(pairs.len() > 1));
        let doubt = |(around, &(from, to)): (&[usize], &(GroupMean, GroupMean))| {
            let (sign, halfway) = ((to.mean - from.mean).signum(), from.mean.midpoint(to.mean));
            // One wild night can lift the mean of a short stretch by itself.
            let is_held = |runs: &[f64], side: f64| {
                runs.iter()
                    .filter(|&cost| (cost - halfway) * side > 0.0)
                    .count()
                    >= SHORTEST
            };
            match is_held(&costs[around[0]..around[1]], -sign)
                && is_held(&costs[around[1]..around[2]], sign)
            {
                true => noise.p(from, to, sign) * tries,
                false => f64::INFINITY,
            }
        };
        let weakest = bounds
            .windows(3)
            .zip(&pairs)
            .map(doubt)
            .enumerate()
            .max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((index, _)) = weakest.filter(|(_, doubt)| *doubt >= level) {
            bounds.remove(index + 1);
            settle(&mut bounds, &sums);
            continue;
        }
        let shift = |(around, (from, to)): (&[usize], (GroupMean, GroupMean))| {
            let fit = |at| sums.squares(around[0], at) + sums.squares(at, around[2]);
            let worst = fit(around[1]) + PLAUSIBLE * noise.sd.powi(2);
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

/// Moves each inner bound to where it fits best between its neighbours.
fn settle(bounds: &mut [usize], sums: &Sums) {
    for index in 1..bounds.len() - 1 {
        let (from, to) = (bounds[index - 1], bounds[index + 1]);
        let fit = |at: &usize| sums.squares(from, *at) + sums.squares(*at, to);
        let best = (from + SHORTEST..=to - SHORTEST).min_by(|a, b| fit(a).total_cmp(&fit(b)));
        bounds[index] = best.unwrap_or(bounds[index]);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::analysis::bisection::tests::normal;

    /// 30 nights, each the mean of three boots that differ by 2%.
    fn marks(seed: u64, steps: &[(usize, f64)]) -> Vec<Shift> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let costs = (0..30).map(|night| {
            let passed = steps.iter().filter(|step| step.0 <= night);
            passed.map(|step| step.1.ln()).sum::<f64>() + 0.02 / 3_f64.sqrt() * normal(&mut random)
        });
        shifts(&costs.collect_vec(), Margin::default(), FALSE_MARK)
    }

    fn holds(shift: &Shift, night: usize) -> bool {
        shift.between[0] < night && night <= shift.between[1]
    }

    #[test]
    fn a_step_of_5_percent_is_marked_and_flat_nights_are_not() {
        const TRIALS: u64 = 1000;
        let false_marks = (0..TRIALS)
            .filter(|&seed| !marks(seed, &[]).is_empty())
            .count();
        let found = (0..TRIALS).filter(|&seed| {
            let night = 3 + seed as usize % 25;
            matches!(&marks(seed, &[(night, 1.05)])[..], [only] if holds(only, night))
        });
        let found = found.count();
        println!("of {TRIALS}: {found} found, {false_marks} flat ones marked");
        assert!(found >= 970 && false_marks <= 10);
    }

    #[test]
    fn a_loss_and_its_repair_are_two_steps() {
        let found = marks(1, &[(10, 1.08), (18, 1.0 / 1.08)]);
        assert!(
            matches!(&found[..], [a, b] if holds(a, 10) && holds(b, 18) && b.slowdown < 1.0),
            "{found:?}"
        );
    }

    #[test]
    fn one_bad_night_hides_no_step() {
        for night in [0, 5, 14, 15, 16, 29] {
            let found = marks(3, &[(night, 2.0), (night + 1, 0.5), (15, 1.05)]);
            assert!(
                matches!(&found[..], [only] if holds(only, 15) && (only.slowdown - 1.05).abs() < 0.015),
                "{night}: {found:?}"
            );
        }
    }

    #[test]
    fn one_bad_night_is_no_step_and_nor_is_a_change_within_the_margin() {
        for night in [0, 1, 14, 28, 29] {
            let found = marks(2, &[(night, 1.3), (night + 1, 1.0 / 1.3)]);
            assert!(found.is_empty(), "{night}: {found:?}");
        }
        let exact = |step: f64| shifts(&[0.0, 0.0, 0.0, step, step], Margin::default(), FALSE_MARK);
        assert_eq!([0.0, 0.01, 0.03].map(|step| exact(step).len()), [0, 0, 1]);
    }
}
