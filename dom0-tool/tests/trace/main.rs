//! The trace decoder, on traces from real Xen and on records laid out by hand.
#![cfg(test)]

mod command;
mod samples;
mod span;
