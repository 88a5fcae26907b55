//! Results on disk: the folder that a run writes, and all that `report` reads.

pub mod csv;
pub mod folder;
pub mod input;
mod merge;
pub mod phoronix;
pub(crate) mod text;
