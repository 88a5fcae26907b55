//! The trace decoder, on traces from real Xen and on records laid out by hand.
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

use xptibench::trace::{Mhz, Options, Summary, summarize};

const CPU_MHZ: f64 = 2445.406;

fn sample(name: &str) -> Vec<records::Window> {
    records::take_apart(&samples::unpack(&format!("{name}.trace.xz")))
}

fn detailed() -> Options<'static> {
    Options {
        cpu_mhz: Mhz::new(CPU_MHZ).ok(),
        detail: true,
        ..Options::default()
    }
}

fn summary(windows: &[records::Window]) -> Summary {
    summarize(&records::lay_out(windows)[..], detailed()).unwrap()
}
