//! Runs an installed benchmark, and measures only from when it has made its workers until it exits.
//!
//! In a run of lab size, loading the program, making workers and tearing address spaces down would
//! be a large part of the whole, and the noisiest. ptrace stops the benchmark at those two moments,
//! and at no system call between them.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::time::Duration;

use clap::{Args, value_parser};
use nix::sched::{CloneFlags, unshare};
use nix::sys::ptrace::{self, Options as Trace};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::run::succeeded;
use super::{IoContext, Meter};
use crate::process::{die_with_parent, from_words, pid_of};

/// RCU callbacks and vmstat's counters are seen to up to a second later, on every vCPU that has any.
const SETTLE: Duration = Duration::from_millis(2200);

#[derive(Args)]
pub struct Options {
    /// Measure from when the program makes its Nth process or thread
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    from_child: u64,
    /// Measure until that one exits, and not until the program does
    #[arg(long)]
    until_it_exits: bool,
    /// Hold the program still first, until the kernel has done the work that its start put off
    #[arg(long)]
    settle: bool,
    /// Give the program System V message queues of this size, where that is allowed
    #[arg(long, value_name = "BYTES")]
    queue_bytes: Option<u32>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    program: Vec<String>,
}

/// The program's streams stay ours, so that they read as they do without this.
pub fn run(options: &Options, meter: &mut Meter) -> io::Result<String> {
    // A namespace keeps that from all other processes. Without root, the queues stay as they are.
    if let Some(bytes) = options.queue_bytes
        && unshare(CloneFlags::CLONE_NEWIPC).is_ok()
    {
        let _ = std::fs::write("/proc/sys/kernel/msgmnb", bytes.to_string());
    }
    let mut program = from_words(&options.program)?;
    die_with_parent(&mut program, Signal::SIGKILL);
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe { program.pre_exec(|| Ok(ptrace::traceme()?)) };
    let name = program.get_program().display().to_string();
    let mut child = (program.spawn()).context(format_args!("start {name} under ptrace"))?;
    let parent = pid_of(&child);
    let status = match until_child(parent, options.from_child)? {
        Reached::End(status) => status,
        Reached::Child(last) => {
            let (watched, other) = if options.until_it_exits {
                (last, parent)
            } else {
                (parent, last)
            };
            ptrace::setoptions(watched, Trace::PTRACE_O_TRACEEXIT)?;
            if options.settle {
                std::thread::sleep(SETTLE);
            }
            let has_gone = meter.measure(|| {
                ptrace::detach(other, None)?;
                until_exit(watched)
            })?;
            match has_gone {
                Some(status) if watched == parent => status,
                _ => {
                    // An error means that it was killed meanwhile, which the program's status shows.
                    let _ = ptrace::detach(watched, None);
                    child.wait()?
                }
            }
        }
    };
    succeeded(&program, status)
}

enum Reached {
    /// It and its parent are stopped.
    Child(Pid),
    End(ExitStatus),
}

/// Lets a stopped task run until it is about to exit. Gives its status if SIGKILL took it past that.
fn until_exit(task: Pid) -> io::Result<Option<ExitStatus>> {
    let mut signal = None;
    loop {
        ptrace::cont(task, signal)?;
        signal = match waitpid(task, Some(WaitPidFlag::__WALL))? {
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXIT) => return Ok(None),
            WaitStatus::Stopped(_, signal) => Some(signal),
            other => match ending(other) {
                None => None,
                status => return Ok(status),
            },
        };
    }
}

fn ending(status: WaitStatus) -> Option<ExitStatus> {
    match status {
        WaitStatus::Exited(_, code) => Some(ExitStatus::from_raw(code << 8)),
        WaitStatus::Signaled(_, signal, _) => Some(ExitStatus::from_raw(signal as i32)),
        _ => None,
    }
}

fn until_child(parent: Pid, wanted: u64) -> io::Result<Reached> {
    let (mut made, mut has_started) = (0, false);
    loop {
        let status = waitpid(parent, None)?;
        if let Some(status) = ending(status) {
            return Ok(Reached::End(status));
        }
        let signal = match status {
            // The SIGTRAP that follows exec.
            WaitStatus::Stopped(..) if !has_started => {
                has_started = true;
                let events = Trace::PTRACE_O_TRACEFORK
                    | Trace::PTRACE_O_TRACECLONE
                    | Trace::PTRACE_O_TRACEEXEC;
                ptrace::setoptions(parent, events)?;
                None
            }
            WaitStatus::Stopped(_, signal) => Some(signal),
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_CLONE) => {
                let child = Pid::from_raw(ptrace::getevent(parent)? as i32);
                waitpid(child, Some(WaitPidFlag::__WALL))?;
                made += 1;
                if made == wanted {
                    return Ok(Reached::Child(child));
                }
                ptrace::detach(child, None)?;
                None
            }
            _ => None,
        };
        ptrace::cont(parent, signal)?;
    }
}
