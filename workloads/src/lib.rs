//! The workloads of xptibench: how each is started, and how its output is read.
//!
//! A [`Workload`] is an entry of the catalogue. A [`Job`] is a workload with every parameter
//! settled, which is what a plan stores and a guest runs.
//!
//! This library is internal to xptibench and has no stable interface.

pub mod builtin;
mod catalogue;
mod job;
mod metric;
mod own;
mod parameter;
mod reading;
mod workload;

pub use catalogue::{names, parameter_names, parsers, workloads};
pub use job::{Job, JobError};
pub use metric::{Better, Metric};
pub use own::Own;
pub use parameter::{Kind, Parameter, Settings, Size, Value};
pub use reading::{Output, Parsed, Parser, ReadError};
pub use workload::{Needs, Pinning, Program, Workload};
