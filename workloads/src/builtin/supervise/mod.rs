//! Manages the child processes and scratch folders that a benchmark needs.
//!
//! Each is cleaned up when it is dropped, and SIGINT, SIGTERM and SIGHUP become errors. A run that
//! fails or is interrupted therefore leaves nothing behind.

mod process;
mod scratch;
mod servers;

pub use process::{Daemons, Process, START_LIMIT, check_status, locate, output};
pub use scratch::{Scratch, ScratchOptions};
pub use servers::{Servers, free_address, is_listening};
