//! What the plan or the input declares about a workload: its role, its metrics and its sweep.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use xptibench_workloads::{Role, Work};

use super::Text;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    pub role: Role,
    /// The metric that the headline and the gate use. `None` if no run gave a metric that can be
    /// judged.
    pub primary: Option<Text>,
    /// Whether the benchmark is built into xptibench, rather than the external program of that
    /// name.
    pub built_in: bool,
    pub sweep: Option<Sweep>,
    pub metrics: IndexMap<Text, DeclaredMetric>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredMetric {
    /// The unit of work that counts are divided by in this metric's row.
    pub work: Option<Work>,
    pub percentile: Option<Percentile>,
    /// Whether the metric reflects the emulator's clock or the lab's shared pCPU, and so gets no
    /// verdict.
    pub artefact: bool,
}

/// Marks a metric as one percentile of a distribution.
#[derive(Clone, Debug, PartialEq)]
pub struct Percentile {
    /// The name of the distribution, such as `request`. Empty if the workload has only one.
    pub of: Text,
    /// The percentile, from 0 to 100.
    pub rank: f64,
}

/// One point of a sweep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// The name that the points share.
    pub family: Text,
    /// Each swept parameter, and its value at this point.
    pub settings: Vec<(Text, Text)>,
}

impl Sweep {
    /// Parses a `point` such as `groups=4,loops=10`. Returns `None` if it sets no parameter.
    pub fn at(family: &str, point: &str) -> Option<Self> {
        let settings = point
            .split(',')
            .filter_map(|setting| setting.split_once('='));
        let settings: Vec<_> = settings
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
            .collect();
        (!settings.is_empty()).then(|| Self {
            family: family.into(),
            settings,
        })
    }
}

/// Formats the point as `hackbench[groups=4,loops=10]`.
impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = (self.settings.iter()).map(|(name, value)| format!("{name}={value}"));
        write!(f, "{}[{}]", self.family, settings.format(","))
    }
}
