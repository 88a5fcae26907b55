//! Runs one command until it exits or reaches its deadline, and leaves none of its processes
//! behind.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use xptibench_lab_plugin::Mark;
use xptibench_workloads::process::{self, pid_of};
use xptibench_workloads::{Capture, Moment, Output, Program, Usage};

use crate::protocol::{OUTPUT_LIMIT, Outcome, Task};

/// How long to wait for killed processes to exit.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a built-in command has to stop its process groups and print their output.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

enum TaskEvent {
    /// The command exited at this moment. There is no exit code if a signal ended it.
    Reaped(Option<i32>, Moment),
    Cancelled,
}

/// The channel through which [`cancel`] interrupts the running command.
static RUNNING: Mutex<Option<mpsc::Sender<TaskEvent>>> = Mutex::new(None);

fn replace_running(new: Option<mpsc::Sender<TaskEvent>>) -> Option<mpsc::Sender<TaskEvent>> {
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::replace(&mut running, new)
}

/// Interrupts a call to [`execute`] in another thread.
pub fn cancel() {
    if let Some(running) = replace_running(None) {
        // An error means that the command has just exited.
        let _ = running.send(TaskEvent::Cancelled);
    }
}

/// Whether the kernel started this process as init. A container's first process has another name.
pub fn is_init() -> bool {
    let name = std::env::args_os().next();
    std::process::id() == 1 && name.is_some_and(|name| name == "/init")
}

/// Runs a task, and returns its output and timing.
pub fn execute(task: &Task) -> io::Result<Outcome> {
    run(task, is_init())
}

/// Runs a task from the PID 1 of a private namespace. Afterwards it kills every other process and
/// empties /tmp.
pub(crate) fn execute_as_init(task: &Task) -> io::Result<Outcome> {
    run(task, true)
}

fn run(task: &Task, is_init: bool) -> io::Result<Outcome> {
    let mut command = command(&task.program)?;
    // Start the reader threads first, so that creating them is outside the measured window.
    let (stdout, stdout_pipe) = Capture::start(OUTPUT_LIMIT / 2, OUTPUT_LIMIT / 2)?;
    let (stderr, stderr_pipe) = Capture::start(OUTPUT_LIMIT / 2, OUTPUT_LIMIT / 2)?;
    command
        .envs(&task.environment)
        .stdout(stdout_pipe)
        .stderr(stderr_pipe);
    let mut watchdog = (!is_init).then(watchdog).transpose()?;
    let group = watchdog.as_ref().map(|watchdog| watchdog.id() as i32);
    command.process_group(group.unwrap_or(0));

    let before = Usage::now();
    let start = Moment::marked(Mark::Spawned);
    let pid = pid_of(&process::spawn(&mut command)?);
    // The command holds the write ends of the pipes.
    drop(command);

    let group = group.map_or(pid, Pid::from_raw);
    let (reaped, events) = mpsc::channel();
    replace_running(Some(reaped.clone()));
    thread::spawn(move || reap(pid, is_init, &reaped));
    let event = events.recv_timeout(task.deadline).ok();
    replace_running(None);
    let usage = Usage::now().since(before);
    let needs_sigterm = match event {
        None => true,
        // A cancelled command's output is not needed, and PID 1 can kill every process directly.
        Some(TaskEvent::Cancelled) => !is_init,
        Some(TaskEvent::Reaped(..)) => false,
    };
    if needs_sigterm && matches!(task.program, Program::BuiltIn(_)) {
        let _ = killpg(group, Signal::SIGTERM);
        let _ = events.recv_timeout(STOP_TIMEOUT);
    }
    // An error here means that nothing was left to kill.
    let _ = killpg(group, Signal::SIGKILL);
    watchdog.as_mut().map(Child::wait).transpose()?;
    if is_init {
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    }
    // The reaper drops the sender when it has no child left. Until then it could reap the next
    // task's process.
    while events.recv_timeout(KILL_TIMEOUT).is_ok() {}
    if is_init {
        // A mount point that a workload left there cannot be removed, but the result is still
        // valid.
        let _ = empty(Path::new("/tmp"));
    }

    let (status, end) = match event {
        Some(TaskEvent::Reaped(status, end)) => (status, end),
        _ => (None, Moment::now()),
    };
    Ok(Outcome {
        output: Output {
            stdout: stdout.finish().into_text(),
            stderr: stderr.finish().into_text(),
            status,
            elapsed: Duration::from_nanos(end.nanos - start.nanos),
        },
        timed_out: event.is_none(),
        start,
        end,
        usage,
    })
}

fn command(program: &Program) -> io::Result<Command> {
    let mut command = match program {
        Program::Installed(words) => process::from_words(words)?,
        Program::BuiltIn(arguments) => {
            let mut command = process::command(std::env::current_exe()?);
            command.arg("builtin").args(arguments);
            command
        }
    };
    command.current_dir(std::env::temp_dir());
    Ok(command)
}

/// Starts a shell that leads the command's process group, and kills the group if this process dies.
/// Otherwise a workload would outlive a killed run and compete with the next one.
fn watchdog() -> io::Result<Child> {
    let grace = STOP_TIMEOUT.as_secs();
    let script = format!("trap '' TERM; read _; kill 0; sleep {grace}; kill -9 0");
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &script]).stdin(Stdio::piped());
    shell
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// Reports the exit of `pid`. As PID 1, it also reaps every orphan.
fn reap(pid: Pid, is_init: bool, reaped: &mpsc::Sender<TaskEvent>) {
    let awaited = (!is_init).then_some(pid);
    loop {
        let code = match waitpid(awaited, None) {
            Ok(WaitStatus::Exited(ended, code)) if ended == pid => Some(code),
            Ok(WaitStatus::Signaled(ended, ..)) if ended == pid => None,
            Ok(_) | Err(Errno::EINTR) => continue,
            Err(_) => return,
        };
        let _ = reaped.send(TaskEvent::Reaped(code, Moment::marked(Mark::Reaped)));
    }
}

/// Removes everything in `folder`, so that the next run does not find this run's files.
fn empty(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| match entry? {
        entry if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path()),
        entry => fs::remove_file(entry.path()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, deadline: Duration) -> Outcome {
        let program = Program::Installed(vec!["sh".into(), "-c".into(), script.into()]);
        execute(&Task::new(program, deadline)).unwrap()
    }

    const AMPLE: Duration = Duration::from_secs(120);

    #[test]
    fn returns_both_streams_and_the_status() {
        let outcome = shell("echo out; echo err >&2; exit 7", AMPLE);
        assert_eq!(outcome.output.stdout, "out\n");
        assert_eq!(outcome.output.stderr, "err\n");
        assert_eq!(outcome.output.status, Some(7));
        assert!(!outcome.timed_out);
        assert!(outcome.start.nanos < outcome.end.nanos);
    }

    #[test]
    fn stops_a_command_at_its_deadline() {
        let outcome = shell("sleep 1000 & wait", Duration::from_millis(100));
        assert!(outcome.timed_out);
        assert_eq!(outcome.output.status, None);
    }

    #[test]
    fn keeps_both_ends_of_a_flood() {
        let stdout = shell("echo first; seq 500000; echo last", AMPLE)
            .output
            .stdout;
        assert!(stdout.len() < OUTPUT_LIMIT + 100);
        assert!(stdout.starts_with("first\n") && stdout.ends_with("\nlast\n"));
        assert!(stdout.contains("bytes left out"));
    }

    #[test]
    fn names_a_missing_program() {
        let task = Task::new(Program::Installed(vec!["no-such-benchmark".into()]), AMPLE);
        let error = execute(&task).unwrap_err().to_string();
        assert!(error.contains("cannot start no-such-benchmark"), "{error}");
    }
}
