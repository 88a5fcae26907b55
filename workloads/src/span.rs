//! The measured part of a run, which leaves out starting a server or making a file system.

use std::fmt;

use serde::{Deserialize, Serialize};
use xptibench_lab_plugin::Mark;

use crate::Output;

pub(crate) const LABEL: &str = "xptibench-span";

/// One instant on the two clocks that the agent reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub tsc: u64,
    /// `CLOCK_MONOTONIC_RAW`.
    pub nanos: u64,
}

impl Moment {
    /// One end of a window, which the lab's plugin is shown too.
    pub fn marked(mark: Mark) -> Self {
        let now = Self::now();
        mark.execute();
        now
    }

    pub fn now() -> Self {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is a valid place to write to, and RDTSC touches no memory.
        let tsc = unsafe {
            libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &raw mut time);
            std::arch::x86_64::_rdtsc()
        };
        Self {
            tsc,
            nanos: time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64,
        }
    }
}

/// Linux's count of its own context switches since it booted.
pub fn task_switches() -> Option<u64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    stat.lines()
        .find_map(|line| line.strip_prefix("ctxt ")?.parse().ok())
}

/// Printed as `xptibench-span START_TSC START_NANOS END_TSC END_NANOS [TASK_SWITCHES]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: Moment,
    pub end: Moment,
    pub task_switches: Option<u64>,
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            start,
            end,
            task_switches,
        } = self;
        write!(
            f,
            "{LABEL} {} {} {} {}",
            start.tsc, start.nanos, end.tsc, end.nanos
        )?;
        task_switches.map_or(Ok(()), |count| write!(f, " {count}"))
    }
}

impl Output {
    /// The part of the run to cut counters to. With `None`, take the whole run.
    ///
    /// A peer prints no span, so this is always on the measured guest's clocks.
    pub fn span(&self) -> Option<Span> {
        let mut lines = self.stdout.lines();
        let figures = lines.find_map(|line| line.strip_prefix(LABEL))?;
        let figures: Option<Vec<u64>> = figures
            .split_whitespace()
            .map(|word| word.parse().ok())
            .collect();
        let (clocks, task_switches) = match figures?[..] {
            [a, b, c, d] => ([(a, b), (c, d)], None),
            [a, b, c, d, count] => ([(a, b), (c, d)], Some(count)),
            _ => return None,
        };
        let [start, end] = clocks.map(|(tsc, nanos)| Moment { tsc, nanos });
        (start.tsc < end.tsc && start.nanos < end.nanos).then_some(Span {
            start,
            end,
            task_switches,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stdout: &str) -> Option<Span> {
        Output {
            stdout: stdout.to_owned(),
            ..Output::default()
        }
        .span()
    }

    #[test]
    fn a_printed_span_is_read_back() {
        let start = Moment { tsc: 1, nanos: 2 };
        let span = Span {
            start,
            end: Moment {
                tsc: u64::MAX,
                nanos: 4,
            },
            task_switches: Some(9),
        };
        assert_eq!(read(&format!("before\n{span}\nafter\n")), Some(span));
    }

    #[test]
    fn a_broken_span_is_none() {
        for figures in ["1 2 3", "1 2 3 4 5 6", "3 2 1 4", "1 4 3 2", "1 2 x 4"] {
            assert_eq!(read(&format!("{LABEL} {figures}")), None, "{figures}");
        }
    }
}
