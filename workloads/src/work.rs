//! The unit of work: what switches and other counts are divided by, so that variants which do
//! different amounts in a second can be compared.

use crate::Better;

/// The work that a metric is a figure for. A bare latency has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    /// `op`, `request`, `run`, `MiB`.
    pub unit: String,
    pub amount: Amount,
}

/// How a run tells how many units it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// It counts its operations.
    Operations,
    /// Every run does the same one job, and is timed.
    Fixed,
    /// The metric is so many units a second.
    Rate,
}

impl Work {
    pub fn operations() -> Self {
        Self {
            unit: "op".to_owned(),
            amount: Amount::Operations,
        }
    }

    /// The convention that the catalogue keeps, and that users' commands and tables are told of:
    /// `time` times a fixed job, and a throughput in `X/s` does X.
    pub fn by_convention(metric: &str, unit: &str, better: Better) -> Option<Self> {
        let (unit, amount) = match better {
            Better::Lower => (metric == "time").then_some(("run", Amount::Fixed))?,
            Better::Higher => match unit.strip_suffix("/s")? {
                "ops" | "bogo ops" => ("op", Amount::Rate),
                "requests" => ("request", Amount::Rate),
                other => (other, Amount::Rate),
            },
        };
        Some(Self {
            unit: unit.to_owned(),
            amount,
        })
    }
}
