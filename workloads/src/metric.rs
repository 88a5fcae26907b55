//! What a workload measures.

use serde::{Deserialize, Serialize};

/// Which way a metric points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
}

/// One figure from one run of a workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub value: f64,
    pub unit: String,
    pub better: Better,
    /// Shown beside the others but never compared by ratio, and never primary. It may be zero.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub informational: bool,
}

impl Metric {
    pub(crate) fn new(name: impl Into<String>, value: f64, unit: &str, better: Better) -> Self {
        Self {
            name: name.into(),
            value,
            unit: unit.to_owned(),
            better,
            informational: false,
        }
    }

    /// An informational metric.
    pub(crate) fn note(name: impl Into<String>, value: f64, unit: &str, better: Better) -> Self {
        Self {
            informational: true,
            ..Self::new(name, value, unit, better)
        }
    }

    /// With `prefix` and a point before its name.
    pub(crate) fn under(self, prefix: &str) -> Self {
        Self {
            name: format!("{prefix}.{}", self.name),
            ..self
        }
    }

    /// Anything but a time stays as it is.
    pub(crate) fn in_milliseconds(self) -> Self {
        let value = match &*self.unit {
            "ns" => self.value / 1e6,
            "us" => self.value / 1e3,
            "s" => self.value * 1e3,
            _ => return self,
        };
        Self {
            value,
            unit: "ms".to_owned(),
            ..self
        }
    }
}
