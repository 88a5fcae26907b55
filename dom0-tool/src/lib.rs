//! The dom0 side of xptibench.
//!
//! Data flows one way: `plan` → `host` → `measure` → `store` → `analysis` → `report`.
//! This library is internal and has no stable interface; the commands and their files do.

pub mod analysis;
pub mod cli;
pub mod dataset;
pub mod host;
pub mod image;
pub mod import;
pub mod measure;
pub mod plan;
pub mod profile;
pub mod report;
pub mod store;
pub mod sys;
pub mod trace;
pub mod units;
pub mod xen;
