//! The measured window of a run, which excludes set-up such as starting a server or making a file
//! system.

use std::fmt;

use serde::{Deserialize, Serialize};
use xptibench_lab_plugin::Mark;

use crate::labels::SPAN_LABEL;
use crate::{CpuTime, Output, Usage};

/// One instant, as read from both the TSC and the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub tsc: u64,
    /// `CLOCK_MONOTONIC_RAW`.
    pub nanos: u64,
}

impl Moment {
    /// Reads the clocks at the start or end of a window, and signals that point to the lab's QEMU
    /// plugin.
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

/// Printed as `xptibench-span START_TSC START_NANOS END_TSC END_NANOS [TASK_SWITCHES [USER SYSTEM STEAL]]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: Moment,
    pub end: Moment,
    pub usage: Usage,
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, end, usage } = self;
        write!(
            f,
            "{SPAN_LABEL} {} {} {} {}",
            start.tsc, start.nanos, end.tsc, end.nanos
        )?;
        let cpu = usage.cpu.map(|it| [it.user, it.system, it.steal]);
        let counts = (usage.task_switches.iter())
            .flat_map(|it| [it].into_iter().chain(cpu.iter().flatten()));
        counts
            .into_iter()
            .try_for_each(|count| write!(f, " {count}"))
    }
}

impl Output {
    /// Returns the measured window that the run printed. If there is none, the window is the whole
    /// run.
    ///
    /// A client guest prints no span, so the times are always from the measured guest's clocks.
    pub fn span(&self) -> Option<Span> {
        let mut lines = self.stdout.lines();
        let figures = lines.find_map(|line| line.strip_prefix(SPAN_LABEL))?;
        let figures: Option<Vec<u64>> = figures
            .split_whitespace()
            .map(|word| word.parse().ok())
            .collect();
        let figures = figures?;
        let (&[a, b, c, d], counts) = figures.split_first_chunk()?;
        let cpu = match *counts {
            [] | [_] => None,
            [_, user, system, steal] => Some(CpuTime {
                user,
                system,
                steal,
            }),
            _ => return None,
        };
        let usage = Usage {
            task_switches: counts.first().copied(),
            cpu,
        };
        let [start, end] = [(a, b), (c, d)].map(|(tsc, nanos)| Moment { tsc, nanos });
        (start.tsc < end.tsc && start.nanos < end.nanos).then_some(Span { start, end, usage })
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
            usage: Usage {
                task_switches: Some(9),
                cpu: Some(CpuTime {
                    user: 1,
                    system: 2,
                    steal: 3,
                }),
            },
        };
        assert_eq!(read(&format!("before\n{span}\nafter\n")), Some(span));
    }

    #[test]
    fn a_broken_span_is_none() {
        for figures in ["1 2 3", "1 2 3 4 5 6", "3 2 1 4", "1 4 3 2", "1 2 x 4"] {
            assert_eq!(read(&format!("{SPAN_LABEL} {figures}")), None, "{figures}");
        }
    }
}
