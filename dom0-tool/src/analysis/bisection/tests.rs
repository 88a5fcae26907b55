//! Tests the search against simulated, seeded noise. `tests/lab` tests it on Xen.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

#[derive(Default)]
struct SimulatedRange {
    commits: usize,
    /// Each commit that changes the cost, with its slowdown.
    steps: Vec<(usize, f64)>,
    sd: f64,
    unbuildable: Vec<usize>,
    unbootable: Vec<usize>,
    /// The commits that build to the same code as their parent.
    comment_only: Vec<usize>,
    /// This is added to every log cost after the first round.
    drift: f64,
}

struct BisectionResult {
    search: Search,
    answer: Answer,
    boots: u32,
}

impl BisectionResult {
    fn culprit(&self) -> Option<usize> {
        let [low, high] = self.search.bracket();
        (self.answer == Answer::Confirmed && low + 1 == high).then_some(high)
    }
}

pub fn normal(random: &mut ChaCha8Rng) -> f64 {
    let [a, b] = [(); 2].map(|()| random.random::<f64>());
    (-2.0 * (1.0 - a).ln()).sqrt() * (std::f64::consts::TAU * b).cos()
}

impl SimulatedRange {
    fn quiet(steps: &[(usize, f64)]) -> Self {
        Self {
            commits: 32,
            steps: steps.into(),
            sd: 0.001,
            ..Self::default()
        }
    }

    fn bisect(&self, seed: u64) -> BisectionResult {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut search = Search::new(self.commits + 1, Some("w".into()), Margin::default());
        let mut boots = 0;
        loop {
            match search.need().clone() {
                Need::Nothing(answer) => {
                    return BisectionResult {
                        search,
                        answer,
                        boots,
                    };
                }
                Need::Build(commit) => {
                    let code = (0..=commit).rfind(|it| !self.comment_only.contains(it));
                    let code = code.filter(|_| !self.unbuildable.contains(&commit));
                    search.built(commit, code.map(|code| code.to_string()));
                }
                Need::Measure(round) => {
                    let drift = if boots == 0 { 0.0 } else { self.drift };
                    let mut figures = BTreeMap::new();
                    for &commit in round
                        .commits
                        .iter()
                        .filter(|it| !self.unbootable.contains(it))
                    {
                        let passed = self.steps.iter().filter(|step| step.0 <= commit);
                        let cost = drift + passed.map(|step| step.1.ln()).sum::<f64>();
                        let draws = (0..round.boots).map(|_| cost + self.sd * normal(&mut random));
                        figures.insert(commit, draws.collect());
                    }
                    boots += round.boots * round.commits.len() as u32;
                    search.measured(&round, [("w".into(), figures)].into());
                }
            }
        }
    }
}

fn noisy(steps: Vec<(usize, f64)>) -> SimulatedRange {
    SimulatedRange {
        commits: 64,
        steps,
        sd: 0.02,
        ..SimulatedRange::default()
    }
}

#[test]
fn with_realistic_noise_under_1_percent_of_searches_blame_the_wrong_commit() {
    const SIMULATIONS: usize = 2048;
    let (mut right, mut wrong, mut boots) = (0, 0, Vec::new());
    for seed in 0..SIMULATIONS {
        let planted = 1 + seed % 64;
        let found = noisy(vec![(planted, 1.05)]).bisect(seed as u64);
        right += usize::from(found.culprit() == Some(planted));
        wrong += usize::from(found.culprit().is_some_and(|named| named != planted));
        boots.push(found.boots);
    }
    boots.sort_unstable();
    let [median, most] = [SIMULATIONS / 2, SIMULATIONS * 95 / 100].map(|rank| boots[rank]);
    println!(
        "of {SIMULATIONS}: {right} right, {wrong} wrong; boots: median {median}, 95th percentile {most}"
    );
    assert!(wrong * 100 < SIMULATIONS && right * 100 > SIMULATIONS * 95);
}

#[test]
fn noise_alone_names_no_commit() {
    let named = (0..500).filter(|&seed| noisy(Vec::new()).bisect(seed).culprit().is_some());
    assert_eq!(named.count(), 0);
    let found = SimulatedRange::quiet(&[]).bisect(0);
    assert_eq!((found.answer, found.boots), (Answer::Alike, 6));
}

#[test]
fn a_slowdown_or_a_speedup_is_found_at_every_commit() {
    for (commit, slowdown) in itertools::iproduct!(1..=32, [1.03, 0.9]) {
        let found = SimulatedRange::quiet(&[(commit, slowdown)]).bisect(commit as u64);
        assert_eq!((found.culprit(), found.boots), (Some(commit), 22));
        let confirmed = found.search.confirmation().unwrap().slowdown();
        assert!((confirmed - slowdown).abs() < 0.005, "{confirmed}");
        assert_eq!(found.search.remainders(), []);
    }
}

#[test]
fn broken_commits_are_stepped_round_and_are_candidates_if_they_hide_the_change() {
    let with = |commit| SimulatedRange {
        unbuildable: vec![16, 17],
        unbootable: vec![8, 24],
        ..SimulatedRange::quiet(&[(commit, 1.03)])
    };
    assert_eq!(with(19).bisect(0).culprit(), Some(19));
    let hidden = with(17).bisect(0);
    assert_eq!(hidden.culprit(), None);
    assert_eq!(
        (hidden.answer, hidden.search.bracket()),
        (Answer::Confirmed, [15, 18])
    );
    let end = SimulatedRange {
        unbootable: vec![32],
        ..with(5)
    };
    assert_eq!(end.bisect(0).answer, Answer::BrokenEnd(32));
}

#[test]
fn commits_with_the_same_code_take_no_boots() {
    let mut history = SimulatedRange {
        comment_only: (1..=32).filter(|&commit| commit != 11).collect(),
        ..SimulatedRange::quiet(&[(11, 1.03)])
    };
    let found = history.bisect(0);
    assert_eq!((found.culprit(), found.boots), (Some(11), 12));
    history.comment_only.push(11);
    let found = history.bisect(0);
    assert_eq!((found.answer, found.boots), (Answer::SameCode, 0));
}

#[test]
fn a_shared_loss_gives_the_larger_part_and_where_the_rest_is() {
    for (larger, smaller) in [(5, 20), (20, 5), (16, 17), (32, 1)] {
        let found = SimulatedRange::quiet(&[(larger, 1.04), (smaller, 1.02)]).bisect(1);
        assert_eq!(found.culprit(), Some(larger));
        let [rest] = found.search.remainders()[..] else {
            panic!("{:?}", found.search.remainders());
        };
        assert!(rest.between[0] < smaller && smaller <= rest.between[1]);
        assert!((rest.slowdown - 1.02).abs() < 0.004, "{rest:?}");
    }
}

#[test]
fn a_host_that_drifts_misleads_the_search_but_not_the_confirmation() {
    let history = SimulatedRange {
        drift: 0.05,
        ..SimulatedRange::quiet(&[(20, 1.03)])
    };
    assert_eq!(history.bisect(0).answer, Answer::Unconfirmed);
}

/// Returns a search over three commits and several workloads that is about to measure its ends.
fn at_the_ends() -> Search {
    let mut search = Search::new(3, None, Margin::default());
    search.built(0, Some("a".into()));
    search.built(2, Some("b".into()));
    search
}

fn ends(step: f64, sd: f64) -> BTreeMap<usize, Vec<f64>> {
    [
        (0, vec![-sd, 0.0, sd]),
        (2, vec![step - sd, step, step + sd]),
    ]
    .into()
}

fn tell<const N: usize>(
    search: &mut Search,
    figures: [(&str, BTreeMap<usize, Vec<f64>>); N],
) -> Need {
    let Need::Measure(round) = search.need().clone() else {
        panic!("{:?}", search.need());
    };
    search.measured(&round, figures.map(|(name, it)| (name.into(), it)).into());
    search.need().clone()
}

#[test]
fn the_clearest_workload_is_measured_afresh_and_then_the_next_if_it_fails() {
    let alone = |name: &str| {
        Need::Measure(BisectionRound {
            purpose: Purpose::Ends,
            commits: vec![0, 2],
            boots: 3,
            workload: Some(name.into()),
        })
    };
    let mut search = at_the_ends();
    let both = [("large", ends(0.5, 0.02)), ("clear", ends(0.05, 0.0001))];
    assert_eq!(tell(&mut search, both), alone("clear"));
    assert_eq!(
        tell(&mut search, [("clear", ends(0.019, 0.0001))]),
        alone("large")
    );
    let last = tell(&mut search, [("large", ends(0.0, 0.0001))]);
    assert_eq!(last, Need::Nothing(Answer::NotShown));
}

#[test]
fn a_workload_that_one_end_cannot_run_is_not_waited_for() {
    let one_sided = [(0, vec![0.0; 3]), (2, vec![])].into();
    let figures = [("flat", ends(0.0, 0.001)), ("broken", one_sided)];
    assert_eq!(
        tell(&mut at_the_ends(), figures),
        Need::Nothing(Answer::Alike)
    );
}
