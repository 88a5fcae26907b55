//! The QEMU plugin that counts what the lab machine executes, and what xptibench shares with it.
//!
//! QEMU translates guest code a block at a time. While the machine boots, the plugin only looks
//! for [`Mark`]s. At the first one it has QEMU translate everything again, with a callback on each
//! block and each memory access. The callbacks count executions and drive a model of each CPU's
//! TLB. Marks say where a run's measured window lies, and when the run is over its counts are
//! written out as a [`Recording`]. The plugin only counts; prices are applied by the report.
//!
//! Cargo builds this crate as a plain library. With `--cfg qemu` it is the shared object, which
//! xptibench carries inside itself. QEMU's functions are then looked up as it loads, so that one
//! file serves every version of the plugin API.

mod layer;
mod mark;
#[cfg(any(qemu, clippy, test))]
mod model;
mod operation;
#[cfg(any(qemu, clippy))]
mod qemu;
mod recording;
mod window;

pub use layer::Layer;
pub use mark::Mark;
pub use operation::Operation;
pub use recording::{Damage, Recording, Site};
pub use window::Window;

/// The environment variable with the version of the plugin API that the plugin is to declare.
/// QEMU checks that version before it calls the plugin, and no one version suits every QEMU.
pub const API_VERSION_VARIABLE: &str = "XPTIBENCH_PLUGIN_API";
/// The versions that the plugin can declare: for QEMU 8 and older, for 9.0 to 11.0, and for 11.1.
pub const API_VERSIONS: [i32; 3] = [1, 2, 7];
/// The file in a boot's folder from which the plugin reads Xen's symbols, as `nm` prints them.
pub const XEN_MAP: &str = "xen.map";
/// The symbols that bound Xen's entry and exit code. A CR3 write between them belongs to XPTI.
pub const XEN_ENTRY_BOUNDS: [&str; 2] = ["_stextentry", "_etextentry"];
