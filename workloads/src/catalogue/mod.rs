//! Every workload that xptibench knows. A new one is a file here and a line in [`ALL`].

mod hackbench;
mod probes;
mod schbench;
mod stress_ng;

use crate::{Parameter, Parser, Workload};

static ALL: &[&dyn Workload] = &[
    &hackbench::Hackbench,
    &stress_ng::CPU,
    &stress_ng::MEMCPY,
    &stress_ng::MSG,
    &schbench::Schbench,
    &schbench::SchbenchPipe,
    &probes::CPU,
    &probes::SYSCALL,
    &probes::FAULT,
    &probes::PIPE_SAME,
    &probes::PIPE_CROSS,
    &probes::IDLE_WAKE,
    &probes::SWEEP,
];

pub fn workloads() -> &'static [&'static dyn Workload] {
    ALL
}

pub(crate) fn find(name: &str) -> Option<&'static dyn Workload> {
    ALL.iter().copied().find(|workload| workload.name() == name)
}

pub fn names() -> Vec<&'static str> {
    ALL.iter().map(|workload| workload.name()).collect()
}

/// Everything that a matrix can set about a workload.
pub fn parameters(workload: &dyn Workload) -> impl Iterator<Item = &'static Parameter> + use<> {
    workload.parameters().iter()
}

/// Empty for a name that is not in the catalogue.
pub fn parameter_names(workload: &str) -> Vec<&'static str> {
    let all = find(workload).into_iter().flat_map(parameters);
    all.map(|parameter| parameter.name).collect()
}

/// One parser for each tool, by name.
pub fn parsers() -> Vec<Parser> {
    let mut parsers: Vec<_> = ALL
        .iter()
        .filter_map(|workload| workload.parser())
        .collect();
    parsers.sort_by_key(|parser| parser.tool);
    parsers.dedup_by_key(|parser| parser.tool);
    parsers
}
