//! schbench: how long a woken thread waits before it runs.
//!
//! A wake-up is a futex call, often an IPI to another vCPU, and a switch of that vCPU out of idle,
//! which makes three entries to Xen. In pipe mode the threads do nothing else. Since 2023 a woken
//! worker also serves a request, so the two algorithms share no metric names. No distribution
//! packages schbench, so these workloads run the implementation in [`crate::builtin`].

mod json;
mod output;

use std::time::Duration;

use super::Tool;
use crate::builtin::schbench::{BYTES, CPUTIME, MESSAGE_THREADS, SLEEPTIME, THREADS, modern};
use crate::parameter::{Defaults, Length};
use crate::reading::figure;
use crate::saved::one_test;
use crate::workload::{Invocation, Settings, args};
use crate::{Metric, Parameter, Parser, Program, ReadError, SavedTest, Workload};
use output::{P99, SchbenchReport, samples_needed};

pub(super) const TOOL: Tool = Tool {
    workloads: &[
        Workload {
            name: "schbench",
            summary: "Tail latency of waking busy threads, by the 2018 algorithm",
            parameters: &[LENGTH, MESSAGE_THREADS, THREADS, SLEEPTIME, CPUTIME, STEADY],
            invocation: |settings| {
                let [sleep, spin] = [SLEEPTIME, CPUTIME].map(|it| settings.integer(it));
                // The round that is in progress when the time is up is finished first.
                let last_round = Duration::from_micros(sleep.saturating_add(spin));
                invocation_2018(settings, LENGTH, args!["-s", sleep, "-c", spin], last_round)
            },
            read: |_, text| latencies(&SchbenchReport::parse(text)?, "`sleeptime` and `cputime`"),
            operations: wake_ups,
            ..SCHBENCH
        },
        Workload {
            name: "schbench-pipe",
            summary: "Futex hand-offs between threads, by the 2018 algorithm",
            parameters: &[PIPE_LENGTH, MESSAGE_THREADS, THREADS, BYTES, STEADY],
            invocation: |settings| {
                invocation_2018(
                    settings,
                    PIPE_LENGTH,
                    args!["-p", settings.value(BYTES)],
                    Duration::ZERO,
                )
            },
            read: read_pipe,
            // The throughput is that of one worker, so it does not give the total work.
            operations: wake_ups,
            ..SCHBENCH
        },
        Workload {
            name: "schbench-2023",
            summary: "Wake-up and request latency, by today's algorithm",
            parameters: &PARAMETERS_2023,
            invocation: invocation_2023,
            read: read_2023,
            ..SCHBENCH
        },
    ],
    parsers: &[Parser {
        is_signature: |line| {
            let headings = ["Latency percentiles (usec)", "Latencies percentiles (usec)"];
            headings.iter().any(|it| line.contains(it)) || line.contains("\"wakeup_latency_pct")
        },
        run_starts: output::run_starts,
        tests: saved_tests,
        ..Parser::new("schbench", output::parse)
    }],
};

const SCHBENCH: Workload = Workload {
    is_built_in: true,
    // Every metric except a rate is a percentile of the time that a thread waited for a CPU.
    is_artefact_of_shared_pcpu: |_, metric| {
        !matches!(metric, "throughput" | "average_rps") && !metric.starts_with("perf.")
    },
    ..Workload::DEFAULT
};

const STEADY: Parameter = Parameter::STEADY;
/// The lab default gives over the 1,000 samples that a p99 needs.
const LENGTH: Parameter = length(250);
const PIPE_LENGTH: Parameter = length(45);

const fn length(lab: u64) -> Parameter {
    let help = "length of the run";
    Parameter::integer(
        "milliseconds",
        help,
        Defaults { full: 30_000, lab },
        1..=86_400_000,
    )
}

const PARAMETERS_2023: [Parameter; 8] = [
    Parameter::SECONDS,
    modern::MESSAGE_THREADS,
    modern::THREADS,
    modern::CACHE_FOOTPRINT,
    modern::OPERATIONS,
    modern::SLEEP_USEC,
    modern::NO_LOCKING,
    // The first release kept partial sums in a register, which is less work. Its plans lack this
    // parameter, so their results are not pooled with later ones.
    Parameter::choice("sums", "where partial sums are stored", &["memory"]),
];

fn invocation_2018(
    settings: &Settings,
    length: Parameter,
    options: Vec<String>,
    overrun: Duration,
) -> Invocation {
    let [milliseconds, dispatchers, workers] =
        [length, MESSAGE_THREADS, THREADS].map(|it| settings.integer(it));
    let seconds = milliseconds as f64 / 1000.0;
    let command = args!["schbench", "-r", seconds, "-m", dispatchers, "-t", workers];
    let program = Program::BuiltIn([command, options, settings.options(&[STEADY])].concat());
    Invocation {
        length: Some(Length::with_minimum(length, 20)),
        ..Invocation::new(program, Duration::from_millis(milliseconds) + overrun)
    }
}

fn invocation_2023(settings: &Settings) -> Invocation {
    let [seconds, options @ ..] = PARAMETERS_2023;
    let command = args!["schbench-2023", "--runtime", settings.value(seconds)];
    let program = Program::BuiltIn([command, settings.options(&options)].concat());
    Invocation {
        length: Some(Length::SECONDS),
        ..Invocation::new(program, settings.seconds())
    }
}

/// The number of samples in the first table, which the built-in schbench always prints.
fn samples(report: &SchbenchReport) -> Result<u64, ReadError> {
    let samples = report.tables.first().and_then(|table| table.samples);
    samples.ok_or_else(|| ReadError::missing("count of schbench's samples"))
}

/// Returns the percentiles that have enough samples, and fails if the wake-up p99 does not.
/// `to_lower` names the parameters that the user can lower to get more samples.
fn latencies(report: &SchbenchReport, to_lower: &str) -> Result<Vec<Metric>, ReadError> {
    let (samples, needed) = (samples(report)?, samples_needed(P99));
    let metrics = report.reliable_metrics();
    if samples < needed || metrics.first().is_none_or(|it| !it.name.ends_with("p99")) {
        return Err(ReadError::TooShort(format!(
            "a p99 needs {needed} samples and schbench took {samples}; make the run longer, or lower {to_lower}"
        )));
    }
    Ok(metrics)
}

fn read_pipe(_: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
    let report = SchbenchReport::parse(text)?;
    samples(&report)?;
    let missing = || ReadError::missing("`avg worker transfer` line");
    let rate = Metric::rate("throughput", report.transfer.ok_or_else(missing)?, "ops/s");
    Ok([vec![rate], report.reliable_metrics()].concat())
}

fn read_2023(_: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
    let report = SchbenchReport::parse(text)?;
    let mut metrics = latencies(&report, "`cache_footprint` and `operations`")?;
    let missing = || ReadError::missing("`average rps` line");
    let rate = report.average_rps.ok_or_else(missing)?;
    metrics.push(Metric::rate("average_rps", rate, "requests/s"));
    Ok(metrics)
}

fn wake_ups(settings: &Settings, text: &str) -> Option<u64> {
    if settings.flag(STEADY) {
        return Some(figure(text, "wake-ups:", "while steady").ok()? as u64);
    }
    samples(&SchbenchReport::parse(text).ok()?).ok()
}

/// Names saved output after the matching workload, so that different algorithms are never compared.
fn saved_tests(_: &str, mut metrics: Vec<Metric>) -> Result<Vec<SavedTest>, ReadError> {
    metrics.sort_by_key(|it| !matches!(&*it.name, "worker_transfer" | "wakeup_p99"));
    let workload = match metrics.first().map(|it| &*it.name) {
        Some("worker_transfer") => "schbench-pipe",
        Some("wakeup_p99") => "schbench-2023",
        _ => "schbench",
    };
    one_test(workload, metrics)
}

#[cfg(test)]
mod tests {
    use crate::{Job, Size};

    #[test]
    fn a_job_from_the_first_release_is_outdated_and_described_differently() {
        let new = Job::new("schbench-2023", &Default::default(), Size::Full).unwrap();
        let mut stored = serde_json::to_value(&new).unwrap();
        stored["parameters"]
            .as_object_mut()
            .unwrap()
            .remove("sums")
            .unwrap();
        let old: Job = serde_json::from_value(stored).unwrap();
        assert_ne!(old.describe_parameters(), new.describe_parameters());
        assert!(old.is_outdated() && !new.is_outdated());
    }
}
