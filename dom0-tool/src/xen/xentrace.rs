//! Starts and stops xentrace.

use std::fs::File;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use nix::sys::signal::{Signal, kill};

use super::{BootLog, Tools, XlInfo};
use crate::sys::process;
use crate::units::Mebibytes;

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
    /// Where Xen needs none of its free memory for anything else.
    pub fn for_host(info: &XlInfo, events: Events) -> Self {
        Self::beside(Mebibytes(0), info, events)
    }

    /// It takes at most half of what `guests` leave free. Guests that do not fit come out of dom0.
    pub fn beside(guests: Mebibytes, info: &XlInfo, events: Events) -> Self {
        let (ids, free) = (u64::from(info.cpu_ids), info.free_memory.0);
        let spare = free.checked_sub(guests.0).unwrap_or(free);
        Self(
            Self::wanted(ids, events)
                .0
                .min(spare * 256 / 2 / ids)
                .max(8),
        )
    }

    /// 2 MiB is half a second of 100,000 switches a second on each pCPU; entries come faster.
    /// Xen indexes all buffers' pages in 16 bits.
    pub fn wanted(cpu_ids: u64, events: Events) -> Self {
        let pages = if events == Events::Entries { 4096 } else { 512 };
        Self(pages.min(60_000 / cpu_ids.max(1)))
    }

    /// The size that Xen has made them, if it has. It ignores any other from then on.
    pub fn made(log: &BootLog<'_>) -> Option<Self> {
        log.trace_pages().map(Self)
    }

    pub fn kibibytes(self) -> u64 {
        self.0 * 4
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
    /// [`Buffer::made`], by the log as it is now.
    pub fn trace_buffer(&self) -> Result<Option<Buffer>> {
        Ok(Buffer::made(&BootLog(&self.boot_log()?)))
    }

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
        self.trace_during(buffer, || ()).map(drop)
    }

    /// The trace of a moment, and what `act` gave in it.
    pub fn trace_during<T>(&self, buffer: Buffer, act: impl FnOnce() -> T) -> Result<(Vec<u8>, T)> {
        let file = tempfile::NamedTempFile::new_in("/run")?;
        // No reserve: a small dom0's whole /run is less than that.
        let mut tracer = Self::start(&mut self.xentrace(Events::Switches, buffer), file.path())?;
        let given = act();
        tracer.stop()?;
        Ok((fs::read(file.path())?, given))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_fit_what_xen_has_free_beside_the_guests() {
        let mut info = XlInfo::parse(include_str!("../../tests/samples/xl-info.txt")).unwrap();
        let mut pages = |cpu_ids, free| {
            (info.cpu_ids, info.free_memory) = (cpu_ids, Mebibytes(free));
            Buffer::beside(Mebibytes(10_240), &info, Events::Switches).0
        };
        // Without dom0_mem, Xen keeps 128 MiB.
        assert_eq!([pages(32, 128), pages(64, 128)], [512, 256]);
        assert_eq!(
            [pages(64, 10_272), pages(64, 60_000), pages(256, 60_000)],
            [64, 512, 234]
        );
    }
}
