//! Runs other programs, each under a time limit.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use wait_timeout::ChildExt;

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// The program's output, if it succeeds.
pub fn run(command: &mut Command, limit: Duration) -> Result<String> {
    Ok(String::from_utf8_lossy(&run_for_bytes(command, limit)?).into_owned())
}

pub fn run_for_bytes(command: &mut Command, limit: Duration) -> Result<Vec<u8>> {
    let finished = finish(command, limit)?;
    ensure!(
        finished.status.success(),
        "`{}` failed ({}): {}",
        describe(command),
        finished.status,
        last_lines(&finished.stderr, 8)
    );
    Ok(finished.stdout)
}

/// Lets the program inherit `file`, and gives the path by which it can open that.
pub fn hand_over(command: &mut Command, file: File) -> String {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let keep_open = move || Ok(fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?);
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(keep_open) };
    path
}

/// Runs the program to its end, whatever its status.
pub fn finish(command: &mut Command, limit: Duration) -> Result<Finished> {
    // Files, because a daemon that the program leaves behind would hold a pipe open.
    let (stdout, stderr) = (memory_file()?, memory_file()?);
    let child = command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let Some(status) = wait(child, limit)? else {
        bail!(
            "`{}` did not end within {} s",
            describe(command),
            limit.as_secs()
        );
    };
    Ok(Finished {
        status,
        stdout: contents(stdout)?,
        stderr: String::from_utf8_lossy(&contents(stderr)?).into_owned(),
    })
}

/// `None` if the child had to be killed.
pub fn wait(mut child: Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let status = child.wait_timeout(limit)?;
    if status.is_none() {
        child.kill()?;
        // A process that is stuck in the kernel outlasts SIGKILL, so reaping it has a limit too.
        child.wait_timeout(Duration::from_secs(1))?;
    }
    Ok(status)
}

pub fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

/// The child gets `signal` when the calling thread ends, however it ends, and never gets Ctrl-C.
pub fn tie_to_us(command: &mut Command, signal: Signal) -> &mut Command {
    let parent = nix::unistd::getpid();
    let tie = move || {
        nix::sys::prctl::set_pdeathsig(signal)?;
        if nix::unistd::getppid() != parent {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.process_group(0).pre_exec(tie) }
}

/// Looks in the system's folders too, which the `PATH` of a user or a service may lack.
pub fn which(program: impl AsRef<Path>) -> Option<PathBuf> {
    const SYSTEM: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    let program = program.as_ref();
    let in_system = |_| which::which_in(program, Some(SYSTEM), "/");
    which::which(program).or_else(in_system).ok()
}

/// A command for a program of this machine, or an error that names its Debian package.
pub fn installed(program: &str, package: &str) -> Result<Command> {
    let file = which(program)
        .with_context(|| format!("{program} is not installed; on Debian it is in {package}"))?;
    Ok(Command::new(file))
}

pub fn last_lines(text: &str, count: usize) -> String {
    let mut lines: Vec<&str> = (text.lines().map(str::trim_end).rev())
        .filter(|line| !line.is_empty())
        .take(count)
        .collect();
    lines.reverse();
    // A guest's console may hold anything, and this text ends up on a terminal.
    (lines.join("\n").chars())
        .filter(|&c| c == '\n' || !c.is_control())
        .collect()
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args().take(6));
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    words.join(" ")
}

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create("output", MFdFlags::MFD_CLOEXEC)?.into())
}

pub fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, seconds: f64) -> Result<String> {
        let limit = Duration::from_secs_f64(seconds);
        run(Command::new("sh").args(["-c", script]), limit)
    }

    #[test]
    fn a_failure_quotes_the_program() {
        let error = shell("echo no such domain >&2; exit 4", 60.0).unwrap_err();
        assert!(error.to_string().ends_with("4): no such domain"), "{error}");
    }

    #[test]
    fn a_hung_program_is_an_error() {
        let error = shell("exec sleep 1000", 0.1).unwrap_err();
        assert!(error.to_string().contains("did not end"), "{error}");
    }
}
