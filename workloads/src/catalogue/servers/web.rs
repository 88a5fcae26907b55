//! HAProxy, nginx and Apache, serving one static page.
//!
//! At capacity a mitigation shows as fewer requests. At a fixed rate, which is how a proxy runs in
//! production, it shows as latency and CPU time.

use std::time::Duration;

use super::{CLIENT, Pair, with_cpu};
use crate::catalogue::shared::seconds;
use crate::reading::sole;
use crate::tools::{ab, oha, wrk};
use crate::{
    Better, Crate, Length, Metric, Needs, Output, Parameter, Program, ReadError, Settings, Workload,
};

const URL: &str = "http://{host}:{port}/page";
const OHA_VERSION: &str = "1.16.0";

const CONNECTIONS: Parameter = Parameter::integer(
    "connections",
    "connections, all kept open",
    [64, 16],
    1..=2000,
);
const THREADS: Parameter = Parameter::integer("threads", "threads of the client", [2, 2], 1..=256);
const BYTES: Parameter = page(1024);
const RATE: Parameter =
    Parameter::integer("rate", "requests a second", [10_000, 1000], 10..=10_000_000);
const CLIENTS: Parameter = Parameter::integer(
    "clients",
    "requests at a time, each on a new connection",
    [4, 4],
    1..=100,
);
const REQUESTS: Parameter = Parameter::integer(
    "requests",
    "requests in all",
    [100_000, 400],
    100..=100_000_000,
);
const LARGE_PAGE: Parameter = page(100 << 10);

const fn page(bytes: u64) -> Parameter {
    Parameter::integer("bytes", "size of the page", [bytes, bytes], 1..=1 << 26)
}

/// Below this share of the requests that were due, a queue was growing, and latency measures only
/// how long the run lasted.
const HELD_SHARE: f64 = 0.98;

pub static HAPROXY_RATE: Web = Web {
    name: "haproxy-rate",
    summary: "HAProxy's latency at a fixed request rate",
    server: "haproxy",
    load: Load::FixedRate,
};
pub static HAPROXY: Web = Web {
    name: "haproxy",
    summary: "HAProxy at capacity, in front of nginx",
    server: "haproxy",
    load: Load::Capacity,
};
pub static NGINX: Web = Web {
    name: "nginx",
    summary: "nginx at capacity, on open connections",
    server: "nginx",
    load: Load::Capacity,
};
pub static APACHE: Web = Web {
    name: "apache",
    summary: "Apache, with a new connection for each request",
    server: "apache",
    load: Load::Connections,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Load {
    /// oha.
    FixedRate,
    /// wrk.
    Capacity,
    /// ab.
    Connections,
}

pub struct Web {
    name: &'static str,
    summary: &'static str,
    /// The service's name in `builtin serve`.
    server: &'static str,
    load: Load,
}

impl Web {
    fn pair(&self, settings: &Settings) -> Pair {
        let length = format!("{}s", settings.integer(&Parameter::SECONDS));
        // wrk refuses more threads than connections.
        let threads = settings
            .integer(&THREADS)
            .min(settings.integer(&CONNECTIONS))
            .to_string();
        let mut client = match self.load {
            Load::FixedRate => settings.arguments(
                &[
                    "oha",
                    "--no-tui",
                    "--output-format",
                    "json",
                    "--latency-correction",
                    "-z",
                    &length,
                    "--worker-threads",
                    &threads,
                ],
                &[("-q", &RATE), ("-c", &CONNECTIONS)],
            ),
            Load::Capacity => settings.arguments(
                &[
                    "wrk",
                    "--latency",
                    "--timeout",
                    "20s",
                    "-d",
                    &length,
                    "-t",
                    &threads,
                ],
                &[("-c", &CONNECTIONS)],
            ),
            Load::Connections => {
                settings.arguments(&["ab", "-q"], &[("-n", &REQUESTS), ("-c", &CLIENTS)])
            }
        };
        client.push(URL.to_owned());
        let page = if self.load == Load::Connections {
            &LARGE_PAGE
        } else {
            &BYTES
        };
        Pair {
            service: settings.arguments(&[self.server], &[("--bytes", page)]),
            client,
        }
    }
}

impl Workload for Web {
    fn name(&self) -> &'static str {
        self.name
    }

    fn summary(&self) -> &'static str {
        self.summary
    }

    fn parameters(&self) -> &'static [Parameter] {
        match self.load {
            Load::FixedRate => &[
                Parameter::SECONDS,
                RATE,
                CONNECTIONS,
                THREADS,
                BYTES,
                CLIENT,
            ],
            Load::Capacity => &[Parameter::SECONDS, CONNECTIONS, THREADS, BYTES, CLIENT],
            Load::Connections => &[REQUESTS, CLIENTS, LARGE_PAGE, CLIENT],
        }
    }

    fn program(&self, settings: &Settings) -> Program {
        self.pair(settings).program(settings)
    }

    fn peer(&self, settings: &Settings) -> Option<Program> {
        self.pair(settings).peer(settings)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        let mut needs = match self.server {
            "apache" => Needs::program("apache2", "apache2-bin").and_paths(&[
                "/usr/lib/apache2/modules/mod_mpm_event.so",
                "/usr/lib/apache2/modules/mod_authz_core.so",
            ]),
            "haproxy" => Needs::program("haproxy", "haproxy").and_program("nginx", "nginx"),
            _ => Needs::program("nginx", "nginx"),
        };
        match self.load {
            Load::FixedRate => {
                let [name, version, program] = ["oha", OHA_VERSION, "oha"].map(str::to_owned);
                needs.crates.push(Crate {
                    name,
                    version,
                    program,
                });
                needs
            }
            Load::Capacity => needs.and_program("wrk", "wrk"),
            Load::Connections => needs.and_program("ab", "apache2-utils"),
        }
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(match self.load {
            Load::Connections => Length::of(REQUESTS, 1000),
            _ => Length::SECONDS,
        })
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        match self.load {
            Load::FixedRate | Load::Capacity => seconds(settings),
            Load::Connections => {
                let each_ns = 400_000 + 4 * settings.integer(&LARGE_PAGE);
                Duration::from_nanos(settings.integer(&REQUESTS).saturating_mul(each_ns))
            }
        }
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let metrics = match self.load {
            Load::FixedRate => at_fixed_rate(settings, text)?,
            Load::Capacity => wrk::parse(text)?.for_run("rps", &["p50", "p99"])?,
            Load::Connections => {
                let metrics = ab::parse(text)?.for_run("rps", &["mean_latency"])?;
                let asked = settings.integer(&REQUESTS).to_string();
                if sole(text, "Complete requests:")?.is_none_or(|(_, done)| done != asked) {
                    return Err(ReadError::NotDone(format!(
                        "ab does not show {asked} complete requests"
                    )));
                }
                metrics
            }
        };
        with_cpu(metrics, text)
    }

    fn operations(&self, settings: &Settings, output: &Output) -> Option<u64> {
        match self.load {
            Load::FixedRate => Some(oha::Run::parse(&output.text()).ok()?.responses),
            Load::Capacity => wrk::requests(&output.text()),
            Load::Connections => Some(settings.integer(&REQUESTS)),
        }
    }

    fn saturation(&self, settings: &Settings, text: &str) -> Option<f64> {
        let run = oha::Run::parse(text)
            .ok()
            .filter(|_| self.load == Load::FixedRate)?;
        is_saturated(settings, &run).then_some(run.rate)
    }
}

fn is_saturated(settings: &Settings, run: &oha::Run) -> bool {
    let due = settings.integer(&RATE) as f64 * seconds(settings).as_secs_f64();
    (run.responses as f64) < due * HELD_SHARE
}

fn at_fixed_rate(settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
    let run = oha::Run::parse(text)?;
    let rate = Metric::note("achieved_rate", run.rate, "requests/s", Better::Higher);
    if is_saturated(settings, &run) {
        return Ok(vec![rate]);
    }
    if run
        .latencies
        .first()
        .is_none_or(|metric| metric.name != "p99")
    {
        return Err(ReadError::Missing("p99 in oha's report".to_owned()));
    }
    // A percentile needs ten responses beyond it, or one stray delay decides it.
    let enough = run
        .latencies
        .into_iter()
        .filter(|metric| metric.name != "p99.9" || run.responses >= 10_000);
    Ok(enough.chain([rate]).collect())
}
