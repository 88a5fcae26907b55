//! A question about a range of commits: `series` or `bisect`.
//!
//! An [`RangeRun`] builds commits and measures them in *steps*, each an ordinary [`Experiment`] in a
//! folder of its own. Its journal holds only what was built. What comes next is worked out again
//! from that and from the finished steps, so here too a reboot, a crash and Ctrl-C are one event.
//!
//! A real host goes back to its usual entry after each step, and builds there.

mod begin;
mod charter;
mod course;
mod oversight;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fs_err as fs;
use itertools::Itertools;

use super::revisions::{check_idle, equip};
use super::{Error, Experiment, Outcome, Preflight, Request};
use crate::host::checks::Severity;
use crate::host::reboot::unit;
use crate::host::{self, Departure, marked_boot};
use crate::plan::ResolvedMatrix;
use crate::report::commits::Conclusion;
use crate::source::{BuildCache, BuildError, Built};
use crate::store::journal::Journal;
use crate::store::{self, Folder};
use crate::sys::files::replace_file;
use crate::sys::{interrupt, say};
pub use begin::RangePreflight;
use charter::{Charter, Entry, Layout};
pub use charter::{Question, Template};
use course::{Course, Order, Task};
pub use oversight::Standing;
pub(super) use oversight::{abort, status};

/// An inquiry's folder, which this process has to itself.
pub struct RangeRun {
    course: Course,
    journal: Journal<Entry>,
    spare_image: Option<PathBuf>,
    _lock: fs::File,
}

/// Where [`RangeRun::run`] left it.
pub enum Ending {
    Concluded(Conclusion),
    /// Anything but [`Outcome::Finished`].
    Paused(Outcome),
}

impl RangeRun {
    /// The inquiry's folder, if `path` is that or one of its steps.
    pub fn around(path: &Path) -> Option<PathBuf> {
        Layout::around(path)
    }

    pub fn open(root: &Path, spare_image: Option<PathBuf>) -> Result<Self, Error> {
        let open = || {
            let _lock = store::lock(root)?;
            let course = Course::read(root)?;
            Ok(Self {
                journal: Journal::open(&course.layout.journal())?,
                course,
                spare_image,
                _lock,
            })
        };
        open().map_err(Error::Input)
    }

    pub fn question(&self) -> &Question {
        &self.course.charter.question
    }

    /// Whether going on would reboot this machine.
    pub fn will_reboot(&self) -> bool {
        let request = &self.course.charter.request;
        !request.lab && !request.no_reboot && self.course.last != Some(Entry::Finished)
    }

    pub fn is_resumed_by_unit(&self) -> bool {
        self.course.layout.has_unit()
    }

    /// Records that the user wants it to go on.
    pub fn reopen(&mut self) -> Result<(), Error> {
        if self.course.last == Some(Entry::Finished) {
            return Ok(());
        }
        self.record(Entry::Resumed).map_err(Error::Host)
    }

    /// Goes as far as this process can. `tell` is called before any reboot.
    pub fn run<T>(mut self, tell: impl Fn(Ending) -> T) -> T {
        loop {
            match self.advance(&tell) {
                Ok(None) => {}
                Ok(Some(told)) => return told,
                Err(error) => return tell(self.stop(error)),
            }
        }
    }

    fn advance<T>(&mut self, tell: &impl Fn(Ending) -> T) -> Result<Option<T>> {
        interrupt::catch()?;
        let task = self.course.next()?;
        // A process ended between a step's last run and the reboot that should follow it.
        if let Some(folder) = self.course.last_step()?
            && marked_boot(&folder.plan).is_some()
        {
            let told = tell(self.await_usual_boot()?);
            host::of(&folder.plan, Departure::Reboot).leave(&folder)?;
            return Ok(Some(told));
        }
        interrupt::check()?;
        match task {
            Task::Build(commit) => self.build(commit).map(|()| None),
            Task::Measure(order) => self.measure(&order, tell),
            Task::Conclude => Ok(Some(tell(Ending::Concluded(self.conclude()?)))),
        }
    }

    fn record(&mut self, entry: Entry) -> Result<()> {
        self.journal.append(&entry)?;
        self.course.learn(entry);
        Ok(())
    }

    fn stop(&mut self, error: anyhow::Error) -> Ending {
        let reason = format!("{error:#}");
        // With the disk full not even this can be written, and `status` says "stopped" anyway.
        let _ = self.record(Entry::Stopped { reason });
        Ending::Paused(Outcome::Stopped(match self.course.layout.release_unit() {
            Ok(()) => error,
            Err(more) => anyhow!("{error:#}; and {more:#}"),
        }))
    }

    fn await_usual_boot(&self) -> Result<Ending> {
        let layout = &self.course.layout;
        unit::provide_program(&layout.root, &layout.work())?;
        unit::install(&layout.root, Departure::Reboot)?;
        Ok(Ending::Paused(Outcome::Rebooting))
    }

    fn obtain(&self, commit: usize) -> Result<Built, BuildError> {
        let charter = &self.course.charter;
        check_idle()?;
        BuildCache::open(&charter.objects, &charter.cache)?.build(
            &charter.commits[commit],
            charter.config.as_deref(),
            charter.own_tools,
        )
    }

    fn build(&mut self, commit: usize) -> Result<()> {
        let entry = match self.obtain(commit) {
            Ok(built) => {
                if let Some(first) = self.course.builds.values().flatten().next() {
                    ensure!(
                        first.compiler == built.compiler,
                        "the compiler was {} and is now {}; put it back, or start again",
                        first.compiler,
                        built.compiler
                    );
                }
                Entry::Built { commit, built }
            }
            Err(BuildError::Broken(error)) => {
                let name = self.course.charter.commits[commit].short();
                say!("warning: {name} does not build:\n{error}");
                Entry::Broken { commit, error }
            }
            Err(BuildError::Machine(error)) => return Err(error),
        };
        self.record(entry)
    }

    fn image(&self) -> Option<PathBuf> {
        let kept = Some(self.course.layout.image()).filter(|kept| kept.exists());
        self.spare_image.clone().or(kept)
    }

    fn create_step(&self, order: &Order, folder: &Path) -> Result<Experiment> {
        let charter: &Charter = &self.course.charter;
        let mut matrix = charter.template.matrix(charter.request.lab)?;
        let model = matrix.variants.remove(0);
        for &at in &order.commits {
            let (commit, mut variant) = (&charter.commits[at], model.clone());
            // The cache may have been cleared since.
            let built = self.obtain(at)?;
            ensure!(
                self.course.code_of(at) == Some(&built.code),
                "{} no longer builds to the same code; put the compiler back, or start again",
                commit.short()
            );
            variant.name = commit.short().into();
            equip(&mut variant, &charter.repository, commit, &built);
            matrix.variants.push(variant);
        }
        matrix.baseline = matrix.variants[0].name.clone();
        let step = self.course.steps.len() as u32;
        matrix.seed = matrix.seed.map(|seed| seed.wrapping_add(step));
        let mut boots = matrix.boots;
        if let Some(trial) = &order.trial {
            let chosen = trial.workload.as_ref();
            (matrix.workloads).retain(|workload| chosen.is_none_or(|name| *name == workload.name));
            boots = trial.boots;
        }
        let request = Request {
            image: self.image(),
            ..charter.request.clone()
        };
        self.course.layout.release_unit()?;
        let preflight =
            Preflight::new(ResolvedMatrix::resolve(matrix.with_boots(boots)?)?, request)?;
        let findings = preflight.host_check.findings.iter();
        let problems = findings
            .filter(|it| it.level > Severity::Warning)
            .join("\n");
        if !problems.is_empty() {
            bail!("this machine cannot go on as it is\n{problems}");
        }
        say!("{}", self.course.describe(order, &preflight.preview));
        Ok(Experiment::create(&preflight, folder)?)
    }

    fn measure<T>(&mut self, order: &Order, tell: &impl Fn(Ending) -> T) -> Result<Option<T>> {
        let folder = self.course.layout.step(self.course.steps.len());
        let experiment = if Folder::is_at(&folder) {
            self.course.layout.release_unit()?;
            let mut experiment = Experiment::open(&folder)?.with_spare_image(self.image());
            if !experiment.is_resumed_by_unit() {
                experiment.reopen(false)?;
            }
            experiment
        } else {
            self.create_step(order, &folder)?
        };
        let is_in_variant = marked_boot(experiment.plan()).is_some();
        let mut ended = |outcome| match outcome {
            Outcome::Finished(_) if !is_in_variant => None,
            Outcome::Finished(_) => {
                Some(self.await_usual_boot().unwrap_or_else(|why| self.stop(why)))
            }
            Outcome::Stopped(error) => Some(self.stop(error)),
            paused => Some(Ending::Paused(paused)),
        };
        Ok(experiment.run(|outcome| ended(outcome).map(tell))?)
    }

    fn conclude(&mut self) -> Result<Conclusion> {
        let conclusion = self.course.conclusion()?;
        let layout = &self.course.layout;
        layout.release_unit()?;
        if self.course.last != Some(Entry::Finished) {
            if layout.work().exists() {
                fs::remove_dir_all(layout.work())?;
            }
            for (name, text) in conclusion.files() {
                replace_file(&layout.root.join(name), text.as_bytes())
                    .with_context(|| format!("cannot write {name}"))?;
            }
            self.record(Entry::Finished)?;
        }
        Ok(conclusion)
    }
}
