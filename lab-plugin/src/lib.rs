//! The QEMU plugin that counts the lab's instructions, and what xptibench shares with it.
//!
//! QEMU translates guest code a block at a time. The plugin gives each block a counter, which the
//! translated code raises by itself, and notes the block's [`Site`]s: each instruction's address
//! and [`Operation`]. No callback runs until the machine executes a [`Mark`]. Marks say where a run's
//! measured window lies, and when the run is over its counts are written out as a [`Recording`].
//!
//! Cargo builds this crate as a plain library. With `--cfg qemu` it is the shared object, which
//! xptibench carries inside itself. QEMU's functions are then looked up as it loads, so that one
//! file serves the plugin API of QEMU 8 and older, and the scoreboards that replaced it in 9.0.

mod mark;
mod operation;
#[cfg(any(qemu, clippy))]
mod qemu;
mod recording;
mod window;

pub use mark::Mark;
pub use operation::Operation;
pub use recording::{Damage, Recording, Site};
pub use window::Window;
