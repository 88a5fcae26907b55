//! `xptibench parse`, and the parsers behind it.

mod command;
mod damage;
mod table;
