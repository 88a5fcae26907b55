//! The workloads of xptibench: how each is started, and how its output is read.
//!
//! This library is internal to xptibench and has no stable interface.

mod metric;

pub use metric::{Better, Metric};
