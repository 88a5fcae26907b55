//! Bisects a range of commits when measurements are noisy. [`Search`] is a state machine: it says
//! what to build or measure next, and the caller reports the result. `docs/statistics.md` gives the
//! method.
//!
//! A commit is identified by its index in the range, starting at 0. Each boot gives one value, the
//! logarithm of its cost. Every decision is a group sequential test: it is made in up to four
//! stages, each of which doubles the number of boots and uses a share of the allowed error rate.

#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::stats::{GroupMean, PooledSd};
use super::{Estimate, Margin, Pair};

/// The total number of boots of each commit after each stage of a test.
const PAIR_STAGES: [u32; 4] = [3, 6, 12, 24];
const MIDDLE_STAGES: [u32; 4] = [2, 4, 8, 16];
/// The probability of reporting a difference between ends that do not differ.
const ENDS_ALPHA: f64 = 0.05;
/// The probability that one bisection step continues in the wrong half.
const STEP_ALPHA: f64 = 0.004;
/// The probability of confirming a commit that changes nothing.
pub const FALSE_CONFIRMATION: f64 = 0.01;
/// A change below this share of the whole change is neither reported nor blamed on a commit.
const MIN_SHARE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// Test whether the first and the last commit differ.
    Ends,
    /// Find which end a commit inside the bracket performs like.
    Middle,
    /// Test the final bracket with fresh boots.
    Confirm,
}

/// A set of boots that the caller must make, in shuffled order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BisectionRound {
    pub purpose: Purpose,
    /// When a middle commit is being tested, it comes first.
    pub commits: Vec<usize>,
    /// The number of boots of each commit.
    pub boots: u32,
    /// `None` means every workload of the matrix, because the search has not yet chosen one.
    pub workload: Option<String>,
}

/// The log cost of each boot, by workload and then by commit.
pub type Figures = BTreeMap<String, BTreeMap<usize, Vec<f64>>>;

/// What the search needs the caller to do next.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Build(usize),
    Measure(BisectionRound),
    Nothing(Answer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The first and the last commit build to the same code.
    SameCode,
    /// This end does not build, boot or run.
    BrokenEnd(usize),
    /// The ends are shown to be within the margin of each other.
    Alike,
    /// After the last stage, the ends are shown neither to differ nor to be within the margin.
    NotShown,
    /// The change is in [`Search::bracket`], but its middle commit could not be assigned to a side.
    Unclear,
    /// Fresh boots do not show the change across the bracket.
    Unconfirmed,
    /// Fresh boots show the change. The bracket holds one commit, plus any skipped ones before it.
    Confirmed,
}

/// A part of the change that lies outside the bracket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remainder {
    pub between: [usize; 2],
    pub slowdown: f64,
}

/// The boots so far of the two commits being compared, which are the ends or the bracket.
#[derive(Default)]
struct PairTest {
    boots: Figures,
    stages: usize,
}

pub struct Search {
    margin: Margin,
    last: usize,
    need: Need,
    workload: Option<String>,
    /// The other workloads whose ends differed, by ascending t statistic. This is set when the
    /// search chooses one workload from several.
    runners_up: Option<Vec<String>>,
    /// An identifier of the code that each commit built to.
    code: BTreeMap<usize, String>,
    skipped: BTreeSet<usize>,
    /// The log costs of the chosen workload, by code identifier.
    samples: BTreeMap<String, Vec<f64>>,
    /// The number of stages that each middle commit has had, by code identifier.
    stages: BTreeMap<String, usize>,
    pair_under_test: PairTest,
    /// The commits that perform like the first commit and like the last, from the outside in.
    sides: Pair<Vec<usize>>,
    steps_taken: u32,
    ends: Option<Estimate>,
}

impl Search {
    /// `count` is the number of commits, including both ends. `workload` is given if the matrix has
    /// only one.
    pub fn new(count: usize, workload: Option<String>, margin: Margin) -> Self {
        let last = count - 1;
        Self {
            margin,
            last,
            need: Need::Build(0),
            workload,
            runners_up: None,
            code: BTreeMap::new(),
            skipped: BTreeSet::new(),
            samples: BTreeMap::new(),
            stages: BTreeMap::new(),
            pair_under_test: Default::default(),
            sides: Pair {
                baseline: vec![0],
                variant: vec![last],
            },
            steps_taken: 0,
            ends: None,
        }
    }

    pub fn need(&self) -> &Need {
        &self.need
    }

    pub fn workload(&self) -> Option<&str> {
        self.workload.as_deref()
    }

    /// Returns the slowdown of the last commit against the first, once they are shown to differ.
    pub fn ends(&self) -> Option<Estimate> {
        self.ends
    }

    /// Returns the last commit known to perform like the first, and the first commit known to
    /// perform like the last.
    pub fn bracket(&self) -> [usize; 2] {
        self.sides.both().map(|side| side[side.len() - 1])
    }

    /// Returns an upper bound on the probability that any step so far chose the wrong half.
    pub fn chance_of_a_wrong_turn(&self) -> f64 {
        f64::from(self.steps_taken) * STEP_ALPHA
    }

    /// Answers [`Need::Build`]. Commits with the same `code` share their measurements. `None` means
    /// that the commit did not build.
    pub fn built(&mut self, commit: usize, code: Option<String>) {
        match code {
            Some(code) => drop(self.code.insert(commit, code)),
            None => drop(self.skipped.insert(commit)),
        }
        self.need = match [0, self.last].map(|end| self.code.get(&end)) {
            _ if self.ends.is_some() => self.narrow(),
            _ if self.skipped.contains(&commit) => Need::Nothing(Answer::BrokenEnd(commit)),
            [Some(first), Some(last)] if first == last => Need::Nothing(Answer::SameCode),
            [Some(_), Some(_)] => self.measure_pair(Purpose::Ends),
            _ => Need::Build(self.last),
        };
    }

    /// Answers [`Need::Measure`].
    pub fn measured(&mut self, round: &BisectionRound, figures: Figures) {
        let has_figures = |commit: &usize| {
            (figures.values()).any(|of| of.get(commit).is_some_and(|boots| !boots.is_empty()))
        };
        let failed = round.commits.iter().copied().find(|it| !has_figures(it));
        self.need = match (round.purpose, failed) {
            (Purpose::Ends, Some(end)) => Need::Nothing(Answer::BrokenEnd(end)),
            (Purpose::Confirm, Some(_)) => Need::Nothing(Answer::Unconfirmed),
            (Purpose::Middle, Some(middle)) if middle == round.commits[0] => {
                self.skipped.insert(middle);
                self.narrow()
            }
            (Purpose::Middle, _) => {
                for (commit, boots) in figures.into_values().flatten() {
                    let code = &self.code[&commit];
                    self.samples.entry(code.clone()).or_default().extend(boots);
                }
                let middle = self.code[&round.commits[0]].clone();
                *self.stages.entry(middle).or_default() += 1;
                self.narrow()
            }
            (Purpose::Ends, None) => {
                self.add_stage(figures);
                self.judge_ends()
            }
            (Purpose::Confirm, None) => {
                self.add_stage(figures);
                self.judge_bracket()
            }
        };
    }

    fn add_stage(&mut self, figures: Figures) {
        for (workload, commits) in figures {
            let so_far = self.pair_under_test.boots.entry(workload).or_default();
            for (commit, boots) in commits {
                so_far.entry(commit).or_default().extend(boots);
            }
        }
        self.pair_under_test.stages += 1;
    }

    fn request_round(
        &self,
        purpose: Purpose,
        commits: Vec<usize>,
        stages: &[u32],
        stage: usize,
    ) -> Need {
        let before = stage.checked_sub(1).map_or(0, |last| stages[last]);
        Need::Measure(BisectionRound {
            purpose,
            commits,
            boots: stages[stage] - before,
            workload: self.workload.clone(),
        })
    }

    fn measure_pair(&self, purpose: Purpose) -> Need {
        self.request_round(
            purpose,
            self.bracket().into(),
            &PAIR_STAGES,
            self.pair_under_test.stages,
        )
    }

    /// Returns the boots so far of the pair under test, for each workload.
    fn pair_boots(&self) -> impl Iterator<Item = (&String, Pair<Vec<f64>>)> {
        self.pair_under_test
            .boots
            .iter()
            .map(|(workload, commits)| {
                let boots = |commit| commits.get(&commit).cloned().unwrap_or_default();
                let [baseline, variant] = self.bracket().map(boots);
                (workload, Pair { baseline, variant })
            })
    }

    fn judge_ends(&mut self) -> Need {
        let (margin, workloads) = (self.margin.ratio(), self.pair_under_test.boots.len());
        let alpha = ENDS_ALPHA / (2 * PAIR_STAGES.len() * workloads) as f64;
        // Ignore a workload that one end cannot run, because more boots would not help.
        let pairs = self.pair_boots();
        let mut pairs =
            (pairs.filter(|(_, it)| it.both().iter().all(|end| !end.is_empty()))).peekable();
        let (mut differing, mut alike) = (Vec::new(), pairs.peek().is_some());
        for (workload, boots) in pairs {
            let estimate = Estimate::new(std::slice::from_ref(&boots), || 0.0);
            let Some((estimate, interval)) = estimate.and_then(|it| Some((it, it.interval?)))
            else {
                alike = false;
                continue;
            };
            alike &= margin.recip() <= interval.low && interval.high <= margin;
            let size = estimate.log.abs();
            if size >= margin.ln() && interval.spread.p(size) < alpha {
                let t = size / interval.spread.standard_error;
                differing.push((t, workload.clone(), estimate, boots));
            }
        }
        // Pick the largest t statistic, because it needs the fewest boots.
        differing.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, workload, estimate, boots)) = differing.pop() else {
            if !alike && self.pair_under_test.stages < PAIR_STAGES.len() {
                return self.measure_pair(Purpose::Ends);
            }
            return match self.runners_up.as_mut().map(Vec::pop) {
                Some(Some(next)) => self.measure_alone(next),
                None if alike => Need::Nothing(Answer::Alike),
                // The last test covered one workload, so it cannot show that all are within the
                // margin.
                _ => Need::Nothing(Answer::NotShown),
            };
        };
        if self.workload.is_none() {
            self.runners_up = Some(differing.into_iter().map(|it| it.1).collect());
            return self.measure_alone(workload);
        }
        self.pair_under_test = Default::default();
        self.ends = Some(estimate);
        for (end, boots) in [(0, boots.baseline), (self.last, boots.variant)] {
            self.samples.insert(self.code[&end].clone(), boots);
        }
        self.narrow()
    }

    /// Measures a workload again by itself. Picking the best workload biases its estimate, and the
    /// other workloads in those boots may have affected it.
    fn measure_alone(&mut self, workload: String) -> Need {
        (self.workload, self.pair_under_test) = (Some(workload), Default::default());
        self.measure_pair(Purpose::Ends)
    }

    fn is_skipped(&self, commit: usize) -> bool {
        let code = self.code.get(&commit);
        let shares_code = |other| code.is_some() && self.code.get(other) == code;
        self.skipped.contains(&commit) || self.skipped.iter().any(shares_code)
    }

    /// Returns the commit farthest from the bracket's ends and from any skipped commit, because
    /// broken commits tend to be adjacent.
    fn middle(&self) -> Option<usize> {
        let [low, high] = self.bracket();
        let inner = (low + 1..high).filter(|&commit| self.is_skipped(commit));
        let known: Vec<usize> = [low].into_iter().chain(inner).chain([high]).collect();
        let widest = known.windows(2).max_by_key(|gap| gap[1] - gap[0])?;
        (widest[1] - widest[0] > 1).then(|| widest[0].midpoint(widest[1]))
    }

    /// More boots of the middle commit do not help if an end of the bracket has few boots. From the
    /// third stage on, such an end is therefore booted too.
    fn measure_middle(&self, middle: usize, stage: usize) -> Need {
        let ends = self.bracket().into_iter().zip(self.inner_levels());
        let undersampled =
            ends.filter(|(_, level)| stage >= 2 && level.count < f64::from(MIDDLE_STAGES[stage]));
        let commits = [middle].into_iter().chain(undersampled.map(|(end, _)| end));
        self.request_round(Purpose::Middle, commits.collect(), &MIDDLE_STAGES, stage)
    }

    /// Narrows the bracket as far as the boots so far allow, and returns what is needed next.
    fn narrow(&mut self) -> Need {
        while let Some(middle) = self.middle() {
            let Some(code) = self.code.get(&middle) else {
                return Need::Build(middle);
            };
            let is_late = match self.bracket().map(|end| self.code[&end] == *code) {
                [true, _] => false,
                [_, true] => true,
                _ => {
                    let stage = self.stages.get(code).copied().unwrap_or(0);
                    match self.side_of(code) {
                        Some(is_late) => {
                            self.steps_taken += 1;
                            is_late
                        }
                        None if stage == MIDDLE_STAGES.len() => {
                            return Need::Nothing(Answer::Unclear);
                        }
                        None => return self.measure_middle(middle, stage),
                    }
                }
            };
            match is_late {
                true => self.sides.variant.push(middle),
                false => self.sides.baseline.push(middle),
            }
        }
        self.measure_pair(Purpose::Confirm)
    }

    fn pooled_sd(&self) -> PooledSd {
        PooledSd::of(self.samples.values())
    }

    /// Returns the mean of the first of `commits`, merged with the following ones up to the first
    /// that differs significantly.
    fn level<'c>(&self, commits: impl Iterator<Item = &'c usize>) -> GroupMean {
        let codes = itertools::Itertools::unique(commits.map(|commit| &self.code[commit]));
        self.pooled_sd()
            .plateau(codes.filter_map(|code| self.samples.get(code)))
    }

    fn inner_levels(&self) -> [GroupMean; 2] {
        self.sides.both().map(|side| self.level(side.iter().rev()))
    }

    /// Returns whether `code` performs like the bracket's later end. It belongs to the nearer end
    /// once it is shown to differ from the other. Until then the result is `None`.
    fn side_of(&self, code: &str) -> Option<bool> {
        let (middle, [early, late]) = (GroupMean::of(self.samples.get(code)?), self.inner_levels());
        let past_half = (middle.mean - early.mean.midpoint(late.mean)) * self.direction() > 0.0;
        let (lesser, greater) = match past_half {
            true => (early, middle),
            false => (middle, late),
        };
        let p = self.pooled_sd().p(lesser, greater, self.direction());
        (p < STEP_ALPHA / MIDDLE_STAGES.len() as f64).then_some(past_half)
    }

    /// Returns 1 if the last commit is slower than the first, and -1 if it is faster.
    fn direction(&self) -> f64 {
        self.ends.map_or(1.0, |ends| ends.log.signum())
    }

    /// Returns the slowdown across the bracket, computed from the confirming boots only.
    pub fn confirmation(&self) -> Option<Estimate> {
        let (_, boots) = self.pair_boots().next().filter(|_| self.ends.is_some())?;
        Estimate::new(&[boots], || 0.0)
    }

    fn judge_bracket(&self) -> Need {
        let min_effect = MIN_SHARE * self.ends.map_or(0.0, |ends| ends.log.abs());
        let alpha = FALSE_CONFIRMATION / PAIR_STAGES.len() as f64;
        let [early, late] = self.inner_levels();
        let expected = (late.mean - early.mean) * self.direction();
        if let Some(interval) = self.confirmation().and_then(|it| it.interval) {
            let size = interval.log * self.direction();
            if size >= min_effect && interval.spread.p(size) < alpha {
                return Need::Nothing(Answer::Confirmed);
            }
            if interval.spread.p(min_effect.max(expected / 2.0) - size) < alpha {
                return Need::Nothing(Answer::Unconfirmed);
            }
        }
        match self.pair_under_test.stages == PAIR_STAGES.len() {
            true => Need::Nothing(Answer::Unconfirmed),
            false => self.measure_pair(Purpose::Confirm),
        }
    }

    /// Returns the changes before and after the bracket that are significant and large enough to
    /// report.
    pub fn remainders(&self) -> Vec<Remainder> {
        let Some(ends) = self.ends else {
            return Vec::new();
        };
        let ([early, late], [low, high]) = (self.inner_levels(), self.bracket());
        let [first, last] = self.sides.both().map(|side| self.level(side.iter()));
        let parts = [([0, low], first, early), ([high, self.last], late, last)];
        let shown = parts.into_iter().filter_map(|(between, from, to)| {
            let change = to.mean - from.mean;
            let p = self.pooled_sd().p(from, to, change.signum());
            (change.abs() >= MIN_SHARE * ends.log.abs() && p < STEP_ALPHA / 2.0).then(|| {
                Remainder {
                    between,
                    slowdown: change.exp(),
                }
            })
        });
        shown.collect()
    }
}
