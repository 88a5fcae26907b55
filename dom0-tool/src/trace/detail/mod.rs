//! What needs the pCPUs merged in time: migrations, full and lazy switches, time in each state and waits to run.
//!
//! The decoding threads boil records down to `step`s. `merge` puts those in order of time, keeping
//! them in `lanes` until it can, and `machine` follows each vCPU through them.

mod histogram;
mod lanes;
mod life;
mod loads;
mod machine;
mod merge;
mod perfetto;
mod step;
mod tournament;

pub(super) use life::{Life, Lives};
pub use loads::Loads;
pub(super) use merge::Merger;
pub(super) use perfetto::Export;
pub(super) use step::Steps;
