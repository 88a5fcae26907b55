//! Tests whether the workloads that switch more often also slow down more.

use super::stats::mean;
use super::{Comparison, Interval, RankTest, SwitchKind, group_by};

/// With fewer points, even a perfect rank order is weak evidence.
const MIN_POINTS: usize = 6;
const ALPHA: f64 = 0.05;

#[derive(Debug)]
pub struct Correlation<'a> {
    pub against: SwitchKind,
    pub points: Vec<CorrelationPoint<'a>>,
    /// Absent with fewer than three points, or if all points have the same rate or the same
    /// slowdown.
    pub test: Option<RankTest>,
}

/// One workload, or the geometric mean of the points of one sweep.
#[derive(Clone, Copy, Debug)]
pub struct CorrelationPoint<'a> {
    pub workload: &'a str,
    /// The switch rate under the baseline. The variant's rate is not used, because the slowdown
    /// itself changes it.
    pub rate: f64,
    pub slowdown: f64,
    pub interval: Option<Interval>,
}

/// The conclusion that a correlation supports.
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
            _ if self.points.len() < MIN_POINTS => CorrelationFinding::TooFew,
            Some(test) if test.p <= ALPHA && test.spearman > 0.0 => CorrelationFinding::Positive,
            Some(test) if test.p <= ALPHA => CorrelationFinding::Negative,
            _ => CorrelationFinding::NotEstablished,
        }
    }
}

pub(super) fn correlate<'a>(
    comparisons: &[Comparison<'a>],
    no_hypervisor: bool,
) -> Option<Correlation<'a>> {
    let count = |kind| points(comparisons, kind).len();
    let against = match no_hypervisor {
        true => SwitchKind::Task,
        false if count(SwitchKind::Guest) >= count(SwitchKind::Host) => SwitchKind::Guest,
        false => SwitchKind::Host,
    };
    let points = points(comparisons, against);
    let (rates, slowdowns): (Vec<_>, Vec<_>) = points.iter().map(|p| (p.rate, p.slowdown)).unzip();
    (!points.is_empty()).then(|| Correlation {
        against,
        test: RankTest::new(&rates, &slowdowns),
        points,
    })
}

fn points<'a>(comparisons: &[Comparison<'a>], kind: SwitchKind) -> Vec<CorrelationPoint<'a>> {
    let point = |row: &Comparison<'a>| {
        Some(CorrelationPoint {
            workload: row.key.family(),
            rate: row.sides.baseline.switches(kind).per_second?,
            slowdown: row.slowdown()?,
            interval: row.interval(),
        })
    };
    let rows = comparisons.iter().filter(|row| row.key.summarised());
    let centre = |(workload, sweep): (&'a str, Vec<CorrelationPoint<'a>>)| match sweep[..] {
        [only] => Some(only),
        _ => Some(CorrelationPoint {
            workload,
            rate: mean(sweep.iter().map(|point| point.rate.ln()))?.exp(),
            slowdown: mean(sweep.iter().map(|point| point.slowdown.ln()))?.exp(),
            interval: None,
        }),
    };
    let sweeps = group_by(rows.filter_map(point), |point| point.workload);
    sweeps.into_iter().filter_map(centre).collect()
}
