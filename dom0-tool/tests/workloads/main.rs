//! Workloads run for real on this machine, through the binary, as the agent runs them in a guest.
//!
//! A test whose programs are not installed is skipped, which fails it in CI: see ../skip.

mod catalogue;
mod failures;
mod in_lab;
mod rig;
mod runs;
#[path = "../skip/mod.rs"]
mod skip;
mod user_defined;
