//! The difference between two sets of boots, averaged over hosts, with Welch's or the paired t
//! interval.

use super::student::{critical_value, p_value};
use super::{Pair, TAIL, mean, variance};
use crate::dataset::Method;

/// The statistical power that "boots needed" and "could have caught" assume.
const POWER: f64 = 0.8;
/// A standard error below this share of the values is floating-point error, not variation.
const NO_VARIATION: f64 = 1e-12;
/// The smallest half-width of an interval that is derived from the rounding of the values.
const MIN_HALF_WIDTH: f64 = 1e-6;

/// The variant's mean minus the baseline's mean.
#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub value: f64,
    /// Absent when a side has a single boot.
    pub spread: Option<Spread>,
}

/// The uncertainty of a [`Difference`].
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// The half-width of the 95% interval.
    pub half_width: f64,
    pub standard_error: f64,
    pub degrees_of_freedom: f64,
    /// Whether every boot gave the same value, so that the width comes from the values' rounding.
    pub from_rounding: bool,
    /// The squared standard error that one boot on each side would give.
    variance_per_boot: f64,
    /// The degrees of freedom that each additional boot on both sides would add.
    freedom_per_boot: f64,
}

impl Difference {
    /// Takes, for each host, one value for every boot on each side. With the paired method, both
    /// sides must list the same rounds in the same order. `rounding` returns the most that rounded
    /// values can move the difference, and is called only if all boots gave the same value.
    pub fn new(
        method: Method,
        hosts: &[Pair<Vec<f64>>],
        rounding: impl FnOnce() -> f64,
    ) -> Option<Self> {
        let difference = |host: &Pair<Vec<f64>>| {
            Some(mean(host.variant.iter().copied())? - mean(host.baseline.iter().copied())?)
        };
        Some(Self {
            value: mean(hosts.iter().map(difference).collect::<Option<Vec<_>>>()?)?,
            spread: Spread::new(hosts, method, rounding),
        })
    }

    /// Returns the two-sided p-value for the hypothesis of no difference.
    pub fn p(&self) -> Option<f64> {
        Some(2.0 * self.spread?.p(self.value.abs()))
    }

    pub fn interval(&self) -> Option<[f64; 2]> {
        let half_width = self.spread?.half_width;
        Some([self.value - half_width, self.value + half_width])
    }
}

impl Spread {
    fn new(
        hosts: &[Pair<Vec<f64>>],
        method: Method,
        rounding: impl FnOnce() -> f64,
    ) -> Option<Self> {
        // Each term is a variance with its degrees of freedom.
        let mut terms = Vec::new();
        let mut single_boot_terms = Vec::new();
        for host in hosts {
            if method == Method::Paired {
                let rounds = host.variant.iter().zip(&host.baseline);
                let differences: Vec<_> = rounds.map(|(new, base)| new - base).collect();
                let (of_round, n) = (variance(&differences)?, differences.len() as f64);
                terms.push((of_round / n, n - 1.0));
                single_boot_terms.push((of_round, 1.0));
                continue;
            }
            let [a, b] = [variance(&host.baseline)?, variance(&host.variant)?];
            let [m, n] = host.both().map(|boots| boots.len() as f64);
            if host.baseline.len() == host.variant.len() {
                terms.extend([(a / m, m - 1.0), (b / n, n - 1.0)]);
            } else {
                // With few and unequal boots, Welch's degrees of freedom give intervals that are
                // too narrow, so use those of the smaller side.
                terms.push((a / m + b / n, m.min(n) - 1.0));
            }
            single_boot_terms.extend([(a, 1.0), (b, 1.0)]);
        }
        let of_average = |terms: &[(f64, f64)]| {
            terms.iter().map(|term| term.0).sum::<f64>() / (hosts.len() as f64).powi(2)
        };

        let values = hosts.iter().flat_map(Pair::both).flatten();
        let size = values.fold(1.0, |size: f64, value| size.max(value.abs()));
        let mut standard_error = of_average(&terms).sqrt();
        let from_rounding = standard_error < NO_VARIATION * size;
        let degrees_of_freedom = match from_rounding {
            true => terms.iter().map(|term| term.1).sum(),
            false => satterthwaite(&terms),
        };
        let t = critical_value(TAIL, degrees_of_freedom);
        if from_rounding {
            standard_error = rounding().max(MIN_HALF_WIDTH) / t;
        }
        Some(Self {
            half_width: t * standard_error,
            standard_error,
            degrees_of_freedom,
            from_rounding,
            variance_per_boot: of_average(&single_boot_terms),
            freedom_per_boot: satterthwaite(&single_boot_terms),
        })
    }

    /// Returns the one-sided p-value of a difference that lies `excess` above the null hypothesis.
    pub(crate) fn p(&self, excess: f64) -> f64 {
        p_value(excess / self.standard_error, self.degrees_of_freedom)
    }

    /// Returns the smallest true excess that a one-sided test at `level` detects with 80% power.
    pub(crate) fn detectable(&self, level: f64) -> f64 {
        standard_errors_to_detect(level, self.degrees_of_freedom) * self.standard_error
    }

    /// Returns the smallest true difference that a new run with `boots` on each side would detect
    /// with 80% power, using a 95% interval.
    pub(crate) fn detectable_with(&self, boots: usize) -> f64 {
        let freedom = self.freedom_per_boot * (boots - 1) as f64;
        standard_errors_to_detect(TAIL, freedom) * (self.variance_per_boot / boots as f64).sqrt()
    }
}

fn standard_errors_to_detect(level: f64, degrees_of_freedom: f64) -> f64 {
    critical_value(level, degrees_of_freedom) + critical_value(1.0 - POWER, degrees_of_freedom)
}

fn satterthwaite(terms: &[(f64, f64)]) -> f64 {
    let total: f64 = terms.iter().map(|term| term.0).sum();
    let shares = terms.iter().map(|(u, df)| (u / total).powi(2) / df);
    // With no variance the sum is NaN, which `max` turns into the most conservative value.
    shares.sum::<f64>().recip().max(1.0)
}
