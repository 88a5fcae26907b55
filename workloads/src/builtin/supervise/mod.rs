//! What a benchmark needs around it: other programs, and a place for files.
//!
//! Each is undone when dropped, and a request to stop becomes an error, so a run that fails or is
//! interrupted leaves nothing behind.

mod events;
mod process;
mod scratch;
mod servers;

pub use events::{EventWaiter, check_stop};
pub use process::{Daemons, Process, START_LIMIT, locate, output};
pub use scratch::{Scratch, ScratchOptions};
pub use servers::{Servers, free_address};
