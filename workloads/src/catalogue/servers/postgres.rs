//! PostgreSQL under pgbench: a process for each client, so every query is two task switches.

use std::time::Duration;

use super::{Pair, with_cpu};
use crate::catalogue::shared::{DISK, disk_if_asked, disk_option, seconds};
use crate::tools::pgbench;
use crate::{
    Kind, Length, Metric, Needs, Output, Parameter, Program, ReadError, Settings, Workload,
};

const CLIENTS: Parameter = Parameter::integer("clients", "connections", [8, 4], 1..=256);
const THREADS: Parameter = Parameter::integer("threads", "threads of pgbench", [2, 2], 1..=256);
const SCALE: Parameter = Parameter::integer(
    "scale",
    "size of the tables, in 100,000 accounts",
    [10, 1],
    1..=10_000,
);
const SCRIPT: Parameter = Parameter {
    name: "script",
    help: "pgbench's transaction",
    kind: Kind::Choice(&["select-only", "tpcb-like", "simple-update"]),
};

pub struct Postgres;

impl Workload for Postgres {
    fn name(&self) -> &'static str {
        "postgresql"
    }

    fn summary(&self) -> &'static str {
        "PostgreSQL's short queries: task switches and sockets"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[Parameter::SECONDS, CLIENTS, THREADS, SCALE, SCRIPT, DISK]
    }

    fn program(&self, settings: &Settings) -> Program {
        let service = settings.arguments(&["postgres"], &[("--scale", &SCALE)]);
        let options = [
            ("-T", &Parameter::SECONDS),
            ("-c", &CLIENTS),
            ("-j", &THREADS),
            ("-b", &SCRIPT),
        ];
        let pair = Pair {
            service: [disk_option(self.scratch_disk(settings)), service].concat(),
            client: settings.arguments(&["pgbench", "--no-vacuum"], &options),
        };
        pair.program(settings)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        // initdb starts the server through the shell.
        let needs = Needs {
            packages: vec!["postgresql".to_owned()],
            ..Needs::default()
        };
        needs.and_program("sh", "dash").and_paths(&[
            "/usr/lib/postgresql/*/bin/initdb",
            "/usr/lib/postgresql/*/bin/pgbench",
            "/usr/lib/postgresql/*/bin/postgres",
            "/usr/lib/postgresql/*/lib/dict_snowball.so",
            "/usr/lib/postgresql/*/lib/plpgsql.so",
            "/usr/share/postgresql",
            "/usr/share/zoneinfo",
        ])
    }

    /// The log of writes grows to 1 GiB, but not within a short run.
    fn scratch_disk(&self, settings: &Settings) -> Option<u64> {
        let log = seconds(settings).as_secs().saturating_mul(32).min(1200);
        disk_if_asked(settings, 64 + 32 * settings.integer(&SCALE) + log)
    }

    /// Making the cluster takes some seconds, and filling it one for each unit of scale.
    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::SECONDS)
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        seconds(settings) + Duration::from_secs(3 + settings.integer(&SCALE))
    }

    fn read(&self, _settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        with_cpu(
            pgbench::parse(text)?.for_run("tps", &["mean_latency"])?,
            text,
        )
    }

    fn operations(&self, _settings: &Settings, output: &Output) -> Option<u64> {
        pgbench::transactions(&output.text())
    }
}
