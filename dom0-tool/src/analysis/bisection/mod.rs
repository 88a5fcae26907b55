//! A bisection under noise. [`Search`] is told what was built and measured, and says what to do
//! next; it does neither itself. The method is in `docs/statistics.md`.
//!
//! Commits are known by their place in the range, from 0 for the first. A boot's figure is the
//! logarithm of its cost. Every decision is taken at one of a few planned *looks*, each with twice
//! the boots of the last and its own share of the chance of error.

#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::stats::{GroupMean, PooledSd};
use super::{Estimate, Margin, Pair};

/// Boots of each commit in all, at each look.
const LOOKS_AT_A_PAIR: [u32; 4] = [3, 6, 12, 24];
const LOOKS_AT_A_MIDDLE: [u32; 4] = [2, 4, 8, 16];
/// The chance that ends which do not differ are said to.
const FALSE_START: f64 = 0.05;
/// The chance that one step goes on in the wrong half.
pub const WRONG_TURN: f64 = 0.004;
/// The chance that a commit which changes nothing is confirmed.
pub const FALSE_CONFIRMATION: f64 = 0.01;
/// Of the whole change. A part that is smaller is not worth a mention, or a verdict of guilt.
const LEAST_SHARE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Ends,
    Middle,
    Confirm,
}

/// Boots to make in shuffled rounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BisectionRound {
    pub purpose: Purpose,
    /// The middle comes first in its trial.
    pub commits: Vec<usize>,
    /// Of each commit.
    pub boots: u32,
    /// All of the matrix's, until one is chosen.
    pub workload: Option<String>,
}

/// By workload and commit, a figure for each boot.
pub type Figures = BTreeMap<String, BTreeMap<usize, Vec<f64>>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Build(usize),
    Measure(BisectionRound),
    Nothing(Answer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The ends are the same code.
    SameCode,
    /// This end does not build, boot or run.
    BrokenEnd(usize),
    /// The ends are shown to be within the margin.
    Alike,
    /// After the last look the ends are neither shown to differ nor to be alike.
    NotShown,
    /// The change is in [`Search::bracket`], whose middle stayed unclear.
    Unclear,
    /// Fresh boots do not show the change across the bracket.
    Unconfirmed,
    /// Fresh boots show it. The bracket holds one commit, or skipped ones before it too.
    Confirmed,
}

/// A part of the change that lies outside the bracket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remainder {
    pub between: [usize; 2],
    pub slowdown: f64,
}

pub struct Search {
    margin: Margin,
    last: usize,
    need: Need,
    workload: Option<String>,
    /// Once a workload is chosen from several: the others that differed, the clearest last.
    runners_up: Option<Vec<String>>,
    /// By commit.
    code: BTreeMap<usize, String>,
    skipped: BTreeSet<usize>,
    /// By code, for the chosen workload.
    samples: BTreeMap<String, Vec<f64>>,
    /// By code, how many looks a middle has had.
    looks: BTreeMap<String, usize>,
    /// What the pair in hand has given, the ends or the bracket, and in how many looks.
    fresh: (Figures, usize),
    /// The commits found to be like the first and like the last, from the outside in.
    sides: Pair<Vec<usize>>,
    turns: u32,
    ends: Option<Estimate>,
}

impl Search {
    /// `count` includes both ends. `workload` is given if there is only one.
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
            looks: BTreeMap::new(),
            fresh: Default::default(),
            sides: Pair {
                baseline: vec![0],
                variant: vec![last],
            },
            turns: 0,
            ends: None,
        }
    }

    pub fn need(&self) -> &Need {
        &self.need
    }

    pub fn workload(&self) -> Option<&str> {
        self.workload.as_deref()
    }

    /// The last commit against the first, once they are shown to differ.
    pub fn ends(&self) -> Option<Estimate> {
        self.ends
    }

    /// The last commit known to be like the first, and the first known to be like the last.
    pub fn bracket(&self) -> [usize; 2] {
        self.sides.both().map(|side| side[side.len() - 1])
    }

    /// The most that the chance can be of having gone into a wrong half so far.
    pub fn chance_of_a_wrong_turn(&self) -> f64 {
        f64::from(self.turns) * WRONG_TURN
    }

    /// Answers [`Need::Build`]. Commits with one `code` are measured as one. `None` did not build.
    pub fn built(&mut self, commit: usize, code: Option<String>) {
        match code {
            Some(code) => drop(self.code.insert(commit, code)),
            None => drop(self.skipped.insert(commit)),
        }
        self.need = match [0, self.last].map(|end| self.code.get(&end)) {
            _ if self.ends.is_some() => self.narrow(),
            _ if self.skipped.contains(&commit) => Need::Nothing(Answer::BrokenEnd(commit)),
            [Some(first), Some(last)] if first == last => Need::Nothing(Answer::SameCode),
            [Some(_), Some(_)] => self.look_at_pair(Purpose::Ends),
            _ => Need::Build(self.last),
        };
    }

    /// Answers [`Need::Measure`].
    pub fn measured(&mut self, trial: &BisectionRound, figures: Figures) {
        let has_figures = |commit: &usize| {
            (figures.values()).any(|of| of.get(commit).is_some_and(|boots| !boots.is_empty()))
        };
        let silent = trial.commits.iter().copied().find(|it| !has_figures(it));
        self.need = match (trial.purpose, silent) {
            (Purpose::Ends, Some(end)) => Need::Nothing(Answer::BrokenEnd(end)),
            (Purpose::Confirm, Some(_)) => Need::Nothing(Answer::Unconfirmed),
            (Purpose::Middle, Some(middle)) if middle == trial.commits[0] => {
                self.skipped.insert(middle);
                self.narrow()
            }
            (Purpose::Middle, _) => {
                for (commit, boots) in figures.into_values().flatten() {
                    let code = &self.code[&commit];
                    self.samples.entry(code.clone()).or_default().extend(boots);
                }
                let middle = self.code[&trial.commits[0]].clone();
                *self.looks.entry(middle).or_default() += 1;
                self.narrow()
            }
            (Purpose::Ends, None) => {
                self.add_look(figures);
                self.judge_ends()
            }
            (Purpose::Confirm, None) => {
                self.add_look(figures);
                self.judge_bracket()
            }
        };
    }

    fn add_look(&mut self, figures: Figures) {
        for (workload, commits) in figures {
            let so_far = self.fresh.0.entry(workload).or_default();
            for (commit, boots) in commits {
                so_far.entry(commit).or_default().extend(boots);
            }
        }
        self.fresh.1 += 1;
    }

    fn trial(&self, purpose: Purpose, commits: Vec<usize>, looks: &[u32], look: usize) -> Need {
        let before = look.checked_sub(1).map_or(0, |last| looks[last]);
        Need::Measure(BisectionRound {
            purpose,
            commits,
            boots: looks[look] - before,
            workload: self.workload.clone(),
        })
    }

    fn look_at_pair(&self, purpose: Purpose) -> Need {
        self.trial(
            purpose,
            self.bracket().into(),
            &LOOKS_AT_A_PAIR,
            self.fresh.1,
        )
    }

    /// The pair's boots so far, for each workload.
    fn fresh_pairs(&self) -> impl Iterator<Item = (&String, Pair<Vec<f64>>)> {
        self.fresh.0.iter().map(|(workload, commits)| {
            let boots = |commit| commits.get(&commit).cloned().unwrap_or_default();
            let [baseline, variant] = self.bracket().map(boots);
            (workload, Pair { baseline, variant })
        })
    }

    fn judge_ends(&mut self) -> Need {
        let (margin, workloads) = (self.margin.ratio(), self.fresh.0.len());
        let level = FALSE_START / (2 * LOOKS_AT_A_PAIR.len() * workloads) as f64;
        // More boots will not give a figure to a workload that an end cannot run.
        let pairs = self.fresh_pairs();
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
            if size >= margin.ln() && interval.spread.p(size) < level {
                let clarity = size / interval.spread.standard_error;
                differing.push((clarity, workload.clone(), estimate, boots));
            }
        }
        // A difference of many errors takes the fewest boots to follow.
        differing.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, workload, estimate, boots)) = differing.pop() else {
            if !alike && self.fresh.1 < LOOKS_AT_A_PAIR.len() {
                return self.look_at_pair(Purpose::Ends);
            }
            return match self.runners_up.as_mut().map(Vec::pop) {
                Some(Some(next)) => self.try_alone(next),
                None if alike => Need::Nothing(Answer::Alike),
                // One workload alone cannot show that all are alike.
                _ => Need::Nothing(Answer::NotShown),
            };
        };
        if self.workload.is_none() {
            self.runners_up = Some(differing.into_iter().map(|it| it.1).collect());
            return self.try_alone(workload);
        }
        self.fresh = Default::default();
        self.ends = Some(estimate);
        for (end, boots) in [(0, boots.baseline), (self.last, boots.variant)] {
            self.samples.insert(self.code[&end].clone(), boots);
        }
        self.narrow()
    }

    /// The best of several is flattered by its luck, and ran in other company than it will.
    fn try_alone(&mut self, workload: String) -> Need {
        (self.workload, self.fresh) = (Some(workload), Default::default());
        self.look_at_pair(Purpose::Ends)
    }

    fn is_skipped(&self, commit: usize) -> bool {
        let code = self.code.get(&commit);
        let shares_code = |other| code.is_some() && self.code.get(other) == code;
        self.skipped.contains(&commit) || self.skipped.iter().any(shares_code)
    }

    /// The commit farthest from the bracket's ends and from any that was skipped, since those
    /// come in runs.
    fn middle(&self) -> Option<usize> {
        let [low, high] = self.bracket();
        let inner = (low + 1..high).filter(|&commit| self.is_skipped(commit));
        let known: Vec<usize> = [low].into_iter().chain(inner).chain([high]).collect();
        let widest = known.windows(2).max_by_key(|gap| gap[1] - gap[0])?;
        (widest[1] - widest[0] > 1).then(|| widest[0].midpoint(widest[1]))
    }

    /// No number of the middle's boots can make up for a level that is poorly known, so from the
    /// third look on, such an end of the bracket is booted too.
    fn look_at_middle(&self, middle: usize, look: usize) -> Need {
        let ends = self.bracket().into_iter().zip(self.inner_levels());
        let weak =
            ends.filter(|(_, level)| look >= 2 && level.count < f64::from(LOOKS_AT_A_MIDDLE[look]));
        let commits = [middle].into_iter().chain(weak.map(|(end, _)| end));
        self.trial(Purpose::Middle, commits.collect(), &LOOKS_AT_A_MIDDLE, look)
    }

    /// Takes every turn that the boots so far allow.
    fn narrow(&mut self) -> Need {
        while let Some(middle) = self.middle() {
            let Some(code) = self.code.get(&middle) else {
                return Need::Build(middle);
            };
            let is_late = match self.bracket().map(|end| self.code[&end] == *code) {
                [true, _] => false,
                [_, true] => true,
                _ => {
                    let look = self.looks.get(code).copied().unwrap_or(0);
                    match self.side_of(code) {
                        Some(is_late) => {
                            self.turns += 1;
                            is_late
                        }
                        None if look == LOOKS_AT_A_MIDDLE.len() => {
                            return Need::Nothing(Answer::Unclear);
                        }
                        None => return self.look_at_middle(middle, look),
                    }
                }
            };
            match is_late {
                true => self.sides.variant.push(middle),
                false => self.sides.baseline.push(middle),
            }
        }
        self.look_at_pair(Purpose::Confirm)
    }

    fn noise(&self) -> PooledSd {
        PooledSd::of(self.samples.values())
    }

    /// Of the first of `commits`, and of as many after it as agree with those before them.
    fn level<'c>(&self, commits: impl Iterator<Item = &'c usize>) -> GroupMean {
        let codes = itertools::Itertools::unique(commits.map(|commit| &self.code[commit]));
        self.noise()
            .plateau(codes.filter_map(|code| self.samples.get(code)))
    }

    fn inner_levels(&self) -> [GroupMean; 2] {
        self.sides.both().map(|side| self.level(side.iter().rev()))
    }

    /// Whether the code is like the bracket's late end: nearer to it, and shown to differ from the
    /// other.
    fn side_of(&self, code: &str) -> Option<bool> {
        let (middle, [early, late]) = (GroupMean::of(self.samples.get(code)?), self.inner_levels());
        let past_half = (middle.mean - early.mean.midpoint(late.mean)) * self.direction() > 0.0;
        let (lesser, greater) = match past_half {
            true => (early, middle),
            false => (middle, late),
        };
        let p = self.noise().p(lesser, greater, self.direction());
        (p < WRONG_TURN / LOOKS_AT_A_MIDDLE.len() as f64).then_some(past_half)
    }

    /// 1 for a loss, and -1 for a gain.
    fn direction(&self) -> f64 {
        self.ends.map_or(1.0, |ends| ends.log.signum())
    }

    /// The bracket's late end against its early one, from the confirming boots alone.
    pub fn confirmation(&self) -> Option<Estimate> {
        let (_, boots) = self.fresh_pairs().next().filter(|_| self.ends.is_some())?;
        Estimate::new(&[boots], || 0.0)
    }

    fn judge_bracket(&self) -> Need {
        let least = LEAST_SHARE * self.ends.map_or(0.0, |ends| ends.log.abs());
        let level = FALSE_CONFIRMATION / LOOKS_AT_A_PAIR.len() as f64;
        let [early, late] = self.inner_levels();
        let expected = (late.mean - early.mean) * self.direction();
        if let Some(interval) = self.confirmation().and_then(|it| it.interval) {
            let size = interval.log * self.direction();
            if size >= least && interval.spread.p(size) < level {
                return Need::Nothing(Answer::Confirmed);
            }
            if interval.spread.p(least.max(expected / 2.0) - size) < level {
                return Need::Nothing(Answer::Unconfirmed);
            }
        }
        match self.fresh.1 == LOOKS_AT_A_PAIR.len() {
            true => Need::Nothing(Answer::Unconfirmed),
            false => self.look_at_pair(Purpose::Confirm),
        }
    }

    /// The changes before and after the bracket that are shown, and large enough to matter.
    pub fn remainders(&self) -> Vec<Remainder> {
        let Some(ends) = self.ends else {
            return Vec::new();
        };
        let ([early, late], [low, high]) = (self.inner_levels(), self.bracket());
        let [first, last] = self.sides.both().map(|side| self.level(side.iter()));
        let parts = [([0, low], first, early), ([high, self.last], late, last)];
        let shown = parts.into_iter().filter_map(|(between, from, to)| {
            let change = to.mean - from.mean;
            let p = self.noise().p(from, to, change.signum());
            (change.abs() >= LEAST_SHARE * ends.log.abs() && p < WRONG_TURN / 2.0).then(|| {
                Remainder {
                    between,
                    slowdown: change.exp(),
                }
            })
        });
        shown.collect()
    }
}
