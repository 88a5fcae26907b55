//! Results on disk: what `report` reads.

pub mod csv;
pub mod input;
mod merge;
pub mod phoronix;
mod text;
