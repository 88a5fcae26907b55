//! The unit of work. Switches and other counts are divided by the amount of work, so that variants
//! which run at different speeds can be compared.

use crate::Better;

/// The work that a metric measures. A metric that is only a latency has no unit of work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    /// A unit such as `op`, `request`, `run` or `MiB`.
    pub unit: String,
    pub amount: Amount,
}

/// How to find the number of units that a run did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// The workload counts its operations.
    Operations,
    /// Every run does the same job, which is one unit.
    Fixed,
    /// The metric is the number of units per second.
    Rate,
}

impl Work {
    pub fn operations() -> Self {
        Self {
            unit: "op".to_owned(),
            amount: Amount::Operations,
        }
    }

    /// Infers the work from a metric's name and unit: `time` measures a fixed job, and a throughput
    /// in `X/s` counts units of X. xptibench's workloads follow this convention, and the manual
    /// documents it for users' commands and tables.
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
