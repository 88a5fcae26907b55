//! Probes: each repeats one small operation, so that a slowdown can be put down to a cause.
//!
//! | Probe | System calls | Page faults | vCPU switches, roughly |
//! |---|---|---|---|
//! | `cpu` | 0 | 0 | 0 |
//! | `syscall` | 1 | 0 | 0 |
//! | `fault` | 1/256 | 1 | 0 |
//! | `fork`, `exec` | a few; tens | tens | 0 |
//! | `tlb-flush` | 4 | 0 | 0 |
//! | `pipe-same` | 4 | 0 | 0 |
//! | `pipe-cross` | 4 | 0 | 2 full ones |
//! | `idle-wake` | 1 | 0 | 2 lazy ones, of which only the one out of idle adds to the latency |
//! | `sweep` | 4 | 0 | 2 for each round trip that crosses |
//!
//! The numbers in the first two columns are exact. Take switches from a trace, never from this table.

use std::time::Duration;

use super::shared::{milliseconds, words};
use crate::reading::figure;
use crate::{
    Better, CostProbe, Kind, Length, Metric, Needs, Output, Parameter, Pinning, Program, ReadError,
    Role, Settings, Workload,
};

const MILLISECONDS: Parameter = milliseconds("length of the run", [5000, 30]);
/// A nap takes a hundred times as long as the other operations.
const NAP_MILLISECONDS: Parameter = milliseconds("length of the run", [5000, 300]);
const THREADS: Parameter = Parameter {
    name: "threads",
    help: "threads in place of processes",
    kind: Kind::Flag,
};
const CROSS_PERCENT: Parameter = Parameter {
    name: "cross_percent",
    help: "share of round trips that go to the other vCPU",
    kind: Kind::Integer {
        full: 50,
        lab: 50,
        least: 0,
        most: 100,
    },
};

pub static CPU: Probe = Probe::plain(
    "probe-cpu",
    Role::Cost(CostProbe::Cpu),
    "A step of integer arithmetic: a control",
);
pub static SYSCALL: Probe = Probe::plain(
    "probe-syscall",
    Role::Cost(CostProbe::Syscall),
    "One system call that does nothing",
);
pub static FAULT: Probe = Probe::plain(
    "probe-fault",
    Role::Cost(CostProbe::Fault),
    "One page fault on fresh memory",
);
pub static FORK: Probe = Probe::plain(
    "probe-fork",
    Role::Probe,
    "One fork of a child that exits at once",
);
pub static EXEC: Probe = Probe::plain(
    "probe-exec",
    Role::Probe,
    "One fork, and an exec of a program that exits at once",
);
pub static TLB_FLUSH: Probe = Probe::plain(
    "probe-tlb-flush",
    Role::Probe,
    "Changes of page protection that flush one address, then the whole TLB",
);
pub static IDLE_WAKE: Probe = Probe {
    parameters: &[NAP_MILLISECONDS],
    ..Probe::plain(
        "probe-idle-wake",
        Role::Cost(CostProbe::IdleWake),
        "How late an idle vCPU wakes from a short sleep",
    )
};
pub static PIPE_SAME: Probe = Probe {
    parameters: &[MILLISECONDS, THREADS],
    ..Probe::plain(
        "probe-pipe-same",
        Role::Cost(CostProbe::PipeSame),
        "A round trip through pipes on one vCPU",
    )
};
pub static PIPE_CROSS: Probe = Probe {
    name: "probe-pipe-cross",
    role: Role::Cost(CostProbe::PipeCross),
    summary: "The same round trip between two vCPUs that share a pCPU",
    parameters: &[MILLISECONDS, THREADS],
    pinning: Pinning::FirstTwoTogether,
};
pub static SWEEP: Probe = Probe {
    name: "probe-sweep",
    role: Role::Probe,
    summary: "A mix of those round trips, in which only the switch rate varies",
    parameters: &[MILLISECONDS, THREADS, CROSS_PERCENT],
    pinning: Pinning::FirstTwoTogether,
};

pub struct Probe {
    name: &'static str,
    role: Role,
    summary: &'static str,
    /// Each is passed as the option of the same name. The first is the length of the run.
    parameters: &'static [Parameter],
    pinning: Pinning,
}

impl Probe {
    const fn plain(name: &'static str, role: Role, summary: &'static str) -> Self {
        Self {
            name,
            role,
            summary,
            parameters: &[MILLISECONDS],
            pinning: Pinning::AsGuest,
        }
    }
}

impl Workload for Probe {
    fn name(&self) -> &'static str {
        self.name
    }

    fn summary(&self) -> &'static str {
        self.summary
    }

    fn role(&self) -> Role {
        self.role
    }

    fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    fn program(&self, settings: &Settings) -> Program {
        let command = words(&["probe", self.name.trim_start_matches("probe-")]);
        Program::BuiltIn([command, settings.options(self.parameters)].concat())
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        match self.name == EXEC.name {
            true => Needs::program("true", "coreutils"),
            false => Needs::default(),
        }
    }

    fn stays_in_user_mode(&self) -> bool {
        self.role == Role::Cost(CostProbe::Cpu)
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        Some(Length::of(self.parameters[0], 20))
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        Duration::from_millis(settings.integer(&self.parameters[0]))
    }

    fn pinning(&self) -> Pinning {
        self.pinning
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let (asked, elapsed) = (
            settings.integer(&self.parameters[0]),
            figure(text, "elapsed:", "ms")?,
        );
        if elapsed < asked as f64 {
            return Err(ReadError::NotDone(format!(
                "the probe ran for {elapsed} ms of {asked}"
            )));
        }
        figure(text, "operations:", "in all")?;
        Ok(vec![
            Metric::new(
                "latency",
                figure(text, "latency:", "ns")?,
                "ns",
                Better::Lower,
            ),
            Metric::new(
                "mean_latency",
                figure(text, "mean:", "ns")?,
                "ns",
                Better::Lower,
            ),
        ])
    }

    fn operations(&self, _settings: &Settings, output: &Output) -> Option<u64> {
        figure(&output.stdout, "operations:", "in all")
            .ok()
            .map(|count| count as u64)
    }
}
