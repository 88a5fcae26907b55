//! The dom0 side of xptibench.
//!
//! A `Matrix` is resolved into a `Plan`, whose *slots* each need one boot. An `Experiment` makes
//! *attempts* at those slots through a `Host`, and `measure` writes each *run* to the `store`.
//! `import` turns that into a `Dataset`, from which come an `Analysis` and every report.
//! `docs/architecture.md` has the terms and the layers.
//!
//! This library is internal and has no stable interface; the commands and their files do.

pub mod analysis;
pub mod cli;
pub mod dataset;
pub mod experiment;
pub mod host;
pub mod image;
pub mod import;
pub mod matrix;
pub mod measure;
pub mod plan;
pub mod profile;
pub mod report;
pub mod source;
pub mod store;
pub mod sys;
pub mod trace;
pub mod units;
pub mod xen;
