//! Another program, with its output in a file, that is stopped with all its children when dropped.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::events::{EventWaiter, catch_stops, check_stop};
use crate::builtin::IoContext;
use crate::process::{die_with_parent, pid_of};

/// How long a program gets to stop by itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
pub const START_LIMIT: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How much of a log's end goes into an error.
const LOG_LINES: usize = 40;
/// Of longer output only the end is kept, where results are.
const MOST_OUTPUT: u64 = 4 << 20;

/// Where `PATH` has a program. Debian leaves `/usr/sbin` out of a user's.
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

/// Runs a command to its end, and gives both its streams as one.
pub fn output(command: Command) -> io::Result<String> {
    Process::start(command, Signal::SIGTERM)?.finish(|_| Ok(()), None)
}

pub struct Process {
    name: String,
    child: Child,
    log: File,
    stop_signal: Signal,
    /// A shell passes no signal on, so its whole group is asked to stop.
    is_shell: bool,
}

impl Process {
    pub fn start(command: Command, stop_signal: Signal) -> io::Result<Self> {
        Self::start_into(command, stop_signal, None)
    }

    /// With `stdout`, only stderr is logged.
    pub fn start_into(
        command: Command,
        stop_signal: Signal,
        stdout: Option<File>,
    ) -> io::Result<Self> {
        Self::spawn(command, stop_signal, [stdout.map(Stdio::from), None])
    }

    /// Nothing is logged. The pipes are for stdout and stderr.
    pub fn start_piped(command: Command, pipes: [io::PipeWriter; 2]) -> io::Result<Self> {
        Self::spawn(command, Signal::SIGKILL, pipes.map(|it| Some(it.into())))
    }

    fn spawn(
        mut command: Command,
        stop_signal: Signal,
        streams: [Option<Stdio>; 2],
    ) -> io::Result<Self> {
        catch_stops()?;
        // Orphaned workers become ours, so that we can wait until they are gone.
        prctl::set_child_subreaper(true)?;
        let program = Path::new(command.get_program());
        let name = program
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let log = tempfile::tempfile().context("make a temporary file")?;
        // Apache opens its stderr anew, as another user. The file has no name for others to use.
        log.set_permissions(Permissions::from_mode(0o666))?;
        let logged = || log.try_clone().map(Stdio::from);
        let [stdout, stderr] = streams.map(|stream| stream.map_or_else(logged, Ok));
        command.stdout(stdout?).stderr(stderr?).process_group(0);
        die_with_parent(&mut command, stop_signal);
        let child = command.spawn().context(format_args!("start {name}"))?;
        Ok(Self {
            name,
            child,
            log,
            stop_signal,
            is_shell: false,
        })
    }

    /// For `sh -c`. Each of its processes gets SIGTERM, and time to act on it.
    pub fn start_shell(shell: Command) -> io::Result<Self> {
        let mut process = Self::start(shell, Signal::SIGTERM)?;
        process.is_shell = true;
        Ok(process)
    }

    /// What errors call it, in place of its program's name.
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Waits for a server to come up.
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

    /// Waits for a good end and gives the output.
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

    /// `check` runs whenever something happens, is told whether `socket` can be read, and ends the
    /// wait by failing.
    pub fn wait(
        &mut self,
        mut check: impl FnMut(bool) -> io::Result<()>,
        socket: Option<BorrowedFd<'_>>,
    ) -> io::Result<ExitStatus> {
        let events = EventWaiter::new()?;
        let mut readable = false;
        loop {
            check_stop()?;
            let ended = self.child.try_wait()?;
            check(readable)?;
            match ended {
                Some(status) => return Ok(status),
                None => readable = events.sleep(socket, None)?,
            }
        }
    }

    pub fn check_running(&mut self) -> io::Result<()> {
        match self.child.try_wait()? {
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

    /// An error whose first line stands alone, with the end of the log under it.
    pub fn error(&self, what: &str) -> io::Error {
        let log = self.output().unwrap_or_default();
        let lines: Vec<_> = crate::reading::lines(&log).collect();
        let (name, tail) = (
            &self.name,
            lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"),
        );
        io::Error::other(match crate::reading::gist(&log) {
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

    /// Whether it ends well before `deadline`. It is killed if it does not end.
    pub fn succeeds_by(command: Command, deadline: Instant) -> io::Result<bool> {
        let mut process = Self::start(command, Signal::SIGKILL)?;
        wait_until(deadline, || {
            check_stop()?;
            Ok(process.child.try_wait()?.is_some())
        })?;
        Ok(process.child.try_wait()?.is_some_and(|it| it.success()))
    }

    fn ask_to_stop(&mut self) -> io::Result<()> {
        if self.child.try_wait()?.is_some() {
            return Ok(());
        }
        let (leader, deadline) = (pid_of(&self.child), Instant::now() + STOP_TIMEOUT);
        if !self.is_shell {
            kill(leader, self.stop_signal)?;
            return wait_until(deadline, || Ok(self.child.try_wait()?.is_some()));
        }
        killpg(leader, self.stop_signal)?;
        wait_until(deadline, || {
            loop {
                match waitpid(Pid::from_raw(-leader.as_raw()), Some(WaitPidFlag::WNOHANG)) {
                    Ok(WaitStatus::StillAlive) => return Ok(false),
                    Ok(_) => {}
                    Err(_) => return Ok(true),
                }
            }
        })
    }
}

/// `is_done` is asked again after each signal, a child's end among them.
fn wait_until(deadline: Instant, mut is_done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let events = EventWaiter::new()?;
    while !is_done()? && Instant::now() < deadline {
        events.sleep(
            None,
            Some(deadline.saturating_duration_since(Instant::now())),
        )?;
    }
    Ok(())
}

/// When dropped, kills the daemons that left their process groups and became our children.
pub struct Daemons {
    /// Such as `perf stat`.
    older_children: Vec<Pid>,
}

impl Daemons {
    pub fn from_now_on() -> Self {
        Self {
            older_children: children(),
        }
    }
}

fn children() -> Vec<Pid> {
    let myself = procfs::process::Process::myself();
    let ids = myself.and_then(|myself| myself.task_main_thread()?.children());
    let ids = ids.unwrap_or_default().into_iter();
    ids.map(|id| Pid::from_raw(id as i32)).collect()
}

impl Drop for Daemons {
    fn drop(&mut self) {
        // The end of one makes its own children ours.
        while let Some(child) = children()
            .into_iter()
            .find(|it| !self.older_children.contains(it))
            && kill(child, Signal::SIGKILL).is_ok()
            && waitpid(child, None).is_ok()
        {}
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Whatever fails here, the kill below follows.
        let _ = self.ask_to_stop();
        // The group is the one made for the child, and its id is not reused while a member lives.
        let group = pid_of(&self.child);
        let _ = killpg(group, Signal::SIGKILL);
        while waitpid(Pid::from_raw(-group.as_raw()), None).is_ok() {}
    }
}
