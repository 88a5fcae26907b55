//! One boot's work: verify that the variant is in force, start guests, run, count.
//!
//! The same code runs in a real dom0 and in the lab's. It writes samples and never judges them.

mod console;
mod counting;
mod devices;
mod guests;
mod on_linux;
mod on_xen;
pub mod verify;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xptibench_workloads::Job;

use crate::plan::{Pass, Plan, Variant};
use crate::store::journal::Journal;
use crate::store::{BootNumber, Ending, Folder, HostFacts, RunResult, Step};
use crate::sys::interrupt::{self, Interrupted};
use crate::xen::Tools;
pub use guests::remove_leftovers;
pub use on_xen::check_alone;

/// A boot in progress, and where its things are.
pub struct Boot<'a> {
    pub folder: &'a Folder,
    pub number: BootNumber,
    pub slot: usize,
    /// Holds the guest's kernel and initramfs.
    pub image: PathBuf,
    /// Where the paths of the variant's own files start.
    pub files: PathBuf,
    /// For traces and scratch disks.
    pub scratch: PathBuf,
}

struct Log<'a> {
    journal: Journal<Step>,
    tell: &'a mut dyn FnMut(&Step),
}

impl Log<'_> {
    fn write(&mut self, step: Step) -> Result<()> {
        self.journal.append(&step)?;
        (self.tell)(&step);
        Ok(())
    }
}

/// What runs the workloads: guests on Xen, or Linux itself.
trait Subject {
    fn run(&mut self, job: &Job, pass: Pass, index: usize) -> Result<RunResult>;
}

impl Boot<'_> {
    fn plan(&self) -> &Plan {
        &self.folder.plan
    }

    fn variant(&self) -> &Variant {
        self.plan().variant_of(self.slot)
    }

    fn own_folder(&self) -> PathBuf {
        self.folder.boot_folder(self.number)
    }

    /// An error means that the boot was interrupted, or that its journal cannot be written.
    pub fn measure(&self, tell: &mut dyn FnMut(&Step)) -> Result<Ending> {
        let journal = Journal::open(&self.folder.boot_journal(self.number))?;
        let mut log = Log { journal, tell };
        log.write(Step::Started { slot: self.slot })?;
        let ending = match self.work(&mut log) {
            Ok(()) => Ending::Complete,
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => {
                (error.downcast()).unwrap_or_else(|other| Ending::Stopped(format!("{other:#}")))
            }
        };
        log.write(Step::Ended {
            ending: ending.clone(),
        })?;
        Ok(ending)
    }

    fn work(&self, log: &mut Log<'_>) -> Result<()> {
        fs::create_dir_all(&self.scratch)?;
        let mut subject: Box<dyn Subject> = if self.plan().is_plain_linux() {
            Box::new(on_linux::OnLinux::start(self, log)?)
        } else {
            Box::new(on_xen::OnXen::start(self, log)?)
        };
        for (index, run) in self.plan().slots[self.slot].runs.iter().enumerate() {
            log.write(Step::RunStarted { run: index })?;
            let job = &self.plan().workloads[run.workload].job;
            let result = again_if_stalled(job, || subject.run(job, run.pass, index));
            // What a signal cut short is neither a result nor a failure.
            interrupt::check()?;
            log.write(Step::RunFinished {
                run: index,
                result: Box::new(result?),
            })?;
        }
        Ok(())
    }
}

fn again_if_stalled(job: &Job, mut run: impl FnMut() -> Result<RunResult>) -> Result<RunResult> {
    let first = run()?;
    match crate::import::folder::reading::stall(&first, job) {
        Some(why) => Ok(RunResult {
            first_try: Some(why),
            ..run()?
        }),
        None => Ok(first),
    }
}

pub fn tools_of(variant: &Variant, files: &Path) -> Tools {
    Tools::new(variant.tools.as_ref().map(|tools| files.join(tools)))
}

/// The facts that Linux gives, with or without Xen.
pub fn linux_facts() -> HostFacts {
    let own = xptibench_agent::facts::gather();
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    HostFacts {
        cpu: model.map_or("unknown", |(_, name)| name.trim()).to_owned(),
        pcpus: own.vcpus.unwrap_or(1),
        kernel: own.kernel.unwrap_or_default(),
        kernel_command_line: own.command_line.unwrap_or_default(),
        dom0_type: fs::read_to_string("/sys/hypervisor/guest_type")
            .ok()
            .map(|kind| kind.trim().to_owned()),
        xen: None,
    }
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use xptibench_agent::protocol::Outcome;
    use xptibench_workloads::{Moment, Output, Size};

    use super::*;

    fn lasting(seconds: f64) -> RunResult {
        let outcome = Outcome {
            output: Output {
                stderr: format!(
                    "stress-ng: metrc: [1] cpu 204 {seconds} 1 1 200 100\n\
                     stress-ng: info: [1] successful run completed in 1.12s\n"
                ),
                status: Some(0),
                ..Output::default()
            },
            timed_out: false,
            start: Moment::now(),
            end: Moment::now(),
            task_switches: None,
        };
        RunResult {
            outcomes: vec![outcome],
            ..RunResult::default()
        }
    }

    #[test]
    fn only_a_stalled_run_gets_a_second_try_and_none_a_third() {
        let job = Job::new("stress-ng-cpu", &BTreeMap::new(), Size::Lab).unwrap();
        for (tries, is_valid) in [
            (&[1.0][..], true),
            (&[0.1, 1.0], true),
            (&[0.1, 0.1], false),
        ] {
            let mut left = tries.iter();
            let result = again_if_stalled(&job, || Ok(lasting(*left.next().unwrap()))).unwrap();
            assert_eq!(left.len(), 0);
            assert_eq!(
                crate::import::folder::reading::metrics(&result, &job).is_ok(),
                is_valid
            );
            assert_eq!(result.first_try.is_some(), tries.len() == 2);
        }
    }
}
