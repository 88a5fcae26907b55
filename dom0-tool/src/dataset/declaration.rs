//! What the plan knew of a workload.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use xptibench_workloads::{Role, Work};

use super::Text;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    pub role: Role,
    /// The metric that the headline and the gate go by. `None` if no run gave one to judge.
    pub primary: Option<Text>,
    /// The benchmark is part of xptibench, and not the program of that name.
    pub built_in: bool,
    pub sweep: Option<Sweep>,
    pub metrics: IndexMap<Text, DeclaredMetric>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredMetric {
    /// What counts are divided by in this metric's row.
    pub work: Option<Work>,
    pub percentile: Option<Percentile>,
    /// It measures the emulator's clock or the lab's shared pCPU, and so gets no verdict.
    pub artefact: bool,
}

/// A metric's place in a distribution that other metrics share.
#[derive(Clone, Debug, PartialEq)]
pub struct Percentile {
    /// What is distributed, such as `request`. Empty if the workload has one distribution.
    pub of: Text,
    /// From 0 to 100.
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
    /// `point` is like `groups=4,loops=10`. Nothing, if it sets no parameter.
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

/// `hackbench[groups=4,loops=10]`
impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = (self.settings.iter()).map(|(name, value)| format!("{name}={value}"));
        write!(f, "{}[{}]", self.family, settings.format(","))
    }
}
