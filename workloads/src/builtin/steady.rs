//! Runs an installed benchmark, and measures only from when it has made its workers.
//!
//! In a run of lab size, loading the program and making those would be a large part of the whole.
//! The benchmark is traced until then, and is left alone from then on.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;

use clap::{Args, value_parser};
use nix::sched::{CloneFlags, unshare};
use nix::sys::ptrace::{self, Options as Trace};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::run::{from_words, succeeded};
use super::supervise::die_with_parent;
use super::{Doing, Meter};

#[derive(Args)]
pub struct Options {
    /// Measure from when the program makes its Nth process or thread
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    from_child: u64,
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
    let mut child = (program.spawn()).doing(format_args!("start {name} under ptrace"))?;
    let parent = Pid::from_raw(child.id() as i32);
    let status = match until_child(parent, options.from_child)? {
        Reached::End(status) => status,
        Reached::Child(last) => meter.measure(|| {
            ptrace::detach(last, None)?;
            ptrace::detach(parent, None)?;
            child.wait()
        })?,
    };
    succeeded(&program, status)
}

enum Reached {
    /// It and its parent are stopped.
    Child(Pid),
    End(ExitStatus),
}

fn until_child(parent: Pid, wanted: u64) -> io::Result<Reached> {
    let (mut made, mut has_started) = (0, false);
    loop {
        let signal = match waitpid(parent, None)? {
            WaitStatus::Exited(_, code) => {
                return Ok(Reached::End(ExitStatus::from_raw(code << 8)));
            }
            WaitStatus::Signaled(_, signal, _) => {
                return Ok(Reached::End(ExitStatus::from_raw(signal as i32)));
            }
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
