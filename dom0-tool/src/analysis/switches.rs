//! Switch rates, and switches per unit of work.

use serde::Serialize;
use xptibench_workloads::Better;

use super::Subject;
use crate::dataset::{Counts, Sample};

/// Which switches are meant. They are never mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Counter {
    #[serde(rename = "guest_switch_rate")]
    Guest,
    #[serde(rename = "host_switch_rate")]
    Host,
    #[serde(rename = "task_switch_rate")]
    Task,
}

impl Counter {
    pub(super) const ALL: [Self; 3] = [Self::Guest, Self::Host, Self::Task];

    pub fn count(self, counts: &Counts) -> Option<u64> {
        match self {
            Self::Guest => counts.guest_switches,
            Self::Host => counts.host_switches,
            Self::Task => counts.task_switches,
        }
    }
}

/// One side's switches, over the runs in which they were counted.
#[derive(Clone, Copy, Debug)]
pub struct Switches {
    pub per_second: Option<f64>,
    /// For each [`Subject::unit_of_work`].
    pub per_work: Option<f64>,
}

/// How a workload tells the amount of work that a run did. A bare latency does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work<'a> {
    /// It counts its operations.
    Counted,
    /// Every run does the same, and is timed.
    Fixed,
    /// Its metric is so many of these a second.
    Rate(&'a str),
}

impl<'a> Subject<'a> {
    pub(super) fn work(&self) -> Option<Work<'a>> {
        if self.counts_operations {
            Some(Work::Counted)
        } else if self.better == Better::Higher {
            self.unit.strip_suffix("/s").map(Work::Rate)
        } else {
            (self.metric == "time").then_some(Work::Fixed)
        }
    }

    pub fn unit_of_work(&self) -> Option<&'a str> {
        self.work().map(|work| match work {
            Work::Counted | Work::Rate("ops" | "bogo ops") => "op",
            Work::Fixed => "run",
            Work::Rate("requests") => "request",
            Work::Rate(other) => other,
        })
    }
}

impl Work<'_> {
    pub(super) fn done(self, value: f64, seconds: f64, operations: Option<f64>) -> Option<f64> {
        match self {
            Self::Counted => operations,
            Self::Fixed => Some(1.0),
            Self::Rate(_) => Some(value * seconds),
        }
    }
}

/// The sum of the first figures over the sum of the second.
pub(super) fn pooled(runs: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (above, below) = runs.fold((0.0, 0.0), |sum, run| (sum.0 + run.0, sum.1 + run.1));
    Some(above / below).filter(|ratio| ratio.is_finite())
}

impl Switches {
    pub(super) fn new<'a>(
        counter: Counter,
        subject: &Subject,
        samples: impl Iterator<Item = &'a Sample> + Clone,
    ) -> Self {
        let runs = samples.filter_map(|sample| {
            let seconds = sample.counts.seconds.filter(|seconds| *seconds > 0.0)?;
            Some((counter.count(&sample.counts)? as f64, seconds, sample))
        });
        let per_work = |work: Work| {
            pooled(runs.clone().filter_map(|(count, seconds, sample)| {
                Some((
                    count,
                    work.done(sample.value, seconds, sample.counts.operations)?,
                ))
            }))
        };
        Self {
            per_work: subject.work().and_then(per_work),
            per_second: pooled(runs.map(|(count, seconds, _)| (count, seconds))),
        }
    }
}

pub(super) fn dom0_share<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<f64> {
    pooled(samples.filter_map(|Sample { counts, .. }| {
        Some((counts.dom0_switches? as f64, counts.host_switches? as f64))
    }))
}
