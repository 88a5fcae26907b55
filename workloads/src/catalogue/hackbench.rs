//! hackbench: groups of tasks that pass small messages through sockets.
//!
//! Nearly all of its time goes on system calls and wake-ups. In a 64-bit PV guest each of those
//! passes through Xen, which is where XPTI charges.

use std::time::Duration;

use super::shared::{STEADY, steady};
use crate::reading::{count_before, lines, number, quote, set_once};
use crate::{
    Better, Kind, Length, Metric, Needs, Output, Parameter, Parsed, Parser, Program, ReadError,
    Settings, Workload,
};

const GROUPS: Parameter = Parameter {
    name: "groups",
    help: "groups of 20 senders and 20 receivers",
    kind: Kind::Integer {
        full: 4,
        lab: 1,
        least: 1,
        most: 1000,
    },
};
const LOOPS: Parameter = Parameter {
    name: "loops",
    help: "messages from each sender to each receiver",
    kind: Kind::Integer {
        full: 50_000,
        lab: 70,
        least: 1,
        most: 100_000_000,
    },
};
const BYTES: Parameter = Parameter {
    name: "bytes",
    help: "size of a message",
    kind: Kind::Integer {
        full: 100,
        lab: 100,
        least: 1,
        most: 65_536,
    },
};
const THREADS: Parameter = Parameter {
    name: "threads",
    help: "threads in place of processes",
    // Ending a PV process takes as long as a hundred messages.
    kind: Kind::LabFlag,
};
const PIPES: Parameter = Parameter {
    name: "pipes",
    help: "pipes in place of sockets",
    kind: Kind::Flag,
};

/// Senders in a group, and receivers too.
const SENDERS: u64 = 20;
/// hackbench prints whole milliseconds, which below this are coarser than 5%.
const SHORTEST_SECONDS: f64 = 0.02;

pub struct Hackbench;

impl Workload for Hackbench {
    fn name(&self) -> &'static str {
        "hackbench"
    }

    fn summary(&self) -> &'static str {
        "Many tasks passing messages: system calls and wake-ups"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[GROUPS, LOOPS, BYTES, THREADS, PIPES, STEADY]
    }

    fn program(&self, settings: &Settings) -> Program {
        let mut argv = settings.arguments(
            &["hackbench"],
            &[("-g", &GROUPS), ("-l", &LOOPS), ("-s", &BYTES)],
        );
        argv.extend(settings.flag(&THREADS).then(|| "--threads".to_owned()));
        argv.extend(settings.flag(&PIPES).then(|| "--pipe".to_owned()));
        // No message is sent until the last task is there.
        let tasks = 2 * SENDERS * settings.integer(&GROUPS);
        steady(settings, &[&format!("--from-child={tasks}")], argv)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::program("hackbench", "rt-tests")
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::of(LOOPS, 6))
    }

    fn expected(&self, settings: &Settings, pcpus: u32) -> Duration {
        // A message of 100 bytes took 17 us of pCPU time in the lab, and of that order in the
        // 2018 report. Starting a task takes a few milliseconds.
        let message_ns = settings.integer(&BYTES).saturating_add(17_000);
        let messages = settings.integer(&LOOPS).saturating_mul(SENDERS);
        let sender_ns = messages
            .saturating_mul(message_ns)
            .saturating_add(4_000_000);
        let senders = settings.integer(&GROUPS).saturating_mul(SENDERS);
        Duration::from_nanos(senders.saturating_mul(sender_ns) / senders.clamp(1, pcpus.into()))
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let run = Run::parse(text)?;
        for (parameter, done) in [(GROUPS, run.groups), (LOOPS, run.loops), (BYTES, run.bytes)] {
            let asked = settings.integer(&parameter);
            if done != Some(asked) {
                let name = parameter.name;
                return Err(ReadError::NotDone(format!(
                    "its header does not show {name}={asked}"
                )));
            }
        }
        match run.too_short() {
            Some(why) => Err(ReadError::TooShort(why)),
            None => Ok(run.metrics()),
        }
    }

    /// Messages. Where the making of its tasks is counted too, the whole run is the unit of work.
    fn operations(&self, settings: &Settings, _output: &Output) -> Option<u64> {
        let messages = settings.integer(&GROUPS) * settings.integer(&LOOPS) * SENDERS * SENDERS;
        settings.flag(&STEADY).then_some(messages)
    }

    fn parser(&self) -> Option<Parser> {
        Some(Parser {
            tool: "hackbench",
            parse: |text| {
                let run = Run::parse(text)?;
                Ok(Parsed {
                    metrics: run.metrics(),
                    warnings: Vec::from_iter(run.too_short()),
                })
            },
        })
    }
}

/// One run of rt-tests' hackbench, or of the older program that has only the `Time:` line in
/// common with it.
struct Run {
    groups: Option<u64>,
    loops: Option<u64>,
    bytes: Option<u64>,
    seconds: f64,
}

impl Run {
    fn parse(text: &str) -> Result<Self, ReadError> {
        let (mut header, mut sender, mut time) = (None, None, None);
        for line in lines(text) {
            if is_failure(line) {
                return Err(ReadError::Failed(format!("hackbench said {}", quote(line))));
            } else if line.starts_with("Running") && line.contains("tasks") {
                set_once(&mut header, line)?;
            } else if line.starts_with("Each sender") {
                sender = Some(line);
            } else if let Some(figure) = line.strip_prefix("Time:") {
                // Fewer than three decimals means that the output was cut short.
                let figure = figure.trim();
                if figure
                    .split_once('.')
                    .is_none_or(|(_, decimals)| decimals.len() != 3)
                {
                    let line = quote(line);
                    return Err(ReadError::BadNumber(format!(
                        "{line}: hackbench prints a point and three decimals"
                    )));
                }
                set_once(&mut time, number(figure, line)?)?;
            }
        }
        let seconds = time.ok_or_else(|| {
            ReadError::Missing("`Time:` line, with which hackbench ends".to_owned())
        })?;
        if seconds == 0.0 {
            return Err(ReadError::TooShort(
                "hackbench took 0.000 s; raise its loops".to_owned(),
            ));
        }
        Ok(Self {
            groups: header.and_then(|line| count_before(line, "groups")),
            loops: sender.and_then(|line| count_before(line, "messages")),
            bytes: sender.and_then(|line| count_before(line, "bytes")),
            seconds,
        })
    }

    fn too_short(&self) -> Option<String> {
        let seconds = self.seconds;
        (seconds < SHORTEST_SECONDS).then(|| {
            format!("hackbench took {seconds} s and counts whole milliseconds; raise its loops")
        })
    }

    fn metrics(&self) -> Vec<Metric> {
        vec![Metric::new("time", self.seconds, "s", Better::Lower)]
    }
}

/// A hackbench that is interrupted or loses a child still prints a time, and exits 0.
fn is_failure(line: &str) -> bool {
    const SIGNS: [&str; 5] = [
        "longjmp",
        "(error:",
        "No measurements available",
        "sending SIGTERM",
        "worker threads to terminate",
    ];
    SIGNS.iter().any(|sign| line.contains(sign))
        || (line.contains("Signal") && line.contains("caught"))
}
