//! `xptibench parse`, and the parsers behind it.

mod command;
mod damage;
mod forms;
mod saved;
#[path = "../skip/mod.rs"]
mod skip;
mod table;
