//! dbench: a recording of a file server's work, replayed by several processes on the scratch disk.
//!
//! Most of it is small system calls on cached files. Its flushes reach dom0's disk backend.

use std::time::Duration;

use super::shared::{disk_option, with_room, words};
use crate::tools::dbench;
use crate::{Length, Metric, Needs, Parameter, Program, ReadError, Settings, Workload};

/// dbench takes its figure at the last whole second before the end, so one second gives none.
const SECONDS: Parameter = Parameter::integer(
    "seconds",
    "length of the run; from 5, a fifth more is warm-up",
    [30, 2],
    2..=86_400,
);
const CLIENTS: Parameter = Parameter::integer("clients", "processes", [4, 4], 1..=1024);

const RECORDING: &str = "/usr/share/dbench/client.txt";
/// The most that one client's files take.
const CLIENT_MEBIBYTES: u64 = 24;

pub struct Dbench;

impl Workload for Dbench {
    fn name(&self) -> &'static str {
        "dbench"
    }

    fn summary(&self) -> &'static str {
        "A file server's system calls, on a disk"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[SECONDS, CLIENTS]
    }

    fn program(&self, settings: &Settings) -> Program {
        let mut dbench = settings.arguments(
            &["--", "dbench", "-c", RECORDING, "-D", "."],
            &[("-t", &SECONDS)],
        );
        dbench.push(settings.value(&CLIENTS).to_string());
        Program::BuiltIn(
            [
                words(&["run"]),
                disk_option(self.scratch_disk(settings)),
                dbench,
            ]
            .concat(),
        )
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::program("dbench", "dbench").and_paths(&[RECORDING])
    }

    fn scratch_disk(&self, settings: &Settings) -> Option<u64> {
        Some(with_room(CLIENT_MEBIBYTES * settings.integer(&CLIENTS)))
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::of(SECONDS, 1))
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        Duration::from_secs(settings.integer(&SECONDS) * 6 / 5 + 1)
    }

    fn read(&self, _settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        // The greatest latency is one sample, too unsteady to judge by.
        let mut metrics = dbench::parse(text)?.for_run("throughput", &["max_latency"])?;
        metrics
            .iter_mut()
            .skip(1)
            .for_each(|metric| metric.informational = true);
        Ok(metrics)
    }
}
