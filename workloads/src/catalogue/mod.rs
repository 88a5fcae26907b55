//! Every workload that xptibench knows. A new one is a file here and a line in [`ALL`].

mod dbench;
mod fio;
mod hackbench;
mod probes;
mod schbench;
mod servers;
mod shared;
mod stress_ng;
mod timed;

pub(crate) use shared::{STEADY, with_disk};

use crate::{Parameter, Parser, Workload};

static ALL: &[&dyn Workload] = &[
    &hackbench::Hackbench,
    &stress_ng::CPU,
    &stress_ng::MEMCPY,
    &stress_ng::MSG,
    &stress_ng::SEM,
    &stress_ng::SEM_SYSV,
    &stress_ng::SOCK,
    &stress_ng::SWITCH,
    &schbench::Schbench,
    &schbench::SchbenchPipe,
    &schbench::Schbench2023,
    &servers::redis::SET,
    &servers::redis::GET,
    &servers::redis::SET_PIPELINED,
    &servers::redis::GET_PIPELINED,
    &servers::web::HAPROXY,
    &servers::web::HAPROXY_RATE,
    &servers::web::NGINX,
    &servers::web::APACHE,
    &servers::postgres::Postgres,
    &dbench::Dbench,
    &fio::Fio,
    &timed::COMPRESS,
    &timed::DECOMPRESS,
    &timed::BUILD,
    &timed::UNIX,
    &timed::UNIX_INDEX,
    &timed::OS_LATENCY,
    &timed::OS_BANDWIDTH,
    &probes::CPU,
    &probes::SYSCALL,
    &probes::FAULT,
    &probes::FORK,
    &probes::EXEC,
    &probes::TLB_FLUSH,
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
    workload
        .parameters()
        .iter()
        .chain([&Parameter::PERF, &Parameter::WHERE])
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
        .chain(crate::tools::ALL.iter().copied())
        .collect();
    parsers.sort_by_key(|parser| parser.tool);
    parsers.dedup_by_key(|parser| parser.tool);
    parsers
}

pub(crate) use schbench::modern::is_outdated;
