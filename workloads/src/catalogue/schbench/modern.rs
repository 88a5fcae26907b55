//! schbench as it is since 2023, when a woken worker began to serve a request.
//!
//! It measures something else than the 2018 algorithm, so the two share no metric's name.

use std::time::Duration;

use super::output::Run;
use super::{check_p99, percentiles};
use crate::catalogue::shared::{seconds, words};
use crate::{Better, Kind, Length, Metric, Parameter, Program, ReadError, Settings, Workload};

const OPTIONS: [Parameter; 6] = [
    Parameter::integer(
        "message_threads",
        "threads that wake the workers",
        [1, 1],
        1..=256,
    ),
    Parameter::integer(
        "threads",
        "workers for each message thread; 0 makes one worker for each vCPU",
        [0, 4],
        0..=1024,
    ),
    Parameter::integer(
        "cache_footprint",
        "KiB that a worker computes on",
        [256, 4],
        1..=16_384,
    ),
    Parameter::integer(
        "operations",
        "matrix products in a request",
        [5, 5],
        0..=1000,
    ),
    Parameter::integer(
        "sleep_usec",
        "microseconds of sleep in a request",
        [100, 100],
        0..=10_000_000,
    ),
    Parameter {
        name: "no_locking",
        help: "compute without the vCPU's lock",
        kind: Kind::Flag,
    },
];

/// Plans of the first release lack it, and so describe other work and are not pooled with these.
const SUMS: Parameter = Parameter {
    name: "sums",
    help: "where a product's partial sums go, as in schbench",
    kind: Kind::Choice(&["memory"]),
};

pub fn is_outdated(workload: &str, settings: &Settings) -> bool {
    workload == Schbench2023.name() && !settings.0.contains_key(SUMS.name)
}

pub struct Schbench2023;

impl Workload for Schbench2023 {
    fn name(&self) -> &'static str {
        "schbench-2023"
    }

    fn summary(&self) -> &'static str {
        "Wake-up and request latency, by today's algorithm"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[
            Parameter::SECONDS,
            OPTIONS[0],
            OPTIONS[1],
            OPTIONS[2],
            OPTIONS[3],
            OPTIONS[4],
            OPTIONS[5],
            SUMS,
        ]
    }

    fn program(&self, settings: &Settings) -> Program {
        let runtime = settings.arguments(&[], &[("--runtime", &Parameter::SECONDS)]);
        Program::BuiltIn(
            [
                words(&["schbench-2023"]),
                runtime,
                settings.options(&OPTIONS),
            ]
            .concat(),
        )
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::SECONDS)
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        seconds(settings)
    }

    fn is_artefact_of_shared_pcpu(&self, _settings: &Settings, metric: &str) -> bool {
        super::is_a_wait(metric)
    }

    fn read(&self, _settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let run = Run::parse(text)?;
        let (wakeups, samples) = super::counted_block(&run)?;
        let mut metrics = percentiles(wakeups, samples);
        check_p99(&metrics, samples, "`cache_footprint` and `operations`")?;
        metrics.extend(
            run.blocks
                .iter()
                .skip(1)
                .flat_map(|block| percentiles(block, block.samples.unwrap_or(0))),
        );
        let rate = run
            .average_rps
            .ok_or_else(|| ReadError::Missing("`average rps` line".to_owned()))?;
        metrics.push(Metric::new(
            "average_rps",
            rate,
            "requests/s",
            Better::Higher,
        ));
        Ok(metrics)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Job, Size};

    #[test]
    fn the_first_releases_requests_are_never_taken_for_todays() {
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
