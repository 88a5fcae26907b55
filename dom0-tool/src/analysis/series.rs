//! The samples of one metric of one workload, by variant and boot.

use xptibench_workloads::{Better, Role, Work};

use super::stats::{Pair, mean};
use crate::dataset::{Percentile, RunProfile, Sample, Sweep};
use crate::profile::CostMetric;

/// Identifies and describes one metric of one workload.
#[derive(Clone, Copy, Debug)]
pub struct MetricKey<'a> {
    pub workload: &'a str,
    pub role: Role,
    pub sweep: Option<&'a Sweep>,
    /// The name of the metric. This and `unit` are empty if the workload has no samples.
    pub metric: &'a str,
    pub unit: &'a str,
    pub better: Better,
    pub primary: bool,
    pub informational: bool,
    /// Whether the metric reflects the emulator's clock or the lab's shared pCPU. Such a metric is
    /// compared, but gets no verdict.
    pub artefact: bool,
    /// Whether the benchmark is built into xptibench, rather than the external program of that
    /// name.
    pub built_in: bool,
    pub work: Option<&'a Work>,
    pub percentile: Option<&'a Percentile>,
}

impl<'a> MetricKey<'a> {
    /// Returns the name of the sweep that this workload belongs to, or else the workload's name.
    pub fn family(&self) -> &'a str {
        self.sweep.map_or(self.workload, |sweep| &sweep.family)
    }

    /// Whether this is the metric that gives its workload a verdict.
    pub(super) fn decides_verdict(&self) -> bool {
        self.primary && !self.artefact
    }

    /// Whether this counts in summaries over workloads. Probes do not, because each isolates one
    /// cost on purpose.
    pub fn summarised(&self) -> bool {
        self.decides_verdict() && !self.role.is_probe()
    }

    /// Returns the cost metric, if this is a profiled run's cycles or instructions per unit of
    /// work.
    pub fn cost_metric(&self) -> Option<CostMetric> {
        let is_it = |it: &CostMetric| self.metric == it.name() && self.unit.starts_with(it.name());
        CostMetric::ALL
            .into_iter()
            .find(is_it)
            .filter(|_| self.work.is_some())
    }

    pub fn unit_of_work(&self) -> Option<&'a str> {
        self.work.map(|work| &*work.unit)
    }

    /// Returns the factor that converts the logarithm of a value to that of a cost: -1 if higher is
    /// better.
    pub(super) fn sign(&self) -> f64 {
        if self.better == Better::Higher {
            -1.0
        } else {
            1.0
        }
    }
}

/// The samples of one metric of one workload, under every variant.
#[derive(Debug)]
pub struct MetricSeries<'a> {
    pub key: MetricKey<'a>,
    /// One cell for each variant, with the baseline first.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> MetricSeries<'a> {
    /// Returns the log cost of each boot of the variant in `column`. Returns none if a run
    /// saturated.
    pub fn log_costs(&self, column: usize) -> Vec<f64> {
        let cell = &self.cells[column];
        let boots = cell.boots().filter(|_| cell.saturated_at.is_none());
        boots.map(|boot| self.log_cost(&boot)).collect()
    }

    /// Returns the logarithm of a boot's cost, which is higher when the boot is slower.
    pub(super) fn log_cost(&self, boot: &BootSamples) -> f64 {
        self.key.sign() * boot.log_mean()
    }

    /// Returns the resolution of the values of the baseline and `column`, such as 0.01 if none
    /// has more than two decimals.
    pub(super) fn resolution(&self, column: usize) -> f64 {
        let decimals = |text: String| text.split_once('.').map_or(0, |(_, digits)| digits.len());
        let cells = self.pair(column);
        let samples = cells.both().into_iter().flat_map(|cell| &cell.samples);
        let most = samples.map(|it| decimals(it.value.to_string())).max();
        0.1_f64.powf(most.unwrap_or(0) as f64)
    }

    /// Returns how far rounding can have moved the log slowdown, which is half the resolution on
    /// each side. Two latencies that both print as 0.24 can be 4% apart.
    pub(super) fn log_rounding(&self, column: usize) -> f64 {
        let (resolution, cells) = (self.resolution(column), self.pair(column));
        let values = cells.both().into_iter().filter_map(|cell| cell.value());
        values.map(|value| resolution / 2.0 / value).sum()
    }

    pub(super) fn pair(&self, column: usize) -> Pair<&Cell<'a>> {
        Pair {
            baseline: &self.cells[0],
            variant: &self.cells[column],
        }
    }
}

/// One variant's samples of one metric of one workload.
#[derive(Clone, Debug, Default)]
pub struct Cell<'a> {
    /// Sorted by host, boot and repeat, so that no figure depends on the order of the input.
    pub samples: Vec<Sample<'a>>,
    pub failures: usize,
    /// The lowest request rate at which a run saturated.
    pub saturated_at: Option<f64>,
}

/// The repeats of one boot. The boot is the statistical unit.
#[derive(Clone, Copy, Debug)]
pub struct BootSamples<'c, 'a> {
    pub host: Option<&'a str>,
    pub boot: &'a str,
    pub round: Option<&'a str>,
    pub samples: &'c [Sample<'a>],
}

impl<'a> BootSamples<'_, 'a> {
    pub(super) fn profiles(&self) -> Vec<&'a RunProfile> {
        let runs = self.samples.iter().map(|sample| sample.run);
        runs.filter_map(|run| run.profile.as_deref()).collect()
    }

    pub(super) fn logs(&self) -> impl Iterator<Item = f64> {
        self.samples.iter().map(|sample| sample.value.ln())
    }

    /// Returns the arithmetic mean of the repeats.
    pub(super) fn plain_mean(&self) -> Option<f64> {
        mean(self.samples.iter().map(|sample| sample.value))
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
            host: samples[0].run.boot.host.as_deref(),
            boot: &samples[0].run.boot.name,
            round: samples[0].run.boot.paired_round.as_deref(),
            samples,
        })
    }

    /// The arithmetic mean over boots, for an informational metric, which may be zero.
    pub fn plain_mean(&self) -> Option<f64> {
        mean(self.boots().filter_map(|boot| boot.plain_mean()))
    }

    /// The geometric mean over boots.
    pub fn value(&self) -> Option<f64> {
        mean(self.boots().map(|boot| boot.log_mean())).map(f64::exp)
    }
}

/// Returns the key that sorts boots. The name's length comes first, so that boot 10 follows boot 9.
pub(super) fn boot_key<'a>(sample: &Sample<'a>) -> (Option<&'a str>, usize, &'a str) {
    let boot = &sample.run.boot;
    (boot.host.as_deref(), boot.name.len(), &boot.name)
}
