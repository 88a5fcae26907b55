//! The statistics that the analysis and the import checks share. These functions work on plain
//! numbers, and know nothing about workloads or reports. `docs/statistics.md` gives the reasons
//! for each method.

mod difference;
mod estimate;
mod pooled;
mod ranks;
pub mod student;

pub use difference::{Difference, Spread};
pub use estimate::{Estimate, Interval, ratio_from_log};
pub use pooled::{GroupMean, PooledSd, pooled_sd};
pub use ranks::RankTest;

/// The probability that the true value lies beyond one given end of a 95% interval.
pub const TAIL: f64 = 0.025;

/// One value for each side of a comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Pair<T> {
    pub baseline: T,
    pub variant: T,
}

impl<T> Pair<T> {
    pub fn map<'s, U>(&'s self, mut convert: impl FnMut(&'s T) -> U) -> Pair<U> {
        Pair {
            baseline: convert(&self.baseline),
            variant: convert(&self.variant),
        }
    }

    pub fn both(&self) -> [&T; 2] {
        [&self.baseline, &self.variant]
    }
}

/// Returns the arithmetic mean, or `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let add = |(sum, count), value| (sum + value, count + 1.0);
    let (sum, count) = values.into_iter().fold((0.0, 0.0), add);
    (count > 0.0).then(|| sum / count)
}

/// Returns the sample variance, or `None` if there are fewer than two values.
fn variance(values: &[f64]) -> Option<f64> {
    let centre = mean(values.iter().copied())?;
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    (values.len() > 1).then(|| squares / (values.len() - 1) as f64)
}

/// Divides the sum of the numerators by the sum of the denominators, if the result is finite.
pub fn ratio_of_sums(fractions: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (above, below) = fractions.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    Some(above / below).filter(|ratio| ratio.is_finite())
}
