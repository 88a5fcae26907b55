//! The dom0 side of xptibench.
//!
//! Data flows one way: `plan` → `host` → `measure` → `store` → `analysis` → `report`.
//! This library is internal and has no stable interface; the commands and their files do.

pub mod analysis;
pub mod cli;
pub mod dataset;
pub mod elf;
pub mod host;
pub mod image;
mod interrupt;
pub mod measure;
pub mod plan;
mod process;
pub mod report;
pub mod store;
mod text;
pub mod trace;
pub mod xen;
