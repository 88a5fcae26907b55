//! The internal command `steady`, which runs an installed benchmark and measures it only from when
//! it has created its workers until it exits.
//!
//! In a short lab run, loading the program, creating workers and tearing down address spaces would
//! be a large and noisy part of the total. ptrace stops the benchmark at the two ends of the
//! window, and at no system call between them.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use clap::{Args, value_parser};
use nix::sched::{CloneFlags, unshare};
use nix::sys::ptrace::{self, Options as Trace};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::supervise::check_status;
use super::{IoContext, Meter};
use crate::process::{die_with_parent, from_words, pid_of};

/// The kernel processes RCU callbacks and vmstat counters up to a second late, on every vCPU that
/// has any pending.
const SETTLE: Duration = Duration::from_millis(2200);

#[derive(Args)]
pub struct SteadyOptions {
    #[command(flatten)]
    window: Window,
    /// Give the program System V message queues of this size, where that is allowed
    #[arg(long, value_name = "BYTES")]
    queue_bytes: Option<u32>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    program: Vec<String>,
}

// The part of a program's run that is measured.
#[derive(Args)]
pub struct Window {
    /// Measure from when the program makes its Nth process or thread
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    from_child: u64,
    /// End the measurement when that process exits, not when the program does
    #[arg(long)]
    until_it_exits: bool,
    /// Pause the program first, until the kernel has finished the deferred work from its start-up
    #[arg(long)]
    settle: bool,
}

impl Window {
    /// The lifetime of the program's `nth` process or thread.
    pub fn of_child(nth: u64) -> Self {
        Self {
            from_child: nth,
            until_it_exits: true,
            settle: false,
        }
    }
}

pub fn run(options: &SteadyOptions, meter: &mut Meter) -> io::Result<String> {
    // An IPC namespace limits the change to this run. Without root, the queue size is left
    // unchanged.
    if let Some(bytes) = options.queue_bytes
        && unshare(CloneFlags::CLONE_NEWIPC).is_ok()
    {
        let _ = std::fs::write("/proc/sys/kernel/msgmnb", bytes.to_string());
    }
    measure(from_words(&options.program)?, &options.window, meter)
}

/// The program inherits stdout and stderr, so its output is the same as when it runs by itself.
pub fn measure(mut program: Command, window: &Window, meter: &mut Meter) -> io::Result<String> {
    die_with_parent(&mut program, Signal::SIGKILL);
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe { program.pre_exec(|| Ok(ptrace::traceme()?)) };
    let name = program.get_program().display().to_string();
    let mut child = (program.spawn()).context(format_args!("start {name} under ptrace"))?;
    let parent = pid_of(&child);
    let status = match until_child(parent, window.from_child)? {
        TraceResult::End(status) => status,
        TraceResult::Child(last) => {
            let (watched, other) = if window.until_it_exits {
                (last, parent)
            } else {
                (parent, last)
            };
            ptrace::setoptions(watched, Trace::PTRACE_O_TRACEEXIT)?;
            if window.settle {
                std::thread::sleep(SETTLE);
            }
            let killed = meter.measure(|| {
                ptrace::detach(other, None)?;
                until_exit(watched)
            })?;
            match killed {
                Some(status) if watched == parent => status,
                _ => {
                    // An error means that the task has been killed, which the program's exit status
                    // will show.
                    let _ = ptrace::detach(watched, None);
                    child.wait()?
                }
            }
        }
    };
    check_status(&program, status)
}

enum TraceResult {
    /// The requested child exists, and both it and its parent are stopped.
    Child(Pid),
    End(ExitStatus),
}

/// Resumes a stopped task until it is about to exit. Returns its exit status only if SIGKILL ended
/// it without that stop.
fn until_exit(task: Pid) -> io::Result<Option<ExitStatus>> {
    let mut signal = None;
    loop {
        ptrace::cont(task, signal)?;
        signal = match waitpid(task, Some(WaitPidFlag::__WALL))? {
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXIT) => return Ok(None),
            WaitStatus::Stopped(_, signal) => Some(signal),
            other => match exit_status(other) {
                None => None,
                status => return Ok(status),
            },
        };
    }
}

fn exit_status(status: WaitStatus) -> Option<ExitStatus> {
    match status {
        WaitStatus::Exited(_, code) => Some(ExitStatus::from_raw(code << 8)),
        WaitStatus::Signaled(_, signal, _) => Some(ExitStatus::from_raw(signal as i32)),
        _ => None,
    }
}

fn until_child(parent: Pid, wanted: u64) -> io::Result<TraceResult> {
    let (mut made, mut has_started) = (0, false);
    loop {
        let status = waitpid(parent, None)?;
        if let Some(status) = exit_status(status) {
            return Ok(TraceResult::End(status));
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
                    return Ok(TraceResult::Child(child));
                }
                ptrace::detach(child, None)?;
                None
            }
            _ => None,
        };
        ptrace::cont(parent, signal)?;
    }
}
