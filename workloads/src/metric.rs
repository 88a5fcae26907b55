//! A metric: one number from one run of a workload, with its name, unit and direction.

use serde::{Deserialize, Serialize};

/// Whether a higher or a lower value is the better result.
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
    /// An informational metric is shown in reports, but is never compared and never primary. Its
    /// value may be zero.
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

    /// Creates a metric for which higher is better, such as a throughput.
    pub(crate) fn rate(name: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::new(name, value, unit, Better::Higher)
    }

    /// Creates a metric for which lower is better, such as a latency.
    pub(crate) fn time(name: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::new(name, value, unit, Better::Lower)
    }

    /// Creates an informational metric.
    pub(crate) fn informational(
        name: impl Into<String>,
        value: f64,
        unit: &str,
        better: Better,
    ) -> Self {
        Self {
            informational: true,
            ..Self::new(name, value, unit, better)
        }
    }

    /// Renames the metric to `PREFIX.NAME`.
    pub(crate) fn prefixed(self, prefix: &str) -> Self {
        Self {
            name: format!("{prefix}.{}", self.name),
            ..self
        }
    }

    /// Converts a time to milliseconds, and leaves any other metric unchanged.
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
