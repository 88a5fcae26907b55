//! One execution of a workload in one boot.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use xptibench_workloads::{Amount, Better, Metric, Work};

use super::{Clock, Counts, Origin, Text, count};
use crate::profile::{Code, Profile};

/// Which physical boot is meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BootId {
    pub variant: Text,
    pub host: Option<Text>,
    /// Tells it from the other boots of this variant on this host.
    pub name: Text,
    /// Names its round among those of this host, if boots are to be paired by round.
    pub paired_round: Option<Text>,
}

/// What a run is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pass {
    /// A timed run, numbered from 1.
    Repeat(u32),
    /// A short untimed run under xentrace. Its counts go to the timed runs of its boot.
    Counted,
    /// An untimed run that counts entries to Xen, which disturbs the workload.
    Entries,
}

impl Pass {
    /// For a timed run that gave no sample, where the input does not say which repeat it was.
    pub const UNNUMBERED: Self = Self::Repeat(0);
}

/// A table has a row for each metric, and so gives one such record for each metric of a run.
#[derive(Clone, Debug)]
pub struct MeasuredRun {
    pub boot: Arc<BootId>,
    pub workload: Text,
    pub pass: Pass,
    pub conditions: Arc<Conditions>,
    pub origin: Arc<Origin>,
    pub counts: Counts,
    /// Those of an untimed pass are no samples, and only tell how much work it did.
    pub measurements: Vec<Measurement>,
    pub incident: Option<Incident>,
    /// Where its cycles and instructions went. A table has none.
    pub profile: Option<Arc<RunProfile>>,
}

#[derive(Clone, Debug)]
pub struct RunProfile {
    /// The units of work that were done in the profile's window.
    pub work: f64,
    /// Functions have their addresses only where the reader asked for them.
    pub counts: Profile,
    /// Known where the variant names its own hypervisor.
    pub executed: Option<ExecutedCode>,
}

/// Which of Xen's instructions ran in a profile's window.
#[derive(Clone, Debug)]
pub struct ExecutedCode {
    /// The functions that ran in any window of the boot.
    pub code: Arc<Code>,
    /// In order.
    pub addresses: Vec<u64>,
    /// Equal for two variants that differ in nothing but their build of Xen and its tools.
    pub settings: Text,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Incident {
    /// Why the run gave no sample. A boot that failed whole counts once for each workload.
    Failed(Text),
    /// The requests a second reached by a run that could not keep up with its fixed rate. Its
    /// latency is that of a growing queue, so the workload is not compared.
    Saturated(f64),
}

/// One metric's value in one run.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub metric: Text,
    pub unit: Text,
    pub better: Better,
    /// Shown but given no verdict, like a CPU share: zero is legal, and `better` means nothing.
    pub informational: bool,
    pub value: f64,
}

impl From<Metric> for Measurement {
    fn from(metric: Metric) -> Self {
        Self {
            metric: metric.name.into(),
            unit: metric.unit.into(),
            better: metric.better,
            informational: metric.informational,
            value: metric.value,
        }
    }
}

/// What must agree before samples are pooled. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions {
    pub emulated: Option<bool>,
    pub clock: Option<Clock>,
    /// The workload's parameters: `groups=4 loops=10`.
    pub parameters: Option<Text>,
    /// The benchmark program and its version: `rt-tests 2.4-1`, `built in, xptibench 0.1.0`.
    pub tool: Option<Text>,
    /// The guests' shape: `1 x pv, 16 vCPUs, 512 MiB`.
    pub guest: Option<Text>,
    /// A digest of what `parameters` hides. It is never exported.
    pub secrets: Option<Text>,
}

impl MeasuredRun {
    /// With nothing measured or counted yet.
    pub fn new(boot: Arc<BootId>, workload: Text, pass: Pass, conditions: Arc<Conditions>) -> Self {
        static UNKNOWN: LazyLock<Arc<Origin>> = LazyLock::new(Arc::default);
        Self {
            boot,
            workload,
            pass,
            conditions,
            origin: UNKNOWN.clone(),
            counts: Counts::default(),
            measurements: Vec::new(),
            incident: None,
            profile: None,
        }
    }

    pub fn value_of(&self, metric: &str) -> Option<f64> {
        let found = self.measurements.iter().find(|it| *it.metric == *metric);
        found.map(|measurement| measurement.value)
    }

    /// How many units of `work`, which `metric` is a figure for, the run did in its window.
    pub fn work_done(&self, metric: &str, work: &Work) -> Option<f64> {
        match work.amount {
            Amount::Operations => self.counts.get(count::OPERATIONS),
            Amount::Fixed => Some(1.0),
            Amount::Rate => Some(self.value_of(metric)? * self.counts.get(count::SECONDS)?),
        }
    }

    /// None, unless the run was timed.
    pub fn samples(&self) -> impl Iterator<Item = Sample<'_>> + Clone {
        let (repeat, timed) = match self.pass {
            Pass::Repeat(repeat) => (repeat, &self.measurements[..]),
            Pass::Counted | Pass::Entries => (0, &[][..]),
        };
        timed.iter().map(move |measurement| Sample {
            run: self,
            repeat,
            measurement,
        })
    }
}

/// One measurement of one timed run.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub run: &'a MeasuredRun,
    pub repeat: u32,
    pub measurement: &'a Measurement,
}

impl Deref for Sample<'_> {
    type Target = Measurement;

    fn deref(&self) -> &Measurement {
        self.measurement
    }
}
