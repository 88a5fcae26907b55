//! The trace decoder, on traces from real Xen and on records laid out by hand.
#![cfg(test)]

mod samples;
mod span;
