//! The lab: each boot is a QEMU process that runs real Xen, with this program as its dom0's `/init`.
//!
//! The results folder is shared into the machine, so the boot writes its own journal, and this
//! side only watches it.

pub mod inside;
mod qemu;

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::progress::Progress;
use super::{Standing, settle};
use crate::plan::Lab;
use crate::store::journal::Reader;
use crate::store::{BootNumber, Ending, Event, Folder, Held, Step};
use crate::sys::{interrupt, process};
pub use qemu::{LINUX_OPTIONS, PROGRAM, check_guest_memory};

const POLL: Duration = Duration::from_millis(200);
/// Real time for each step of starting up, on a machine that may be very busy.
const START_LIMIT: Duration = Duration::from_secs(1800);
/// Real seconds allowed for each second of a run's deadline, which the lab's dom0 enforces.
const SLOWEST_EMULATION: u32 = 50;
/// Something that keeps killing QEMU, such as a lack of memory, will not stop by itself.
const MOST_KILLS: u32 = 4;

struct Machine {
    boot: BootNumber,
    slot: usize,
    qemu: Child,
    journal: Reader<Step>,
    /// When it counts as hung, unless it has written more by then.
    overdue: Instant,
}

enum End {
    Of(Ending),
    Killed(ExitStatus),
}

pub fn carry_on(
    held: &mut Held,
    lab: Lab,
    progress: &mut Progress,
    first_round: &mut dyn FnMut(&Folder) -> String,
) -> Result<Standing> {
    super::close_open_attempts(held)?;
    let outcome = run_machines(held, lab, progress, first_round);
    // The machines are gone by now. If this cannot be written, the next `resume` will do it.
    let _ = super::close_open_attempts(held);
    outcome.map(|()| Standing::Finished)
}

fn run_machines(
    held: &mut Held,
    lab: Lab,
    progress: &mut Progress,
    first_round: &mut dyn FnMut(&Folder) -> String,
) -> Result<()> {
    let mut machines: Vec<Machine> = Vec::new();
    let (mut kills, mut first_round_open) = (0, false);
    loop {
        let (plan, pending) = (&held.folder.plan, held.folder.state()?.pending);
        let Some(&next) = pending.first() else {
            return Ok(());
        };
        if std::mem::replace(&mut first_round_open, plan.slots[next].round == 1)
            && !first_round_open
        {
            progress.say(&first_round(&held.folder));
        }
        let waiting: Vec<usize> = pending
            .into_iter()
            .filter(|slot| machines.iter().all(|m| m.slot != *slot))
            .collect();
        for slot in waiting
            .into_iter()
            .take(plan.side_by_side().saturating_sub(machines.len()))
        {
            super::check_space(&held.folder)?;
            let boot = held.begin_attempt(slot, super::this_boot()?)?;
            progress.booting(slot);
            machines.push(Machine {
                boot,
                slot,
                qemu: qemu::start(&held.folder, lab, boot, slot)?,
                journal: Reader::new(&held.folder.boot_journal(boot)),
                overdue: Instant::now() + START_LIMIT,
            });
        }
        let (index, end) = next_end(&mut machines, &held.folder, progress)?;
        let Machine { boot, slot, .. } = machines.remove(index);
        match end {
            End::Of(ending) => settle(held, boot, slot, ending, progress)?,
            End::Killed(status) => {
                held.record(&Event::Interrupted { boot })?;
                kills += 1;
                if kills > MOST_KILLS {
                    bail!("QEMU keeps being killed ({status}); is this machine short of memory?");
                }
                progress.died(
                    slot,
                    &format!("QEMU was killed ({status}); it will be run again"),
                );
            }
        }
    }
}

fn next_end(
    machines: &mut [Machine],
    folder: &Folder,
    progress: &mut Progress,
) -> Result<(usize, End)> {
    loop {
        interrupt::check()?;
        for (index, machine) in machines.iter_mut().enumerate() {
            if let Some(end) = machine.poll(folder, progress)? {
                return Ok((index, end));
            }
        }
        thread::sleep(POLL);
    }
}

impl Machine {
    fn poll(&mut self, folder: &Folder, progress: &mut Progress) -> Result<Option<End>> {
        // Asked first, so that all it wrote before it went is read below.
        let exit = self.qemu.try_wait()?;
        for step in self.journal.news()? {
            progress.step(self.slot, &step);
            self.overdue = Instant::now() + START_LIMIT;
            match step {
                Step::Ended { ending } => return Ok(Some(End::Of(ending))),
                Step::RunStarted { run } => {
                    let (plan, guests) =
                        (&folder.plan, folder.plan.variant_of(self.slot).guest.count);
                    let job = plan.slots[self.slot]
                        .runs
                        .get(run)
                        .map(|run| &plan.workloads[run.workload].job);
                    self.overdue += job.map_or(Duration::ZERO, |job| {
                        job.deadline(1) * guests * SLOWEST_EMULATION
                    });
                }
                _ => {}
            }
        }
        let log = |name| {
            let bytes = fs::read(folder.boot_folder(self.boot).join(name)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        // QEMU exits with 0 after a panic as after a power-off. It also does on SIGTERM, but says so.
        let ending = match exit {
            None if Instant::now() < self.overdue => return Ok(None),
            None => Ending::Failed(format!(
                "the lab machine hung\n{}",
                last_words(&log(qemu::SERIAL_LOG))
            )),
            Some(status)
                if status.signal().is_some()
                    || log(qemu::OWN_LOG).contains("terminating on signal") =>
            {
                return Ok(Some(End::Killed(status)));
            }
            Some(status) if status.success() => Ending::Failed(format!(
                "the lab machine went down\n{}",
                last_words(&log(qemu::SERIAL_LOG))
            )),
            Some(_) => Ending::Stopped(format!(
                "QEMU failed: {}",
                process::last_lines(&log(qemu::OWN_LOG), 4)
            )),
        };
        Ok(Some(End::Of(ending)))
    }
}

/// From the first sign of trouble, since a register dump may follow it.
fn last_words(serial: &str) -> String {
    let signs = ["Panic on CPU", "Kernel panic", inside::COMPLAINT];
    match signs.iter().filter_map(|sign| serial.find(sign)).min() {
        Some(at) => process::last_lines(
            &serial[at..].lines().take(3).collect::<Vec<_>>().join("\n"),
            3,
        ),
        None => process::last_lines(serial, 6),
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Errors mean that it has gone already.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
