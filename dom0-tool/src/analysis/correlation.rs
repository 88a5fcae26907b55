//! Do the workloads that switch more slow down more? Spearman's rank correlation.

use super::stats::mean;
use super::{Comparison, Interval, RankTest, SwitchKind, group_by};

/// With fewer points even a perfect order says little.
const MIN_POINTS: usize = 6;
const ALPHA: f64 = 0.05;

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
