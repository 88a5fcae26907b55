//! schbench as it was in 2018: how long a woken thread waits before it runs.
//!
//! A wake-up is a futex call, often an interrupt to another vCPU, and a switch of that vCPU out
//! of idle: three entries to Xen. In pipe mode the threads do nothing else. No distribution
//! packages schbench, so both run [`crate::builtin`]'s.

mod json;
pub(super) mod modern;
mod output;

use std::time::Duration;

use super::shared::STEADY;
use crate::reading::figure;
use crate::{
    Better, Kind, Length, Metric, Output, Parameter, Parser, Program, ReadError, Settings, Workload,
};
pub use modern::Schbench2023;
use output::{Block, Run};

const fn length(in_lab: u64) -> Parameter {
    Parameter::integer(
        "milliseconds",
        "length of the run",
        [30_000, in_lab],
        1..=86_400_000,
    )
}
/// In the lab, over the thousand samples that a p99 needs.
const LENGTH: Parameter = length(150);
const PIPE_LENGTH: Parameter = length(45);
const DISPATCHERS: Parameter = Parameter {
    name: "message_threads",
    help: "threads that wake the workers",
    kind: Kind::Integer {
        full: 2,
        lab: 2,
        least: 1,
        most: 256,
    },
};
const WORKERS: Parameter = Parameter {
    name: "threads",
    help: "workers for each message thread",
    kind: Kind::Integer {
        full: 16,
        // Where threads share a vCPU, which of them do is luck, and moves a run's count by 3%.
        lab: 6,
        least: 1,
        most: 1024,
    },
};
const SLEEP: Parameter = Parameter {
    name: "sleeptime",
    help: "microseconds that a message thread sleeps between rounds",
    kind: Kind::Integer {
        full: 30_000,
        lab: 500,
        least: 0,
        most: 10_000_000,
    },
};
const THINK: Parameter = Parameter {
    name: "cputime",
    help: "microseconds that a woken worker spins",
    kind: Kind::Integer {
        full: 30_000,
        // A spin lasts a fixed time, so it is no fixed work: a slower variant reads the clock less often.
        lab: 0,
        least: 0,
        most: 10_000_000,
    },
};
const BYTES: Parameter = Parameter {
    name: "bytes",
    help: "bytes written at each hand-off",
    kind: Kind::Integer {
        full: 4,
        lab: 4,
        least: 1,
        most: 1 << 20,
    },
};

pub struct Schbench;

impl Workload for Schbench {
    fn name(&self) -> &'static str {
        "schbench"
    }

    fn summary(&self) -> &'static str {
        "Tail latency of waking busy threads, by the 2018 algorithm"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[LENGTH, DISPATCHERS, WORKERS, SLEEP, THINK, STEADY]
    }

    fn program(&self, settings: &Settings) -> Program {
        program(settings, &[("-s", &SLEEP), ("-c", &THINK)])
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::of(LENGTH, 20))
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        // The round under way at the end is finished first.
        let round = settings
            .integer(&SLEEP)
            .saturating_add(settings.integer(&THINK));
        Duration::from_millis(settings.integer(&LENGTH))
            .saturating_add(Duration::from_micros(round))
    }

    fn read(&self, _settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let run = Run::parse(text)?;
        let (block, samples) = counted_block(&run)?;
        let metrics = percentiles(block, samples);
        check_p99(&metrics, samples, "`sleeptime` and `cputime`")?;
        Ok(metrics)
    }

    fn is_artefact_of_shared_pcpu(&self, _settings: &Settings, metric: &str) -> bool {
        is_a_wait(metric)
    }

    fn operations(&self, settings: &Settings, output: &Output) -> Option<u64> {
        wake_ups(settings, output)
    }

    fn parser(&self) -> Option<Parser> {
        Some(Parser {
            tool: "schbench",
            parse: output::parse,
        })
    }
}

pub struct SchbenchPipe;

impl Workload for SchbenchPipe {
    fn name(&self) -> &'static str {
        "schbench-pipe"
    }

    fn summary(&self) -> &'static str {
        "Futex hand-offs between threads, by the 2018 algorithm"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[PIPE_LENGTH, DISPATCHERS, WORKERS, BYTES, STEADY]
    }

    fn program(&self, settings: &Settings) -> Program {
        program(settings, &[("-p", &BYTES)])
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::of(LENGTH, 20))
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        Duration::from_millis(settings.integer(&LENGTH))
    }

    fn read(&self, _settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let run = Run::parse(text)?;
        let (block, samples) = counted_block(&run)?;
        let rate = run
            .transfer
            .ok_or_else(|| ReadError::Missing("`avg worker transfer` line".to_owned()))?;
        let mut metrics = vec![Metric::new("throughput", rate, "ops/s", Better::Higher)];
        metrics.extend(percentiles(block, samples));
        Ok(metrics)
    }

    fn is_artefact_of_shared_pcpu(&self, _settings: &Settings, metric: &str) -> bool {
        is_a_wait(metric)
    }

    /// Its rate is that of one worker, so it does not tell the work of all.
    fn operations(&self, settings: &Settings, output: &Output) -> Option<u64> {
        wake_ups(settings, output)
    }
}

fn program(settings: &Settings, options: &[(&str, &Parameter)]) -> Program {
    let shared = [("-m", &DISPATCHERS), ("-t", &WORKERS)];
    let seconds = (settings.integer(&LENGTH) as f64 / 1000.0).to_string();
    let argv = settings.arguments(&["schbench", "-r", &seconds], &[&shared, options].concat());
    Program::BuiltIn([argv, settings.options([&STEADY])].concat())
}

/// Every metric but a rate is a percentile of how long a thread waited for a CPU.
fn is_a_wait(metric: &str) -> bool {
    !matches!(metric, "throughput" | "average_rps") && !metric.starts_with("perf.")
}

fn wake_ups(settings: &Settings, output: &Output) -> Option<u64> {
    if settings.flag(&STEADY) {
        return Some(figure(&output.stdout, "wake-ups:", "while steady").ok()? as u64);
    }
    Some(counted_block(&Run::parse(&output.text()).ok()?).ok()?.1)
}

/// The built-in schbench's one block, and the number of samples behind it.
fn counted_block(run: &Run) -> Result<(&Block, u64), ReadError> {
    let counted = run
        .blocks
        .first()
        .and_then(|block| Some((block, block.samples?)));
    counted.ok_or_else(|| ReadError::Missing("count of schbench's samples".to_owned()))
}

/// `to_lower` names the parameters that would give more samples.
fn check_p99(metrics: &[Metric], samples: u64, to_lower: &str) -> Result<(), ReadError> {
    if metrics
        .first()
        .is_some_and(|metric| metric.name.ends_with("p99"))
    {
        return Ok(());
    }
    Err(ReadError::TooShort(format!(
        "a p99 needs {} samples and schbench took {samples}; make the run longer, or lower {to_lower}",
        output::samples_needed(output::P99)
    )))
}

/// The percentiles that have enough samples behind them.
fn percentiles(block: &Block, samples: u64) -> Vec<Metric> {
    let rows = block
        .rows
        .iter()
        .filter(|row| samples >= output::samples_needed(row.permille));
    rows.map(|row| block.metric(row)).collect()
}
