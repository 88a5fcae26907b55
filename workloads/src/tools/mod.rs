//! Parsers for the output of programs that several workloads share, or that none runs.

pub mod ab;
pub mod dbench;
pub mod fio;
pub mod lmbench;
pub mod oha;
pub mod perf;
pub mod perf_bench;
pub mod pgbench;
pub mod redis;
pub mod unixbench;
pub mod wrk;

use crate::Parser;

pub static ALL: &[Parser] = &[
    Parser::new("ab", ab::parse),
    Parser::new("dbench", dbench::parse),
    Parser::new("fio", fio::parse),
    Parser::new("lmbench", lmbench::parse),
    Parser::new("oha", oha::parse),
    Parser::new("perf-bench", perf_bench::parse),
    Parser::new("perf-stat", perf::parse),
    Parser::new("pgbench", pgbench::parse),
    Parser::new("redis-benchmark", redis::parse),
    Parser::new("unixbench", unixbench::parse),
    Parser::new("wrk", wrk::parse),
    Parser::new("wrk2", wrk::parse),
];
