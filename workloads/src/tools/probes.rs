//! Probes. Each repeats one small operation, so that a slowdown can be attributed to a cause.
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
//! The table gives the counts for one operation. Its system calls and page faults are exact, but
//! its switches are not, so take those from a trace.

use std::time::Duration;

use super::Tool;
use super::shared::built_in;
use crate::builtin::probe::{CROSS_PERCENT, MILLISECONDS, THREADS};
use crate::parameter::Length;
use crate::reading::figure;
use crate::workload::{Invocation, Settings, args};
use crate::{CostProbe, Metric, Needs, Parameter, Pinning, ReadError, Role, Workload};

pub(super) const TOOL: Tool = Tool {
    workloads: &[
        Workload {
            name: "probe-cpu",
            summary: "A step of integer arithmetic: a control",
            role: Role::Cost(CostProbe::Cpu),
            stays_in_user_mode: true,
            ..PROBE
        },
        Workload {
            name: "probe-syscall",
            summary: "One system call that does nothing",
            role: Role::Cost(CostProbe::Syscall),
            ..PROBE
        },
        Workload {
            name: "probe-fault",
            summary: "One page fault on fresh memory",
            role: Role::Cost(CostProbe::Fault),
            ..PROBE
        },
        Workload {
            name: "probe-fork",
            summary: "One fork of a child that exits at once",
            ..PROBE
        },
        Workload {
            name: "probe-exec",
            summary: "One fork, and an exec of a program that exits at once",
            invocation: |settings| Invocation {
                needs: Needs::program("true", "coreutils"),
                ..invocation(settings)
            },
            ..PROBE
        },
        Workload {
            name: "probe-tlb-flush",
            summary: "Changes of page protection that flush one address, then the whole TLB",
            ..PROBE
        },
        Workload {
            name: "probe-pipe-same",
            summary: "A round trip through pipes on one vCPU",
            role: Role::Cost(CostProbe::PipeSame),
            parameters: &[MILLISECONDS, THREADS],
            ..PROBE
        },
        Workload {
            name: "probe-pipe-cross",
            summary: "A round trip through pipes between two vCPUs that share a pCPU",
            role: Role::Cost(CostProbe::PipeCross),
            parameters: &[MILLISECONDS, THREADS],
            pinning: Pinning::FirstTwoTogether,
            ..PROBE
        },
        Workload {
            name: "probe-idle-wake",
            summary: "How late an idle vCPU wakes from a short sleep",
            role: Role::Cost(CostProbe::IdleWake),
            parameters: &[
                // A sleep takes a hundred times as long as the other probes' operations.
                Parameter::milliseconds("length of the run", 300),
                // Plans that lack this parameter slept for a constant time, so their results are
                // not pooled with later ones.
                Parameter::choice("sleeps", "how the length of a sleep is chosen", &["random"]),
            ],
            ..PROBE
        },
        Workload {
            name: "probe-sweep",
            summary: "A mix of both kinds of round trip, in which only the switch rate varies",
            parameters: &[MILLISECONDS, THREADS, CROSS_PERCENT],
            pinning: Pinning::FirstTwoTogether,
            ..PROBE
        },
    ],
    parsers: &[],
};

/// The first parameter of every probe is the length of the run.
const PROBE: Workload = Workload {
    parameters: &[MILLISECONDS],
    role: Role::Probe,
    is_built_in: true,
    invocation,
    read,
    operations: |_, text| Some(figure(text, "operations:", "in all").ok()? as u64),
    ..Workload::DEFAULT
};

fn invocation(settings: &Settings) -> Invocation {
    let command = args!["probe", settings.workload.name.trim_start_matches("probe-")];
    let duration = Duration::from_millis(settings.integer(MILLISECONDS));
    Invocation {
        length: Some(Length::with_minimum(settings.workload.parameters[0], 20)),
        ..built_in(settings, command, 0, duration)
    }
}

fn read(settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
    let asked = settings.integer(MILLISECONDS);
    let elapsed = figure(text, "elapsed:", "ms")?;
    if elapsed < asked as f64 {
        return Err(ReadError::NotDone(format!(
            "the probe ran for {elapsed} ms of {asked}"
        )));
    }
    figure(text, "operations:", "in all")?;
    Ok(vec![
        Metric::time("latency", figure(text, "latency:", "ns")?, "ns"),
        Metric::time("mean_latency", figure(text, "mean:", "ns")?, "ns"),
    ])
}
