//! The built-in probes, each of which repeats one small operation for a fixed time.
//!
//! Switches per operation are computed from a trace of the whole process. A probe therefore does
//! almost nothing except its operation, and reports the total number that it did.

mod affinity;
mod fault;
mod flush;
mod idle_wake;
mod pipe;

use std::hint::black_box;
use std::io;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::options::ParameterArg;
use super::partner::{Exec, fork_and_wait};
use super::supervise::locate;
use super::timing::{self, Timing};
use crate::Parameter;
use crate::parameter::Defaults;

pub const MILLISECONDS: Parameter = Parameter::milliseconds("length of the run", 30);
pub const THREADS: Parameter = Parameter::flag("threads", "threads in place of processes");
pub const CROSS_PERCENT: Parameter = Parameter::integer(
    "cross_percent",
    "share of round trips that go to the other vCPU",
    Defaults { full: 50, lab: 50 },
    0..=100,
);

#[derive(Args)]
pub struct ProbeOptions {
    #[command(subcommand)]
    probe: ProbeCommand,
    #[arg(long, global = true, parameter = MILLISECONDS)]
    milliseconds: u64,
    /// The CPU to run on
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    cpu: u16,
}

#[derive(Args)]
struct PartnerOptions {
    /// The CPU of the partner in round trips between two CPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    other_cpu: u16,
    #[arg(long, values_of = THREADS)]
    threads: bool,
}

#[derive(Subcommand)]
enum ProbeCommand {
    /// A step of integer arithmetic
    Cpu,
    /// A system call that does nothing
    Syscall,
    /// A page fault on fresh memory
    Fault,
    /// A fork of a child that exits at once, and the wait for it
    Fork,
    /// A fork of a child that executes `true`, and the wait for it
    Exec,
    /// Changes of page protection that flush one address, and then the whole TLB
    TlbFlush,
    /// A round trip through pipes on one CPU
    PipeSame(PartnerOptions),
    /// A round trip through pipes between two CPUs
    PipeCross(PartnerOptions),
    /// A short sleep; the latency is how late it ends
    IdleWake,
    /// Round trips through pipes, some of them between two CPUs
    Sweep {
        #[arg(long, parameter = CROSS_PERCENT)]
        cross_percent: u64,
        #[command(flatten)]
        partners: PartnerOptions,
    },
}

pub fn run(options: &ProbeOptions) -> io::Result<String> {
    let length = Duration::from_millis(options.milliseconds);
    affinity::pin(options.cpu)?;
    let round_trips = |partners: &PartnerOptions, cross_percent| {
        if cross_percent > 0 && partners.other_cpu == options.cpu {
            return Err(io::Error::other("--other-cpu must differ from --cpu"));
        }
        pipe::measure(
            length,
            [options.cpu, partners.other_cpu],
            partners.threads,
            cross_percent,
        )
    };
    let timing = match &options.probe {
        ProbeCommand::Cpu => arithmetic(length),
        ProbeCommand::Syscall => timing::measure(length, null_call),
        ProbeCommand::Fault => fault::measure(length),
        ProbeCommand::Fork => timing::measure(length, || fork_and_wait(|| Ok(()))),
        ProbeCommand::Exec => {
            let program = Exec::new(&locate("true")?, &[])?;
            timing::measure(length, || program.run())
        }
        ProbeCommand::TlbFlush => flush::measure(length),
        ProbeCommand::PipeSame(partners) => round_trips(partners, 0),
        ProbeCommand::PipeCross(partners) => round_trips(partners, 100),
        ProbeCommand::IdleWake => idle_wake::measure(length),
        ProbeCommand::Sweep {
            cross_percent,
            partners,
        } => round_trips(partners, *cross_percent as u8),
    }?;
    Ok(format!(
        "probe (built into xptibench)\nlatency: {:.4} ns\nmean: {:.4} ns\noperations: {} in all\nelapsed: {} ms\n",
        timing.median_ns,
        timing.mean_ns,
        timing.operations,
        timing.elapsed.as_millis(),
    ))
}

/// Times Marsaglia's xorshift. Each step depends on the previous one, so steps can be neither
/// skipped nor overlapped.
fn arithmetic(length: Duration) -> io::Result<Timing> {
    let mut state = black_box(1_u64);
    let timing = timing::measure(length, || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        black_box(state);
        Ok(())
    });
    black_box(state);
    timing
}

/// Calls getppid through `syscall`, so that the C library cannot answer from a cache.
pub fn null_call() -> io::Result<()> {
    // SAFETY: getppid takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_getppid) };
    Ok(())
}
