//! Feeds arbitrary bytes to every trace reader.
//!
//! The decoder is compiled in by its path, so that the rest of xptibench need not be instrumented.
#![no_main]

extern crate self as xptibench;

#[path = "../dom0-tool/tests/trace/invariants.rs"]
mod invariants;
#[path = "../dom0-tool/src/trace/mod.rs"]
pub mod trace;
#[path = "../dom0-tool/src/units.rs"]
pub mod units;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::check(bytes);
});
