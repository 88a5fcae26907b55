//! Tests of repositories, the build cache and the commands that use them. They build a tree of two
//! C files that has Xen's make targets. Nothing is booted here; `tests/lab/commits.rs` boots real
//! builds.
#![cfg(test)]

mod building;
mod commands;
mod history;
mod letter;
mod revisions;
mod tools;
mod tree;
