//! A machine that boots in no time, and on which a fault can strike at any step.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, ensure};

use crate::host::reboot::Mechanism;
use crate::host::{Departure, Watcher};
use crate::store::journal::Journal;
use crate::store::{AttemptId, BootEnding, BootEvent, BootNumber, Folder, HostFacts, MARK};
use crate::sys::interrupt::Interrupted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    PowerCut,
    /// The next variant to boot resets before it reaches the unit.
    Panic,
    /// The next boot is of the default entry, and the one-time choice is lost.
    WrongEntry,
    /// The same, but the choice stays armed.
    UnreadChoice,
    /// Until the operator frees some space.
    FullDisk,
    /// The process gets Ctrl-C while it measures.
    Interrupt,
}

#[derive(Default)]
pub struct World {
    /// By the step at which each strikes.
    pub faults: BTreeMap<usize, Fault>,
    /// Every boot of this variant panics.
    pub broken_variant: Option<usize>,
    pub departure: Departure,
    pub has_users_domain: bool,
    pub steps: usize,
    pub struck: Vec<Fault>,
    pub boots: usize,
    /// `None` is the default entry.
    pub entry: Option<AttemptId>,
    pub armed: Option<AttemptId>,
    pub has_unit: bool,
    pub disk_is_full: bool,
    /// The attempts whose last record reached the disk.
    pub finished: Vec<AttemptId>,
    pub going_down: bool,
    /// The process may think that it runs on, but nothing that it does has an effect.
    pub power_is_off: bool,
    is_interrupted: bool,
    next_boot: Option<Fault>,
}

impl World {
    fn step(&mut self) -> io::Result<()> {
        if !self.power_is_off {
            self.steps += 1;
            let fault = self.faults.remove(&self.steps);
            self.struck.extend(fault);
            match fault {
                Some(Fault::PowerCut) => (self.power_is_off, self.going_down) = (true, true),
                Some(Fault::FullDisk) => self.disk_is_full = true,
                Some(Fault::Interrupt) => self.is_interrupted = true,
                Some(later) => self.next_boot = Some(later),
                None => {}
            }
        }
        match self.power_is_off {
            true => Err(io::Error::other("no power")),
            false => Ok(()),
        }
    }

    /// A power cut tears the record that was being added to `journal`.
    pub fn write(&mut self, journal: Option<&Path>) -> io::Result<()> {
        let was_on = !self.power_is_off;
        if let Err(error) = self.step() {
            if let Some(journal) = journal.filter(|_| was_on) {
                let mut file = std::fs::OpenOptions::new().append(true).open(journal)?;
                file.write_all(b"{\"time\":\"20")?;
            }
            return Err(error);
        }
        match self.disk_is_full {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    /// Firmware and boot loader. A boot that panics leaves the machine going down again.
    pub fn boot(&mut self, folder: &Folder) {
        self.boots += 1;
        let fault = self.armed.and_then(|_| self.next_boot.take());
        self.entry = match fault {
            Some(Fault::UnreadChoice) => None,
            Some(Fault::WrongEntry) => self.armed.take().and(None),
            _ => self.armed.take(),
        };
        let variant = self
            .entry
            .map(|attempt| folder.plan.slots[attempt.slot].variant);
        self.power_is_off = false;
        self.going_down =
            variant.is_some() && (fault == Some(Fault::Panic) || variant == self.broken_variant);
    }
}

#[derive(Clone)]
pub struct Machine(pub Rc<RefCell<World>>);

impl Mechanism for Machine {
    fn boot_id(&self) -> Result<String> {
        Ok(self.0.borrow().boots.to_string())
    }

    fn marked_boot(&self, _: &Folder) -> Option<BootNumber> {
        self.0.borrow().entry.map(|attempt| attempt.boot)
    }

    fn is_armed(&self, _: &Folder) -> Result<bool> {
        let mut world = self.0.borrow_mut();
        world.step()?;
        Ok(world.armed.is_some())
    }

    fn arm(&mut self, _: &Folder, attempt: AttemptId) -> Result<()> {
        let mut world = self.0.borrow_mut();
        world.write(None)?;
        world.has_unit = true;
        world.write(None)?;
        world.armed = Some(attempt);
        Ok(())
    }

    fn disarm(&mut self, _: &Folder) -> Result<()> {
        let mut world = self.0.borrow_mut();
        world.step()?;
        world.armed = None;
        world.step()?;
        world.has_unit = false;
        Ok(())
    }

    fn check_may_reboot(&self, _: &Folder) -> Result<()> {
        ensure!(!self.0.borrow().has_users_domain, "a domain is running");
        Ok(self.0.borrow_mut().step()?)
    }

    fn decide_departure(&mut self) -> Result<Departure> {
        Ok(self.0.borrow().departure)
    }

    fn reboot(&mut self) -> Result<()> {
        let mut world = self.0.borrow_mut();
        world.step()?;
        world.going_down = true;
        Ok(())
    }

    fn measure(
        &mut self,
        folder: &Folder,
        attempt: AttemptId,
        _: &mut dyn Watcher,
    ) -> Result<BootEnding> {
        assert_eq!(
            self.0.borrow().entry,
            Some(attempt),
            "measured in another boot"
        );
        ensure!(!self.0.borrow().power_is_off, "no power");
        if std::mem::take(&mut self.0.borrow_mut().is_interrupted) {
            return Err(Interrupted.into());
        }
        let AttemptId { boot, slot } = attempt;
        let options = &folder.plan.variant_of(slot).guest.linux;
        let host = Box::new(HostFacts {
            kernel_command_line: format!("{MARK}{} {options}", folder.boot_label(boot)),
            ..HostFacts::default()
        });
        let (plan, boot_id) = (Some(folder.plan.id.clone()), self.boot_id()?);
        let mut steps = vec![
            BootEvent::Started {
                slot,
                plan,
                boot: Some(boot),
                boot_id,
            },
            BootEvent::Verified { host },
        ];
        for run in 0..folder.plan.slots[slot].runs.len() {
            steps.extend([
                BootEvent::RunStarted { run },
                BootEvent::RunFinished {
                    run,
                    result: Box::default(),
                },
            ]);
        }
        steps.push(BootEvent::Ended {
            ending: BootEnding::Complete,
        });
        let mut journal = Journal::open(&folder.boot_journal(boot))?;
        steps.iter().try_for_each(|step| journal.append(step))?;
        self.0.borrow_mut().finished.push(attempt);
        Ok(BootEnding::Complete)
    }

    fn equip(&self, _: &Folder) -> Result<()> {
        Ok(())
    }
}
