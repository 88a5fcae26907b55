//! A slowdown and its interval, computed as a difference between the logarithms of costs.

use super::{Difference, Pair, Spread};
use crate::dataset::Method;

/// Clamping a logarithm to this keeps an interval finite and above zero, even for two wildly
/// different boots.
const MAX_LOG: f64 = 700.0;

/// A slowdown, stored as its logarithm.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub log: f64,
    /// Absent when a side has a single boot.
    pub interval: Option<Interval>,
}

/// The 95% interval of a slowdown.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    /// The uncertainty of the slowdown's logarithm.
    pub spread: Spread,
    pub(crate) log: f64,
}

impl Estimate {
    pub fn slowdown(&self) -> f64 {
        self.log.exp()
    }

    /// Calls [`Self::by`] with Welch's method.
    pub fn new(hosts: &[Pair<Vec<f64>>], rounding: impl FnOnce() -> f64) -> Option<Self> {
        Self::by(Method::Welch, hosts, rounding)
    }

    pub fn by(
        method: Method,
        hosts: &[Pair<Vec<f64>>],
        rounding: impl FnOnce() -> f64,
    ) -> Option<Self> {
        let Difference { value: log, spread } = Difference::new(method, hosts, rounding)?;
        let interval = spread.map(|spread| Interval {
            low: ratio_from_log(log - spread.half_width),
            high: ratio_from_log(log + spread.half_width),
            spread,
            log,
        });
        Some(Self { log, interval })
    }
}

impl Interval {
    /// Returns the largest relative difference, in either direction, that the interval allows.
    pub fn apart(&self) -> f64 {
        self.high.max(self.low.recip()) - 1.0
    }

    /// The one-sided p-value for "the slowdown is above `ratio`".
    pub fn p_above(&self, ratio: f64) -> f64 {
        self.spread.p(self.log - ratio.ln())
    }
}

/// Converts a logarithm to a ratio that is finite and above zero.
pub fn ratio_from_log(log: f64) -> f64 {
    log.clamp(-MAX_LOG, MAX_LOG).exp()
}
