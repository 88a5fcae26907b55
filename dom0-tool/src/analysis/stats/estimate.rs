//! The slowdown and its interval: a difference between the logarithms of costs.

use super::{Difference, Pair, Spread};
use crate::dataset::Method;

/// Keeps the ends of an interval from two wildly different boots finite and above zero.
const MAX_LOG: f64 = 700.0;

/// A slowdown, held as its logarithm.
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
    /// Of the slowdown's logarithm.
    pub spread: Spread,
    pub(crate) log: f64,
}

impl Estimate {
    pub fn slowdown(&self) -> f64 {
        self.log.exp()
    }

    /// As [`Difference::new`], from the log cost of every boot.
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
    /// The two sides are no more than this fraction apart.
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
