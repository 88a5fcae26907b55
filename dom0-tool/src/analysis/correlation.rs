//! Do the workloads that switch more slow down more? Spearman's rank correlation.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::{Comparison, Interval, SwitchKind, group_by, mean};

/// With fewer points even a perfect order says little.
const FEWEST_FOR_A_FINDING: usize = 6;
const MOST_FOR_EXACT_P: usize = 8;
const SHUFFLES: usize = 19_999;
/// More points than this get fewer shuffles in proportion, so that the time stays bounded.
const MOST_FOR_ALL_SHUFFLES: usize = 100;
const SIGNIFICANT: f64 = 0.05;

#[derive(Debug)]
pub struct Correlation<'a> {
    pub against: SwitchKind,
    pub points: Vec<Point<'a>>,
    /// Absent with under three points, or when either figure is the same for all.
    pub test: Option<RankTest>,
}

/// One workload, or the geometric centre of one sweep.
#[derive(Clone, Copy, Debug)]
pub struct Point<'a> {
    pub workload: &'a str,
    /// The baseline's: the variant's own rate is partly an effect of its slowdown.
    pub rate: f64,
    pub slowdown: f64,
    pub interval: Option<Interval>,
}

#[derive(Clone, Copy, Debug)]
pub struct RankTest {
    pub spearman: f64,
    /// Two-sided, by permutation.
    pub p: f64,
    /// Every permutation was tried, rather than a seeded sample.
    pub exact: bool,
    /// The lowest and highest coefficient with any one point left out.
    pub leave_one_out: Option<[f64; 2]>,
}

/// What a correlation allows one to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CorrelationFinding {
    TooFew,
    NotEstablished,
    Positive,
    Negative,
}

impl Correlation<'_> {
    pub fn finding(&self) -> CorrelationFinding {
        match self.test {
            _ if self.points.len() < FEWEST_FOR_A_FINDING => CorrelationFinding::TooFew,
            Some(test) if test.p <= SIGNIFICANT && test.spearman > 0.0 => {
                CorrelationFinding::Positive
            }
            Some(test) if test.p <= SIGNIFICANT => CorrelationFinding::Negative,
            _ => CorrelationFinding::NotEstablished,
        }
    }
}

pub(super) fn correlate<'a>(
    comparisons: &[Comparison<'a>],
    no_hypervisor: bool,
) -> Option<Correlation<'a>> {
    let [guest, host, task, ..] = SwitchKind::ALL.map(|kind| (kind, points(comparisons, kind)));
    let of_xen = if guest.1.len() >= host.1.len() {
        guest
    } else {
        host
    };
    let (against, points) = if no_hypervisor { task } else { of_xen };
    let (rates, slowdowns): (Vec<_>, Vec<_>) = points.iter().map(|p| (p.rate, p.slowdown)).unzip();
    (!points.is_empty()).then(|| Correlation {
        against,
        test: RankTest::new(&rates, &slowdowns),
        points,
    })
}

fn points<'a>(comparisons: &[Comparison<'a>], kind: SwitchKind) -> Vec<Point<'a>> {
    let point = |row: &Comparison<'a>| {
        Some(Point {
            workload: row.key.family(),
            rate: row.sides.baseline.switches(kind).per_second?,
            slowdown: row.slowdown()?,
            interval: row.interval(),
        })
    };
    let rows = comparisons.iter().filter(|row| row.key.summarised());
    let centre = |(workload, sweep): (&'a str, Vec<Point<'a>>)| match sweep[..] {
        [only] => Some(only),
        _ => Some(Point {
            workload,
            rate: mean(sweep.iter().map(|point| point.rate.ln()))?.exp(),
            slowdown: mean(sweep.iter().map(|point| point.slowdown.ln()))?.exp(),
            interval: None,
        }),
    };
    let sweeps = group_by(rows.filter_map(point), |point| point.workload);
    sweeps.into_iter().filter_map(centre).collect()
}

impl RankTest {
    pub fn new(x: &[f64], y: &[f64]) -> Option<Self> {
        let (x, y) = (centred_ranks(x), centred_ranks(y));
        let spearman = coefficient(&x, &y)?;
        let exact = x.len() <= MOST_FOR_EXACT_P;
        let without = |left_out| coefficient(&drop_rank(&x, left_out), &drop_rank(&y, left_out));
        let others: Option<Vec<f64>> = (0..x.len()).map(without).collect();
        Some(Self {
            spearman,
            p: permutation_p(&x, y, exact),
            exact,
            leave_one_out: others.map(|others| {
                let widen = |[low, high]: [f64; 2], &rho: &f64| [low.min(rho), high.max(rho)];
                others.iter().fold([1.0, -1.0], widen)
            }),
        })
    }
}

/// For each value, how many are below it less how many are above. That is twice its mid-rank
/// less the mean: a whole number, so permutations compare exactly.
fn centred_ranks(values: &[f64]) -> Vec<i64> {
    // Equal ratios can differ in their last bits after passing through logarithms.
    let order = |a: f64, b: f64| match (a - b).abs() <= 1e-12 * a.abs().max(b.abs()) {
        true => 0,
        false => a.total_cmp(&b) as i64,
    };
    let rank = |&value: &f64| values.iter().map(|&other| order(value, other)).sum();
    values.iter().map(rank).collect()
}

fn drop_rank(ranks: &[i64], left_out: usize) -> Vec<i64> {
    let kept = ranks.iter().enumerate().filter(|(i, _)| *i != left_out);
    kept.map(|(_, rank)| rank - (rank - ranks[left_out]).signum())
        .collect()
}

fn dot(x: &[i64], y: &[i64]) -> i64 {
    x.iter().zip(y).map(|(a, b)| a * b).sum()
}

fn coefficient(x: &[i64], y: &[i64]) -> Option<f64> {
    let scale = (dot(x, x) as f64 * dot(y, y) as f64).sqrt();
    (x.len() >= 3 && scale > 0.0).then(|| dot(x, y) as f64 / scale)
}

fn permutation_p(x: &[i64], mut y: Vec<i64>, exact: bool) -> f64 {
    let observed = dot(x, &y).abs();
    let (mut extreme, mut tried) = (0_u32, 0_u32);
    let mut tally = |order: &[i64]| {
        tried += 1;
        extreme += u32::from(dot(x, order).abs() >= observed);
    };
    if exact {
        permute(&mut y, 0, &mut tally);
    } else {
        // Counting the observed order too keeps a sampled p above zero.
        tally(&y);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..SHUFFLES * MOST_FOR_ALL_SHUFFLES / x.len().max(MOST_FOR_ALL_SHUFFLES) {
            y.shuffle(&mut random);
            tally(&y);
        }
    }
    f64::from(extreme) / f64::from(tried)
}

fn permute(values: &mut [i64], fixed: usize, visit: &mut impl FnMut(&[i64])) {
    if fixed == values.len() {
        return visit(values);
    }
    for next in fixed..values.len() {
        values.swap(fixed, next);
        permute(values, fixed + 1, visit);
        values.swap(fixed, next);
    }
}
