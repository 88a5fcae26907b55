//! The workloads of xptibench: how each is started, and how its output is read.
//!
//! A [`Workload`] is an entry of the catalogue, or a [`UserCommand`]. A [`Job`] is a workload with
//! every parameter settled, which is what a plan stores and a guest runs.
//!
//! This library is internal to xptibench and has no stable interface.

pub mod builtin;
mod capture;
mod catalogue;
pub mod host_protection;
mod job;
mod length;
mod metric;
mod needs;
mod parameter;
mod perf_stat;
mod reading;
mod role;
pub mod saved;
mod span;
mod tools;
mod usage;
mod user;
mod work;
mod workload;

pub use capture::{Capture, Excerpt};
pub use catalogue::{names, parameter_names, parameters, parsers, workloads};
pub use job::{Job, JobError, Where};
pub use length::Length;
pub use metric::{Better, Metric};
pub use needs::{Crate, FILES_FOLDER, Needs};
pub use parameter::{Kind, Parameter, Settings, Size, Value};
pub use reading::{Output, Parsed, Parser, ReadError, quote_up_to};
pub use role::{CostProbe, Role};
pub use span::{Moment, Span};
pub use usage::{CpuTime, Usage};
pub use user::{Server, UserCommand, UserMetric};
pub use work::{Amount, Work};
pub use workload::{Pinning, Program, Workload};

/// The environment variable that names the blank disk of [`Job::scratch_disk`].
pub const DISK_VARIABLE: &str = "XPTIBENCH_DISK";
/// If it is set, that disk was made for this guest, and whatever a killed run left on it may go.
pub const ERASE_VARIABLE: &str = "XPTIBENCH_ERASE_DISK";
/// Names a folder to use where there is no such disk.
pub const SCRATCH_VARIABLE: &str = "XPTIBENCH_SCRATCH";
/// Holds the measured guest's IP address, in that guest and in its [`Job::peer`].
pub const SERVER_VARIABLE: &str = "XPTIBENCH_SERVER";
