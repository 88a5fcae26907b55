//! What a benchmark needs around it: other programs, and a place for files.
//!
//! Each is undone when dropped, and a request to stop becomes an error, so a run that fails or is
//! interrupted leaves nothing behind.

mod events;
mod process;
mod scratch;

pub use events::{Events, check_stop};
pub use process::{
    Daemons, Process, START_LIMIT, command, die_with_parent, locate, output, pid_of,
};
pub use scratch::{Place, Scratch};
