//! Redis under redis-benchmark, as in the 2018 report on KPTI.
//!
//! Redis does little for a request but read and write, so it is close to the worst case for a real
//! service. Pipelining spreads those calls over many requests.

use std::time::Duration;

use super::{CLIENT, Pair, with_cpu};
use crate::tools::redis::tests;
use crate::{
    Length, Metric, Needs, Output, Parameter, Parsed, Program, ReadError, Settings, Workload,
};

const CLIENTS: Parameter = Parameter::integer("clients", "connections", [50, 50], 1..=4000);
const KEYS: Parameter = Parameter::integer(
    "keys",
    "keys to pick from at random",
    [1_000_000, 5000],
    1..=100_000_000,
);
const BYTES: Parameter = Parameter::integer("bytes", "size of a value", [3, 3], 1..=1 << 20);

const fn requests(defaults: [u64; 2]) -> Parameter {
    Parameter::integer("requests", "requests in all", defaults, 100..=2_000_000_000)
}

const fn pipeline(depth: u64) -> Parameter {
    Parameter::integer(
        "pipeline",
        "requests sent at once",
        [depth, depth],
        1..=10_000,
    )
}

type Parameters = [Parameter; 6];
const PLAIN: Parameters = [
    requests([1_000_000, 6000]),
    pipeline(1),
    CLIENTS,
    KEYS,
    BYTES,
    CLIENT,
];
const PIPELINED: Parameters = [
    requests([10_000_000, 48_000]),
    pipeline(32),
    CLIENTS,
    KEYS,
    BYTES,
    CLIENT,
];

pub static SET: Redis = Redis {
    name: "redis-set",
    summary: "Redis, one SET at a time: system calls and TCP",
    command: "set",
    parameters: &PLAIN,
};
pub static GET: Redis = Redis {
    name: "redis-get",
    summary: "Redis, one GET at a time: system calls and TCP",
    command: "get",
    parameters: &PLAIN,
};
pub static SET_PIPELINED: Redis = Redis {
    name: "redis-set-pipelined",
    summary: "Redis, many SETs for each system call",
    command: "set",
    parameters: &PIPELINED,
};
pub static GET_PIPELINED: Redis = Redis {
    name: "redis-get-pipelined",
    summary: "Redis, many GETs for each system call",
    command: "get",
    parameters: &PIPELINED,
};

/// redis-benchmark times itself in whole milliseconds, which below this are coarser than 5%.
const SHORTEST_SECONDS: f64 = 0.02;

pub struct Redis {
    name: &'static str,
    summary: &'static str,
    command: &'static str,
    parameters: &'static Parameters,
}

impl Redis {
    fn pair(&self, settings: &Settings) -> Pair {
        let [requests, pipeline, ..] = self.parameters;
        // A GET of a missing key would do less work than the report's did.
        let keys: &[_] = if self.command == "get" {
            &[("--keys", &KEYS), ("--bytes", &BYTES)]
        } else {
            &[]
        };
        Pair {
            service: settings.arguments(&["redis"], keys),
            client: settings.arguments(
                &[
                    "redis-benchmark",
                    "-h",
                    "{host}",
                    "-p",
                    "{port}",
                    "--csv",
                    "-t",
                    self.command,
                ],
                &[
                    ("-n", requests),
                    ("-P", pipeline),
                    ("-c", &CLIENTS),
                    ("-r", &KEYS),
                    ("-d", &BYTES),
                ],
            ),
        }
    }
}

impl Workload for Redis {
    fn name(&self) -> &'static str {
        self.name
    }

    fn summary(&self) -> &'static str {
        self.summary
    }

    fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    fn program(&self, settings: &Settings) -> Program {
        self.pair(settings).program(settings)
    }

    fn peer(&self, settings: &Settings) -> Option<Program> {
        self.pair(settings).peer(settings)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::program("redis-server", "redis-server").and_program("redis-benchmark", "redis-tools")
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::of(self.parameters[0], 10_000))
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        let [requests, pipeline, ..] = self.parameters;
        let each_ns = 5000 + settings.integer(&BYTES) + 50_000 / settings.integer(pipeline).max(1);
        Duration::from_nanos(settings.integer(requests).saturating_mul(each_ns)).saturating_add(
            Duration::from_micros(settings.integer(&KEYS).saturating_mul(5)),
        )
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let test = tests(text)?
            .into_iter()
            .find(|test| test.name == self.command);
        let test =
            test.ok_or_else(|| ReadError::Missing(format!("result for `{}`", self.command)))?;
        let metrics = Parsed {
            metrics: test.metrics,
            ..Parsed::default()
        }
        .for_run("rps", &["p50", "p99"])?;
        let requests = settings.integer(&self.parameters[0]) as f64;
        if metrics
            .first()
            .is_some_and(|rate| requests / rate.value < SHORTEST_SECONDS)
        {
            return Err(ReadError::TooShort(
                "redis-benchmark counts whole milliseconds; raise `requests`".to_owned(),
            ));
        }
        with_cpu(metrics, text)
    }

    fn operations(&self, settings: &Settings, _output: &Output) -> Option<u64> {
        Some(settings.integer(&self.parameters[0]))
    }
}
