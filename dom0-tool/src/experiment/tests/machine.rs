//! A fake machine and builder. It boots instantly, and a fault can be injected at any step.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use crate::experiment::builder::CommitBuilder;
use crate::experiment::{Backend, ExperimentOptions};
use crate::host::reboot::{Mechanism, Rebooter};
use crate::host::{AttemptEnd, Choice, Departure, Host, Watcher};
use crate::matrix::Matrix;
use crate::plan::{Plan, PlanContext, ResolvedMatrix, Site, Versions};
use crate::source::{BuildError, Built, Commit};
use crate::store::journal::Journal;
use crate::store::{
    AttemptId, BootEnding, BootEvent, BootNumber, Folder, HostFacts, LockedFolder, MARK, RunResult,
    State,
};
use crate::sys::interrupt::Interrupted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    PowerCut,
    /// The next variant to boot resets before it reaches the unit.
    Panic,
    /// The next boot is of the default entry, and the one-time choice is lost.
    WrongEntry,
    /// The next boot is of the default entry, and the one-time choice stays armed.
    UnreadChoice,
    /// Every write fails until the operator frees some space.
    FullDisk,
    /// The process gets Ctrl-C while it measures.
    Interrupt,
}

/// A GRUB entry that boots one attempt of a plan.
#[derive(Clone)]
pub struct BootEntry {
    plan_id: String,
    attempt: AttemptId,
    variant: String,
}

/// Returns the latency that a probe measures, given the names of the variant and the workload.
pub type LatencyModel = Box<dyn FnMut(&str, &str) -> f64>;

/// The state of the fake machine, which outlives each simulated process.
#[derive(Default)]
pub struct World {
    /// The faults to inject, by the step at which each strikes.
    pub faults: BTreeMap<usize, Fault>,
    /// Every boot of this variant panics.
    pub broken_variant: Option<String>,
    /// Without a model, runs have no output.
    pub latency: Option<LatencyModel>,
    /// The digest of the code that each commit builds to. A commit that is absent does not compile.
    pub code: BTreeMap<String, String>,
    pub compiler: String,
    /// Every build fails through a fault of the machine, as it would with a full disk.
    pub cannot_build: bool,
    pub departure: Departure,
    pub has_users_domain: bool,
    pub steps: usize,
    pub struck: Vec<Fault>,
    pub boots: usize,
    /// The entry that is running, where `None` is the default entry.
    pub entry: Option<BootEntry>,
    /// The entry that GRUB will boot once.
    pub armed: Option<BootEntry>,
    /// The folder that the installed systemd unit resumes.
    pub unit: Option<PathBuf>,
    pub disk_is_full: bool,
    /// The attempts whose last record reached the disk.
    pub finished: Vec<AttemptId>,
    pub going_down: bool,
    /// After a power cut the simulated process runs on, but nothing that it does has any effect.
    pub power_is_off: bool,
    pub is_interrupted: bool,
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

    /// Acts as the firmware and boot loader. After a boot that panics, `going_down` is set again.
    pub fn boot(&mut self) {
        self.boots += 1;
        let fault = self.armed.as_ref().and_then(|_| self.next_boot.take());
        self.entry = match fault {
            Some(Fault::UnreadChoice) => None,
            Some(Fault::WrongEntry) => self.armed.take().and(None),
            _ => self.armed.take(),
        };
        let variant = self.entry.as_ref().map(|entry| entry.variant.clone());
        self.power_is_off = false;
        self.going_down =
            variant.is_some() && (fault == Some(Fault::Panic) || variant == self.broken_variant);
    }

    /// Returns whether the machine is in its default entry, with nothing of xptibench installed.
    pub fn is_restored(&self) -> bool {
        self.entry.is_none() && self.armed.is_none() && self.unit.is_none()
    }

    fn running_attempt(&self, plan: &Plan) -> Option<AttemptId> {
        let entry = self.entry.as_ref().filter(|entry| entry.plan_id == plan.id);
        entry.map(|entry| entry.attempt)
    }

    /// Like the real unit, this one cannot be installed while it belongs to another folder.
    fn install_unit(&mut self, root: &Path) -> Result<()> {
        ensure!(self.unit.as_ref().is_none_or(|owner| owner == root));
        self.write(None)?;
        self.unit = Some(root.to_owned());
        Ok(())
    }

    fn run_workload(&mut self, variant: &str, workload: &str) -> RunResult {
        let Some(model) = &mut self.latency else {
            return RunResult::default();
        };
        let latency = model(variant, workload);
        let stdout = format!(
            "latency: {latency:.3} ns\nmean: {latency:.3} ns\noperations: 1000 in all\nelapsed: 5000 ms\n"
        );
        let outcome = json!({
            "output": { "stdout": stdout, "stderr": "", "status": 0, "elapsed": { "secs": 5, "nanos": 0 } },
            "timed_out": false,
            "start": { "tsc": 0, "nanos": 0 },
            "end": { "tsc": 5_000_000_000_u64, "nanos": 5_000_000_000_u64 },
        });
        serde_json::from_value(json!({ "outcomes": [outcome] })).unwrap()
    }
}

#[derive(Clone, Default)]
pub struct Machine(pub Rc<RefCell<World>>);

impl Mechanism for Machine {
    fn boot_id(&self) -> Result<String> {
        Ok(self.0.borrow().boots.to_string())
    }

    fn marked_boot(&self, folder: &Folder) -> Option<BootNumber> {
        Some(self.0.borrow().running_attempt(&folder.plan)?.boot)
    }

    fn is_armed(&self, _: &Folder) -> Result<bool> {
        let mut world = self.0.borrow_mut();
        world.step()?;
        Ok(world.armed.is_some())
    }

    fn arm(&mut self, folder: &Folder, attempt: AttemptId) -> Result<()> {
        let mut world = self.0.borrow_mut();
        world.install_unit(&folder.root)?;
        world.write(None)?;
        world.armed = Some(BootEntry {
            plan_id: folder.plan.id.clone(),
            attempt,
            variant: folder.plan.variant_of(attempt.slot).name.clone(),
        });
        Ok(())
    }

    fn disarm(&mut self, _: &Folder) -> Result<()> {
        let mut world = self.0.borrow_mut();
        world.step()?;
        world.armed = None;
        world.step()?;
        world.unit = None;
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
            self.0.borrow().running_attempt(&folder.plan),
            Some(attempt),
            "measured in another boot"
        );
        ensure!(!self.0.borrow().power_is_off, "no power");
        if std::mem::take(&mut self.0.borrow_mut().is_interrupted) {
            return Err(Interrupted.into());
        }
        let AttemptId { boot, slot } = attempt;
        let variant = folder.plan.variant_of(slot);
        let options = &variant.guest.linux;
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
        for (run, planned) in folder.plan.slots[slot].runs.iter().enumerate() {
            let workload = &folder.plan.workloads[planned.workload].name;
            let result = Box::new(self.0.borrow_mut().run_workload(&variant.name, workload));
            steps.extend([
                BootEvent::RunStarted { run },
                BootEvent::RunFinished { run, result },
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

    fn prepare(&self, _: &Folder) -> Result<()> {
        Ok(())
    }
}

impl Backend for Machine {
    fn host(&self, plan: &Plan, departure: Departure) -> Box<dyn Host> {
        self.0.borrow_mut().departure = departure;
        match plan.site {
            Site::ByHand => Box::new(NeverInVariant),
            _ => Box::new(Rebooter(self.clone())),
        }
    }

    fn is_in_variant(&self, plan: &Plan) -> bool {
        self.0.borrow().running_attempt(plan).is_some()
    }

    fn unit_owner(&self) -> Option<PathBuf> {
        self.0.borrow().unit.clone()
    }

    fn install_unit(&self, root: &Path, _: &Path) -> Result<()> {
        self.0.borrow_mut().install_unit(root)
    }

    fn remove_unit(&self) -> Result<()> {
        let mut world = self.0.borrow_mut();
        world.step()?;
        world.unit = None;
        Ok(())
    }

    fn build(&self, _: &CommitBuilder, commit: &Commit) -> Result<Built, BuildError> {
        let world = self.0.borrow();
        assert!(world.entry.is_none(), "built in a variant's boot");
        if world.cannot_build {
            return Err(BuildError::Machine(anyhow!("the cache is full")));
        }
        let code = world.code.get(commit.short());
        Ok(Built {
            hypervisor: "xen".into(),
            tools: None,
            compiler: world.compiler.clone(),
            text_bytes: 1000,
            code: (code.cloned()).ok_or(BuildError::Broken("a.c:1: error: no".into()))?,
        })
    }

    fn create_step(
        &self,
        mut matrix: Matrix,
        options: ExperimentOptions,
        root: &Path,
    ) -> Result<LockedFolder> {
        // The fake builds have no files to copy.
        for variant in &mut matrix.variants {
            assert!(variant.hypervisor.take().is_some());
        }
        let site = match options.no_reboot {
            true => Site::ByHand,
            false => Site::Grub {
                entry: String::new(),
            },
        };
        let resolved = ResolvedMatrix::resolve(matrix)?;
        let mut plan = resolved.plan(&PlanContext::at(site, "host"), &Versions::default());
        // A guest that has an xl config from the user needs no image.
        for variant in &mut plan.variants {
            variant.guest.config = Some("files/1-guest.cfg".into());
        }
        assert!(!plan.needs_image());
        LockedFolder::create(root, &resolved, plan, |_| Ok(()))
    }
}

/// A host that the user reboots by hand, and has not yet booted into any variant.
struct NeverInVariant;

impl Host for NeverInVariant {
    fn choose(&mut self, _: &Folder, _: &State, _: &[usize]) -> Result<Choice> {
        Ok(Choice::NeedsBoot("boot the first variant".into()))
    }

    fn start(&mut self, _: &Folder, _: AttemptId, _: &mut dyn Watcher) -> Result<()> {
        unreachable!("no slot was chosen")
    }

    fn wait(&mut self, _: &Folder, _: &mut dyn Watcher) -> Result<Option<(AttemptId, AttemptEnd)>> {
        unreachable!("no attempt was started")
    }

    fn clean_up(&mut self, _: &Folder) -> Result<()> {
        Ok(())
    }
}
