//! Probes: one small operation, repeated for a fixed time.
//!
//! Switches per operation are worked out from a trace of the whole process, so a probe does next
//! to nothing but its operation, and reports how many it did in all.

mod affinity;
mod fault;
mod flush;
mod pipe;

use std::hint::black_box;
use std::io;
use std::time::Duration;

use clap::{Args, Subcommand, value_parser};

use super::partner::{Exec, fork_and_wait};
use super::supervise::locate;
use super::timing::{self, Timing};

/// Longer than the 100 us below which Linux does not program Xen's timer, and than the way into
/// idle, so that the vCPU really blocks.
const NAP: Duration = Duration::from_micros(250);

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    probe: Probe,
    /// Length of the run
    #[arg(long, global = true, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u64).range(10..=3_600_000))]
    milliseconds: u64,
    /// The CPU to run on
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    cpu: u16,
}

#[derive(Args)]
struct Partners {
    /// The CPU of the partner that does not share ours
    #[arg(long, value_name = "N", default_value_t = 1)]
    other_cpu: u16,
    /// Make partners threads, not processes
    #[arg(long)]
    threads: bool,
}

#[derive(Subcommand)]
enum Probe {
    /// A step of integer arithmetic
    Cpu,
    /// A system call that does nothing
    Syscall,
    /// A page fault on fresh memory
    Fault,
    /// A fork of a child that exits at once, and the wait for it
    Fork,
    /// The same, with a child that executes `true`
    Exec,
    /// Changes of page protection that flush one address, and then the whole TLB
    TlbFlush,
    /// A round trip through pipes on one CPU
    PipeSame(Partners),
    /// A round trip through pipes between two CPUs
    PipeCross(Partners),
    /// A short sleep; the latency is how late it ends
    IdleWake,
    /// Round trips through pipes, some of them between two CPUs
    Sweep {
        /// The share that goes to the other CPU
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u8).range(..=100))]
        cross_percent: u8,
        #[command(flatten)]
        partners: Partners,
    },
}

pub fn run(options: &Options) -> io::Result<String> {
    let length = Duration::from_millis(options.milliseconds);
    affinity::pin(options.cpu)?;
    let round_trips = |partners: &Partners, cross_percent| {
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
        Probe::Cpu => arithmetic(length),
        Probe::Syscall => timing::measure(length, null_call),
        Probe::Fault => fault::measure(length),
        Probe::Fork => timing::measure(length, || fork_and_wait(|| Ok(()))),
        Probe::Exec => {
            let program = Exec::new(&locate("true")?, &[])?;
            timing::measure(length, || program.run())
        }
        Probe::TlbFlush => flush::measure(length),
        Probe::PipeSame(partners) => round_trips(partners, 0),
        Probe::PipeCross(partners) => round_trips(partners, 100),
        Probe::IdleWake => naps(length),
        Probe::Sweep {
            cross_percent,
            partners,
        } => round_trips(partners, *cross_percent),
    }?;
    Ok(format!(
        "probe (built into xptibench)\nlatency: {:.4} ns\nmean: {:.4} ns\noperations: {} in all\nelapsed: {} ms\n",
        timing.median_ns,
        timing.mean_ns,
        timing.operations,
        timing.elapsed.as_millis(),
    ))
}

/// Marsaglia's xorshift. Each step needs the last, so steps can be neither skipped nor overlapped.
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

/// Through `syscall`, so that no C library can answer from a cache.
pub fn null_call() -> io::Result<()> {
    // SAFETY: getppid takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_getppid) };
    Ok(())
}

fn naps(length: Duration) -> io::Result<Timing> {
    // By default Linux may end a sleep 50 us late, to gather timers.
    // SAFETY: this option takes one integer and changes only this thread's timer slack.
    if unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut timing = timing::measure(length, || {
        std::thread::sleep(NAP);
        Ok(())
    })?;
    timing.median_ns -= NAP.as_nanos() as f64;
    timing.mean_ns -= NAP.as_nanos() as f64;
    Ok(timing)
}
