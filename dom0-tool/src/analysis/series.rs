//! The samples of one metric of one workload, by variant and boot.

use xptibench_workloads::Better;

use super::{Pair, mean};
use crate::dataset::Sample;

/// One metric of one workload.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub workload: &'a str,
    /// Empty, like `unit`, when the workload has no sample to name it.
    pub metric: &'a str,
    pub unit: &'a str,
    pub better: Better,
    pub primary: bool,
    pub informational: bool,
    pub(super) counts_operations: bool,
    /// The benchmark is xptibench's own, not the program of that name.
    pub built_in: bool,
}

impl<'a> Subject<'a> {
    /// The name that the points of a sweep share.
    pub fn family(&self) -> &'a str {
        self.sweep().map_or(self.workload, |(family, _)| family)
    }

    /// For a point of a sweep, its family and what is between the brackets.
    pub fn sweep(&self) -> Option<(&'a str, &'a str)> {
        let (family, point) = self.workload.strip_suffix(']')?.split_once('[')?;
        point.contains('=').then_some((family, point))
    }

    /// Whether this counts in summaries over workloads. Probes isolate one cost on purpose.
    pub fn summarised(&self) -> bool {
        self.primary && !self.workload.starts_with("probe-")
    }

    /// For a metric such as `p99.5` or `request_p99`, what comes before the percentile, and that.
    pub fn percentile(&self) -> Option<(&'a str, f64)> {
        let (kind, last) = self.metric.rsplit_once('_').unwrap_or(("", self.metric));
        let percentile = last.strip_prefix('p')?.parse().ok()?;
        (0.0..=100.0)
            .contains(&percentile)
            .then_some((kind, percentile))
    }

    /// Turns the logarithm of a value into that of a cost, and back.
    pub(super) fn sign(&self) -> f64 {
        if self.better == Better::Higher {
            -1.0
        } else {
            1.0
        }
    }
}

/// The samples of one subject.
#[derive(Debug)]
pub struct Series<'a> {
    pub subject: Subject<'a>,
    /// One for each variant, the baseline's first.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Series<'a> {
    pub(super) fn pair(&self, column: usize) -> Pair<&Cell<'a>> {
        Pair {
            baseline: &self.cells[0],
            variant: &self.cells[column],
        }
    }
}

/// One variant's samples of one subject.
#[derive(Clone, Debug, Default)]
pub struct Cell<'a> {
    /// Sorted by host, boot and repeat, so that no figure depends on the order of the input.
    pub samples: Vec<&'a Sample>,
    pub failures: usize,
    /// The lowest request rate at which a run saturated.
    pub saturated_at: Option<f64>,
}

/// The repeats of one boot: the unit of evidence.
#[derive(Clone, Copy, Debug)]
pub struct BootSamples<'c, 'a> {
    pub host: Option<&'a str>,
    pub boot: &'a str,
    pub samples: &'c [&'a Sample],
}

impl BootSamples<'_, '_> {
    pub(super) fn logs(&self) -> impl Iterator<Item = f64> {
        self.samples.iter().map(|sample| sample.value.ln())
    }

    /// The logarithm of the repeats' geometric mean.
    pub fn log_mean(&self) -> f64 {
        mean(self.logs()).unwrap_or_default()
    }
}

impl<'a> Cell<'a> {
    pub fn boots(&self) -> impl Iterator<Item = BootSamples<'_, 'a>> {
        let boots = self.samples.chunk_by(|a, b| boot_key(a) == boot_key(b));
        boots.map(|samples| BootSamples {
            host: samples[0].conditions.host.as_deref(),
            boot: &samples[0].boot,
            samples,
        })
    }

    /// The arithmetic mean over boots, for an informational metric, which may be zero.
    pub fn plain_mean(&self) -> Option<f64> {
        let of_boot = |boot: BootSamples| mean(boot.samples.iter().map(|sample| sample.value));
        mean(self.boots().filter_map(of_boot))
    }

    /// The geometric mean over boots.
    pub fn value(&self) -> Option<f64> {
        mean(self.boots().map(|boot| boot.log_mean())).map(f64::exp)
    }
}

/// The length comes first so that boot 10 follows boot 9.
pub(super) fn boot_key(sample: &Sample) -> (Option<&str>, usize, &str) {
    let host = sample.conditions.host.as_deref();
    (host, sample.boot.len(), &sample.boot)
}
