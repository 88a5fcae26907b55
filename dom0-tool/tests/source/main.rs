//! Repositories, the build cache and the commands over them, on a tree of two C files that has
//! Xen's make targets. Nothing here is booted; `tests/lab/commits.rs` does that with Xen.
#![cfg(test)]

mod building;
mod commands;
mod history;
mod letter;
mod revisions;
mod tools;
mod tree;
