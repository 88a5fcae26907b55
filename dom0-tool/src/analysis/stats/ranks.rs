//! Spearman's rank correlation, with a permutation test.

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

/// With up to this many points, the test tries every permutation.
const MAX_POINTS_FOR_EXACT_P: usize = 8;
const SHUFFLES: usize = 19_999;
/// With more points than this, the number of shuffles falls in proportion, which bounds the time.
const MAX_POINTS_FOR_ALL_SHUFFLES: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct RankTest {
    pub spearman: f64,
    /// The two-sided p-value of the permutation test.
    pub p: f64,
    /// Whether every permutation was tried, rather than a seeded random sample.
    pub exact: bool,
    /// The lowest and highest coefficient with any one point left out.
    pub leave_one_out: Option<[f64; 2]>,
}

impl RankTest {
    pub fn new(x: &[f64], y: &[f64]) -> Option<Self> {
        let (x, y) = (centred_ranks(x), centred_ranks(y));
        let spearman = coefficient(&x, &y)?;
        let exact = x.len() <= MAX_POINTS_FOR_EXACT_P;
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

/// Returns, for each value, the number of smaller values minus the number of larger ones. This is
/// twice the distance of its mid-rank from the mean rank. It is an integer, so permutations can be
/// compared exactly.
fn centred_ranks(values: &[f64]) -> Vec<i64> {
    // Treat nearly equal values as ties, because logarithms can change the last bits of a ratio.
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
        y.into_iter()
            .permutations(x.len())
            .for_each(|order| tally(&order));
    } else {
        // Counting the observed order too keeps a sampled p above zero.
        tally(&y);
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in
            0..SHUFFLES * MAX_POINTS_FOR_ALL_SHUFFLES / x.len().max(MAX_POINTS_FOR_ALL_SHUFFLES)
        {
            y.shuffle(&mut random);
            tally(&y);
        }
    }
    f64::from(extreme) / f64::from(tried)
}
