//! The part of xptibench that runs inside a guest, and both ends of its channel to dom0.
//!
//! The agent knows nothing about workloads. It receives a command and a deadline, and returns the
//! output, exit status and timing. This library is internal to xptibench and has no stable
//! interface.

pub mod channel;
pub mod confined;
pub mod execute;
pub mod facts;
pub mod init;
mod keep_busy;
pub mod protocol;
mod serve;
pub mod store;

pub use serve::serve;
