//! Runs a program for a built-in command. The program's output goes to a log file, and dropping the
//! [`Process`] asks it to stop before its whole process group is killed.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::builtin::IoContext;
use crate::process::signals::{catch_stops, check_stop};
use crate::process::{Supervisor, children_of, die_with_parent};

/// How long a program has to exit after its stop signal, before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
pub const START_LIMIT: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The number of lines from the end of a log that an error includes.
const LOG_LINES: usize = 40;
/// Only this many bytes are read from the end of a log, which is where results are printed.
const MOST_OUTPUT: u64 = 4 << 20;

/// Finds a program in `PATH` or in `/usr/sbin`, which Debian omits from an ordinary user's `PATH`.
pub fn locate(program: &str) -> io::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders
        .map(|folder| folder.join(program))
        .find(|path| path.is_file());
    std::path::absolute(found.ok_or_else(|| {
        io::Error::other(format!(
            "cannot find {program}; install it, or add its folder to PATH"
        ))
    })?)
}

/// Runs a command, and returns its stdout and stderr as one text. Fails unless the command
/// succeeds.
pub fn output(command: Command) -> io::Result<String> {
    Process::start(command, Signal::SIGTERM)?.finish(|_| Ok(()), None)
}

/// Checks the status of a program that inherited stdout and stderr. On success there is nothing
/// more to print.
pub fn check_status(program: &Command, status: ExitStatus) -> io::Result<String> {
    match status.success() {
        true => Ok(String::new()),
        false => Err(io::Error::other(format!(
            "{} failed ({status})",
            program.get_program().display()
        ))),
    }
}

pub struct Process {
    name: String,
    supervisor: Supervisor,
    log: File,
    stop_signal: Signal,
    /// A shell does not forward signals, so the stop signal is sent to its whole process group.
    is_shell: bool,
}

impl Process {
    pub fn start(command: Command, stop_signal: Signal) -> io::Result<Self> {
        Self::start_into(command, stop_signal, None)
    }

    /// Starts a process. If `stdout` is given, only stderr goes to the log.
    pub fn start_into(
        command: Command,
        stop_signal: Signal,
        stdout: Option<File>,
    ) -> io::Result<Self> {
        Self::spawn(command, stop_signal, [stdout.map(Stdio::from), None])
    }

    /// Starts a process whose stdout and stderr go to `pipes` instead of the log.
    pub fn start_piped(command: Command, pipes: [io::PipeWriter; 2]) -> io::Result<Self> {
        Self::spawn(command, Signal::SIGKILL, pipes.map(|it| Some(it.into())))
    }

    fn spawn(
        mut command: Command,
        stop_signal: Signal,
        streams: [Option<Stdio>; 2],
    ) -> io::Result<Self> {
        catch_stops()?;
        // Adopt orphaned workers, so that this process can wait until they have exited.
        prctl::set_child_subreaper(true)?;
        let program = Path::new(command.get_program());
        let name = program
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let log = tempfile::tempfile().context("make a temporary file")?;
        // Apache reopens its stderr as another user, so the log must be writable by all. It is
        // unlinked, so other users cannot find it.
        log.set_permissions(Permissions::from_mode(0o666))?;
        let logged = || log.try_clone().map(Stdio::from);
        let [stdout, stderr] = streams.map(|stream| stream.map_or_else(logged, Ok));
        command.stdout(stdout?).stderr(stderr?).process_group(0);
        die_with_parent(&mut command, stop_signal);
        let child = command.spawn().context(format_args!("start {name}"))?;
        Ok(Self {
            name,
            supervisor: Supervisor::with_group(child, None),
            log,
            stop_signal,
            is_shell: false,
        })
    }

    /// Starts `sh -c`. When it is stopped, each of its processes gets SIGTERM and time to handle
    /// it.
    pub fn start_shell(shell: Command) -> io::Result<Self> {
        let mut process = Self::start(shell, Signal::SIGTERM)?;
        process.is_shell = true;
        Ok(process)
    }

    /// Sets the name that errors use instead of the program's name.
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Polls `ready` until it returns true. Fails if the process exits or [`START_LIMIT`] passes
    /// first.
    pub fn until_ready(mut self, ready: impl Fn() -> bool) -> io::Result<Self> {
        let start = Instant::now();
        while !ready() {
            check_stop()?;
            self.check_running()?;
            if start.elapsed() > START_LIMIT {
                return Err(self.error(&format!("was not ready in {START_LIMIT:?}")));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(self)
    }

    /// Waits like [`Self::wait`], and returns the output if the process succeeded.
    pub fn finish(
        mut self,
        check: impl FnMut(bool) -> io::Result<()>,
        socket: Option<BorrowedFd<'_>>,
    ) -> io::Result<String> {
        match self.wait(check, socket)? {
            status if status.success() => self.output(),
            status => Err(self.ended("failed", status)),
        }
    }

    /// Waits for the process to exit. After each wake-up, `check` is called with whether `socket`
    /// is readable, and its error ends the wait.
    pub fn wait(
        &mut self,
        mut check: impl FnMut(bool) -> io::Result<()>,
        socket: Option<BorrowedFd<'_>>,
    ) -> io::Result<ExitStatus> {
        let check = |is_readable| check_stop().and_then(|()| check(is_readable));
        let status = self.supervisor.wait_checking(None, socket, check)?;
        Ok(status.ok_or(io::ErrorKind::TimedOut)?)
    }

    pub fn check_running(&mut self) -> io::Result<()> {
        match self.supervisor.status()? {
            Some(status) if status.success() => {
                Err(self.error("ended, and must stay in the foreground"))
            }
            Some(status) => Err(self.ended("died", status)),
            None => Ok(()),
        }
    }

    fn ended(&self, how: &str, status: ExitStatus) -> io::Error {
        self.error(&format!("{how} ({status})"))
    }

    /// Builds an error: a one-line summary, followed by the end of the log.
    pub fn error(&self, what: &str) -> io::Error {
        let log = self.output().unwrap_or_default();
        let lines: Vec<_> = crate::reading::lines(&log).collect();
        let (name, tail) = (
            &self.name,
            lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"),
        );
        io::Error::other(match crate::reading::first_and_last_lines(&log) {
            Some(said) => format!("{name} {what}, after {said}\nthe end of {name}'s log:\n{tail}"),
            None => format!("{name} {what}, and said nothing"),
        })
    }

    pub fn output(&self) -> io::Result<String> {
        let length = self.log.metadata()?.len();
        let mut bytes = vec![0; length.min(MOST_OUTPUT) as usize];
        self.log
            .read_exact_at(&mut bytes, length.saturating_sub(MOST_OUTPUT))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Runs a command, and returns whether it succeeded before `deadline`. It is killed at the
    /// deadline.
    pub fn succeeds_by(command: Command, deadline: Instant) -> io::Result<bool> {
        let mut process = Self::start(command, Signal::SIGKILL)?;
        let limit = Some(deadline.saturating_duration_since(Instant::now()));
        let status = (process.supervisor).wait_checking(limit, None, |_| check_stop())?;
        Ok(status.is_some_and(|it| it.success()))
    }

    fn ask_to_stop(&mut self) -> io::Result<()> {
        if self.is_shell && self.supervisor.status()?.is_none() {
            self.supervisor.signal_group(self.stop_signal);
            return self.supervisor.wait_for_all(Some(STOP_TIMEOUT));
        }
        self.supervisor.signal(self.stop_signal)?;
        self.supervisor.wait(STOP_TIMEOUT).map(drop)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Errors are ignored, because the supervisor sends SIGKILL next.
        let _ = self.ask_to_stop();
    }
}

/// When dropped, this kills the daemons that left their process groups and were adopted by this
/// process.
pub struct Daemons {
    /// Children that existed earlier and must not be killed, such as `perf stat`.
    older_children: Vec<Pid>,
}

impl Daemons {
    pub fn from_now_on() -> Self {
        Self {
            older_children: children_of(Pid::this()),
        }
    }
}

impl Drop for Daemons {
    fn drop(&mut self) {
        // Killing a daemon makes this process adopt its children, so list the children again each
        // time.
        while let Some(child) = children_of(Pid::this())
            .into_iter()
            .find(|it| !self.older_children.contains(it))
            && kill(child, Signal::SIGKILL).is_ok()
            && waitpid(child, None).is_ok()
        {}
    }
}
