//! `xptibench parse`, and the parsers behind it.

mod command;
mod damage;
#[path = "../skip/mod.rs"]
mod skip;
mod table;
