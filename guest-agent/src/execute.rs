//! Runs one command to its end or its deadline, and leaves none of its processes behind.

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
use xptibench_workloads::{Capture, Moment, Output, Program, Usage};

use crate::init;
use crate::protocol::{OUTPUT_LIMIT, Outcome, Task};

/// How long killed processes get to go.
const CLEAR_UP: Duration = Duration::from_secs(10);
/// How long a supervisor gets to stop its own process groups, and to print what they said.
const GRACE: Duration = Duration::from_secs(15);

enum News {
    /// With no exit code after a signal.
    Reaped(Option<i32>, Moment),
    Cancelled,
}

/// Reaches the command in progress.
static RUNNING: Mutex<Option<mpsc::Sender<News>>> = Mutex::new(None);

fn replace_running(new: Option<mpsc::Sender<News>>) -> Option<mpsc::Sender<News>> {
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::replace(&mut running, new)
}

/// Ends an `execute` in another thread.
pub fn cancel() {
    if let Some(running) = replace_running(None) {
        // An error means that it has just ended.
        let _ = running.send(News::Cancelled);
    }
}

pub fn execute(task: &Task) -> io::Result<Outcome> {
    run(task, init::is_init())
}

/// For a PID 1 whose every other process, and whose /tmp, is the task's.
pub(crate) fn execute_alone(task: &Task) -> io::Result<Outcome> {
    run(task, true)
}

fn run(task: &Task, is_alone: bool) -> io::Result<Outcome> {
    let mut command = command(&task.program)?;
    // The readers start first, so that making their threads is no part of the window.
    let (stdout, stdout_pipe) = Capture::start(OUTPUT_LIMIT / 2, OUTPUT_LIMIT / 2)?;
    let (stderr, stderr_pipe) = Capture::start(OUTPUT_LIMIT / 2, OUTPUT_LIMIT / 2)?;
    command
        .envs(&task.environment)
        .stdout(stdout_pipe)
        .stderr(stderr_pipe);
    let mut warden = (!is_alone).then(warden).transpose()?;
    let group = warden.as_ref().map(|warden| warden.id() as i32);
    command.process_group(group.unwrap_or(0));

    let before = Usage::now();
    let start = Moment::marked(Mark::Spawned);
    let child = command.spawn().map_err(|error| {
        let program = command.get_program().display();
        io::Error::new(error.kind(), format!("cannot start {program}: {error}"))
    })?;
    drop(command);
    let pid = Pid::from_raw(child.id() as i32);

    let group = group.map_or(pid, Pid::from_raw);
    let (reaped, ends) = mpsc::channel();
    replace_running(Some(reaped.clone()));
    thread::spawn(move || reap(pid, is_alone, &reaped));
    let in_time = ends.recv_timeout(task.deadline).ok();
    replace_running(None);
    let usage = Usage::now().since(before);
    let is_owed_grace = match in_time {
        None => true,
        // Its output is not wanted, and PID 1 can kill every process itself.
        Some(News::Cancelled) => !is_alone,
        Some(News::Reaped(..)) => false,
    };
    if is_owed_grace && matches!(task.program, Program::BuiltIn(_)) {
        let _ = killpg(group, Signal::SIGTERM);
        let _ = ends.recv_timeout(GRACE);
    }
    // An error here means that nothing was left to kill.
    let _ = killpg(group, Signal::SIGKILL);
    warden.as_mut().map(Child::wait).transpose()?;
    if is_alone {
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    }
    // The sender goes when the reaper has no child left; only then is it safe to make another.
    while ends.recv_timeout(CLEAR_UP).is_ok() {}
    if is_alone {
        // A mount that a workload left there cannot go, and is no reason to lose its result.
        let _ = empty(Path::new("/tmp"));
    }

    let (status, end) = match in_time {
        Some(News::Reaped(status, end)) => (status, end),
        _ => (None, Moment::now()),
    };
    Ok(Outcome {
        output: Output {
            stdout: stdout.finish().into_text(),
            stderr: stderr.finish().into_text(),
            status,
            elapsed: Duration::from_nanos(end.nanos - start.nanos),
        },
        timed_out: in_time.is_none(),
        start,
        end,
        usage,
    })
}

fn command(program: &Program) -> io::Result<Command> {
    let mut command = match program {
        Program::Installed(argv) => {
            let (name, args) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let mut command = Command::new(name);
            command.args(args);
            command
        }
        Program::BuiltIn(args) => {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("builtin").args(args);
            command
        }
    };
    command
        .env("LC_ALL", "C")
        .current_dir(std::env::temp_dir())
        .stdin(Stdio::null());
    Ok(command)
}

/// Leads the command's process group, and kills it if this process dies. Otherwise a workload
/// would outlive a killed run, and compete with the next one.
fn warden() -> io::Result<Child> {
    let grace = GRACE.as_secs();
    let script = format!("trap '' TERM; read _; kill 0; sleep {grace}; kill -9 0");
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &script]).stdin(Stdio::piped());
    shell
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// Tells of `pid`'s end. PID 1 reaps every orphan as well.
fn reap(pid: Pid, is_alone: bool, reaped: &mpsc::Sender<News>) {
    let awaited = (!is_alone).then_some(pid);
    loop {
        let code = match waitpid(awaited, None) {
            Ok(WaitStatus::Exited(ended, code)) if ended == pid => Some(code),
            Ok(WaitStatus::Signaled(ended, ..)) if ended == pid => None,
            Ok(_) | Err(Errno::EINTR) => continue,
            Err(_) => return,
        };
        let _ = reaped.send(News::Reaped(code, Moment::marked(Mark::Reaped)));
    }
}

/// What a run left in /tmp would be found by the next.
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
