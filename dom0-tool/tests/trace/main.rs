//! Tests the trace decoder on traces from real Xen and on constructed records.
#![cfg(test)]

mod command;
mod counts;
mod damage;
mod detail;
mod invariants;
mod peer;
mod records;
mod samples;
mod span;
mod xenalyze;

use xptibench::trace::{ScanOptions, Summary, summarize};
use xptibench::units::Mhz;

const CPU_MHZ: f64 = 2445.406;

fn sample(name: &str) -> Vec<records::Window> {
    records::parse(&samples::unpack(&format!("{name}.trace.xz")))
}

fn detailed() -> ScanOptions<'static> {
    ScanOptions {
        cpu_mhz: Mhz::new(CPU_MHZ).ok(),
        detail: true,
        ..ScanOptions::default()
    }
}

fn summary(windows: &[records::Window]) -> Summary {
    summarize(&records::encode(windows)[..], detailed()).unwrap()
}
