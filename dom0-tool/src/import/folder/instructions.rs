//! Gives a profiled run its metric of instructions, which then decides for its workload.

use std::sync::Arc;

use itertools::Itertools;
use xptibench_workloads::{Amount, Better, Job, Work};

use crate::dataset::{
    Dataset, Declaration, DeclaredMetric, INSTRUCTIONS, Measurement, Run, RunProfile, count,
};
use crate::profile::{Activity, Function, Profile};
use crate::store::{Attempt, Folder, Profiles};

/// Reads a folder's profiles, and remembers what was missing.
pub struct Reader<'a> {
    wants_addresses: &'a dyn Fn(&str, &Function) -> bool,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(wants_addresses: &'a dyn Fn(&str, &Function) -> bool) -> Self {
        Self {
            wants_addresses,
            warnings: Vec::new(),
        }
    }

    pub fn open<'f>(&mut self, folder: &'f Folder, attempt: &Attempt) -> Profiles<'f> {
        let profiles = folder.profiles(attempt.id()).unwrap_or_else(|error| {
            self.warnings.push(format!(
                "Boot {} is left out of the counts of instructions: {error:#}.",
                attempt.boot
            ));
            Profiles::Unplanned
        });
        if let Profiles::Absent(why) = &profiles {
            self.warnings.push(format!(
                "Some or all boots have no counts of instructions, functions or costly operations, since {}.",
                why.trim_end_matches('.')
            ));
        }
        profiles
    }

    /// That run is timed, and has the index `index` in the boot of `profiles`.
    pub fn add_to_last_run(
        &mut self,
        dataset: &mut Dataset,
        (profiles, index): (&Profiles, usize),
        job: &Job,
        guests: usize,
    ) {
        let Some(run) = dataset.runs.last_mut().filter(|run| run.incident.is_none()) else {
            return;
        };
        match (
            profiles.of_run(index),
            dataset.workloads.get_mut(&run.workload),
        ) {
            (Ok(Some(mut profile)), Some(declaration)) => {
                for function in &mut profile.functions {
                    if !(self.wants_addresses)(&run.workload, function) {
                        function.addresses = Vec::new();
                    }
                }
                add(declaration, run, job, guests, profile);
            }
            (Err(error), _) => self.warnings.push(format!(
                "A run of {} under {} is left out of the counts of instructions: {error:#}.",
                run.workload, run.boot.variant
            )),
            _ => {}
        }
    }

    pub fn warnings(self) -> impl Iterator<Item = String> {
        self.warnings.into_iter().unique()
    }
}

/// `run` is timed and valid, and `guests` each did its work. Nothing is added where the amount of
/// work in the window is unknown.
fn add(declaration: &mut Declaration, run: &mut Run, job: &Job, guests: usize, counts: Profile) {
    // A user's command may report a figure of that name.
    if run.value_of(INSTRUCTIONS).is_some() {
        return;
    }
    let Some((work, done)) = work_in_window(declaration, run, guests) else {
        return;
    };
    let value = counts.instructions(Activity::Work) as f64 / done;
    if !(value.is_finite() && value > 0.0) {
        return;
    }
    for (name, metric) in &mut declaration.metrics {
        metric.artefact |= job.is_artefact_of_shared_pcpu(name);
    }
    run.measurements.push(Measurement {
        metric: INSTRUCTIONS.into(),
        unit: format!("{INSTRUCTIONS}/{}", work.unit).into(),
        better: Better::Lower,
        informational: false,
        value,
    });
    run.profile = Some(Arc::new(RunProfile { work: done, counts }));
    declaration.primary = Some(INSTRUCTIONS.into());
    let metric = DeclaredMetric {
        work: Some(work),
        ..DeclaredMetric::default()
    };
    declaration.metrics.insert(INSTRUCTIONS.into(), metric);
}

/// A benchmark that reports several rates or times ran several tests in its window, and none of
/// them is the work of the whole.
fn work_in_window(declaration: &Declaration, run: &mut Run, guests: usize) -> Option<(Work, f64)> {
    if let Some(operations) = run.counts.get(count::OPERATIONS) {
        return Some((Work::operations(), operations));
    }
    let judged = run.measurements.iter().filter(|it| !it.informational);
    let works = judged.filter_map(|it| {
        Some((
            &it.metric,
            declaration.metrics.get(&it.metric)?.work.clone()?,
        ))
    });
    let (metric, work) = works.exactly_one().ok()?;
    let done = run.work_done(metric, &work)? * guests as f64;
    if work.amount != Amount::Rate {
        return Some((work, done));
    }
    // The rate is another metric's, so the amount is kept as a count.
    run.counts.set(count::OPERATIONS, done);
    Some((
        Work {
            amount: Amount::Operations,
            ..work
        },
        done,
    ))
}
