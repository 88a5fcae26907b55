//! Workloads run for real on this machine, through the binary, as the agent runs them in a guest.
//!
//! A test whose programs are not installed says so on stderr and passes.

mod catalogue;
mod failures;
mod in_lab;
mod rig;
mod runs;
