//! Starts and stops xentrace.

use std::fs::File;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use nix::sys::signal::{Signal, kill};

use super::{Info, Tools};
use crate::sys::process;

const LIMIT: Duration = Duration::from_secs(120);
/// xentrace stops rather than leave the file system with less.
const RESERVE_MB: &str = "64";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Events {
    /// Runstate changes: the least that gives switches and runs through the scheduler.
    Switches,
    /// Those, and every entry to Xen from a PV guest.
    Entries,
}

/// Pages for each pCPU. Xen keeps the first size that it is given until it reboots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Buffer(u64);

impl Buffer {
    /// 2 MiB is half a second of 100,000 switches a second on each pCPU; entries come faster.
    /// Xen indexes all buffers' pages in 16 bits.
    pub fn for_host(info: &Info, events: Events) -> Self {
        let ids = u64::from(info.cpu_ids);
        let wanted = if events == Events::Entries { 4096 } else { 512 };
        let affordable = info.free_memory.0 * 256 / 16 / ids;
        Self(wanted.min(60_000 / ids).min(affordable).max(8))
    }

    /// A window this long may have filled the buffer.
    pub fn is_filled_by(self, bytes: usize) -> bool {
        bytes as u64 + 4096 >= self.0 * 4096
    }
}

/// A running xentrace. Dropping it turns tracing off.
pub struct Tracer {
    child: Option<Child>,
    stderr: File,
}

impl Tools {
    fn xentrace(&self, events: Events, buffer: Buffer) -> Command {
        let mask = match events {
            Events::Switches => "0x21000",
            Events::Entries => "0x221000",
        };
        // Both masks outlive a run in Xen, so both are always given. Xen wakes xentrace when a
        // buffer is half full, so it can poll seldom and itself cause few switches.
        let mut command = self.command("xentrace");
        command.args([
            "-D",
            "-c",
            "all",
            "-s",
            "500",
            "-e",
            mask,
            "-S",
            &buffer.0.to_string(),
        ]);
        command
    }

    /// Returns once records are arriving.
    pub fn trace_to(&self, file: &Path, events: Events, buffer: Buffer) -> Result<Tracer> {
        Self::start(self.xentrace(events, buffer).args(["-r", RESERVE_MB]), file)
    }

    fn start(xentrace: &mut Command, file: &Path) -> Result<Tracer> {
        refuse_second_reader()?;
        fs::File::create(file)?;
        let mut tracer = Tracer::spawn(xentrace.arg(file).stdout(Stdio::null()))?;
        let began = Instant::now();
        while fs::metadata(file)?.len() == 0 {
            if tracer.has_ended() || began.elapsed() > LIMIT {
                tracer.stop()?;
                bail!("xentrace wrote nothing");
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(tracer)
    }

    pub fn trace_live(&self, buffer: Buffer) -> Result<(Tracer, ChildStdout)> {
        refuse_second_reader()?;
        let mut command = self.xentrace(Events::Switches, buffer);
        let mut tracer = Tracer::spawn(command.arg("/dev/stdout").stdout(Stdio::piped()))?;
        let pipe = tracer.child.as_mut().and_then(|child| child.stdout.take());
        Ok((tracer, pipe.context("xentrace has no output")?))
    }

    /// A moment's normal run: shows that tracing works, and turns off what a killed one left on.
    pub fn trace_briefly(&self, buffer: Buffer) -> Result<()> {
        let file = tempfile::NamedTempFile::new_in("/run")?;
        // No reserve: a small dom0's whole /run is less than that.
        Self::start(&mut self.xentrace(Events::Switches, buffer), file.path())?.stop()
    }
}

/// A second xentrace would change the first one's masks before it failed.
fn refuse_second_reader() -> Result<()> {
    for entry in fs::read_dir("/proc")?.flatten() {
        let status = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        ensure!(
            !status.contains(" (xentrace) ") || status.contains(") Z "),
            "xentrace is already running as process {}, and Xen has room for one reader; stop it",
            entry.file_name().display()
        );
    }
    Ok(())
}

impl Tracer {
    fn spawn(command: &mut Command) -> Result<Self> {
        let stderr = process::memory_file()?;
        // On SIGTERM it turns tracing off, so even our sudden death leaves none on.
        let child = process::tie_to_us(command, Signal::SIGTERM)
            .stdin(Stdio::null())
            .stderr(stderr.try_clone()?)
            .spawn()
            .context("cannot start xentrace")?;
        Ok(Self {
            child: Some(child),
            stderr,
        })
    }

    fn has_ended(&mut self) -> bool {
        (self.child.as_mut()).is_none_or(|child| !matches!(child.try_wait(), Ok(None)))
    }

    pub fn ask_to_stop(&mut self) -> Result<()> {
        let running = !self.has_ended();
        if let Some(child) = self.child.as_ref().filter(|_| running) {
            kill(process::pid_of(child), Signal::SIGTERM)?;
        }
        Ok(())
    }

    /// Waits until the last records are written.
    pub fn stop(&mut self) -> Result<()> {
        self.ask_to_stop()?;
        let Some(child) = self.child.take() else {
            return Ok(());
        };
        let status = process::wait(child, LIMIT)?.context("xentrace would not stop")?;
        let said = process::contents(self.stderr.try_clone()?)?;
        let said = process::last_lines(&String::from_utf8_lossy(&said), 2);
        ensure!(
            !said.contains("Disk space limit"),
            "the disk that holds the trace is full; free some space"
        );
        ensure!(status.success(), "xentrace failed ({status}): {said}");
        Ok(())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // Whatever is dropping it early has the error that matters.
        let _ = self.stop();
    }
}
