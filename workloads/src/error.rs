//! The errors in a matrix's description of a workload.

use crate::reading::quote;

/// Why a matrix's workload cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("there is no workload {}; `xptibench list` shows them", quote(.0))]
    UnknownWorkload(String),
    #[error("`{0}` is one of xptibench's workloads; give yours another name, or drop `command`")]
    NameTaken(String),
    #[error("{workload} has no parameter {}; it has {}", quote(.parameter), .known.join(", "))]
    UnknownParameter {
        workload: &'static str,
        parameter: String,
        known: Vec<&'static str>,
    },
    #[error("`{parameter}` must be {rule}")]
    BadValue { parameter: String, rule: String },
}

impl JobError {
    pub(crate) fn bad_value(parameter: &str, rule: String) -> Self {
        Self::BadValue {
            parameter: parameter.to_owned(),
            rule,
        }
    }

    /// The matrix key that is wrong, or `None` if the workload's name is wrong.
    pub fn parameter(&self) -> Option<&str> {
        match self {
            Self::UnknownWorkload(_) => None,
            Self::NameTaken(_) => Some("command"),
            Self::UnknownParameter { parameter, .. } | Self::BadValue { parameter, .. } => {
                Some(parameter)
            }
        }
    }
}
