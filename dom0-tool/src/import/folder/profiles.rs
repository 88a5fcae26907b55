//! Adds cycles and instructions per unit of work to each profiled run. The plan's primary metric
//! then becomes the primary metric of the run's workload.

use std::sync::Arc;

use itertools::Itertools;
use xptibench_workloads::{Amount, Better, Job, Work};

use crate::dataset::{
    Dataset, Declaration, DeclaredMetric, ExecutedCode, MeasuredRun, Measurement, RunProfile,
    Warning, count,
};
use crate::plan::{Plan, Variant};
use crate::profile::{Activity, CostMetric, Function, Layer, PerEvent, Profile};
use crate::store::{Attempt, Folder, Profiles};
use crate::xen::GuestType;

/// The share of a run's window that its client may spend outside the time that it measures itself.
const MAX_START_UP_SHARE: f64 = 0.1;

/// Reads a folder's profiles, and collects warnings about missing ones.
pub struct ProfileReader<'a> {
    folder: &'a Folder,
    /// The plan's primary metric.
    metric: CostMetric,
    keeps_addresses: &'a dyn Fn(&str, &Function) -> bool,
    warnings: Vec<Warning>,
}

/// One timed run of a boot.
pub struct TimedRun<'a> {
    /// The run's index in its slot.
    pub index: usize,
    pub variant: &'a Variant,
    pub job: &'a Job,
    /// The number of guests that each ran the job.
    pub guests: usize,
}

impl<'a> ProfileReader<'a> {
    pub fn new(folder: &'a Folder, keeps_addresses: &'a dyn Fn(&str, &Function) -> bool) -> Self {
        Self {
            folder,
            metric: folder
                .plan
                .primary_metric
                .unwrap_or(CostMetric::Instructions),
            keeps_addresses,
            warnings: Vec::new(),
        }
    }

    pub fn open(&mut self, attempt: &Attempt) -> Profiles<'a> {
        let metric = self.metric.name();
        let profiles = self.folder.profiles(attempt.id()).unwrap_or_else(|error| {
            let (boot, reason) = (attempt.boot.to_string(), format!("{error:#}"));
            (self.warnings).push(Warning::UnreadableBootProfile(boot, metric, reason));
            Profiles::Unplanned
        });
        if let Profiles::Absent(why) = &profiles {
            let reason = why.trim_end_matches('.').into();
            self.warnings.push(Warning::NoProfiles(metric, reason));
        }
        profiles
    }

    /// Adds a profile to the dataset's last run, which `timed` describes. `profiles` must belong to
    /// that run's boot.
    pub fn add_to_last_run(
        &mut self,
        dataset: &mut Dataset,
        profiles: &Profiles,
        timed: &TimedRun,
    ) {
        let Some(run) = dataset.runs.last_mut().filter(|run| run.incident.is_none()) else {
            return;
        };
        match (
            profiles.of_run(timed.index),
            dataset.workloads.get_mut(&run.workload),
        ) {
            (Ok(Some(mut profile)), Some(declaration)) => {
                let executed = executed_code(profiles, &profile, timed.variant);
                for function in &mut profile.functions {
                    if !(self.keeps_addresses)(&run.workload, function) {
                        function.addresses = Vec::new();
                    }
                }
                let warning =
                    client_start_up(run, timed).filter(|_| self.folder.plan.estimates_cycles());
                let is_refused =
                    !matches!(warning, None | Some(Warning::ClientStartUpIsCounted(_)));
                self.warnings.extend(warning);
                if !is_refused && let Some(work) = add_costs(declaration, run, timed, &profile) {
                    declaration.primary = Some(self.metric.name().into());
                    run.profile = Some(Arc::new(RunProfile {
                        work,
                        counts: profile,
                        executed,
                    }));
                }
            }
            (Err(error), _) => self.warnings.push(Warning::UnreadableRunProfile(
                run.workload.clone(),
                run.boot.variant.clone(),
                self.metric.name(),
                format!("{error:#}"),
            )),
            _ => {}
        }
    }

    /// Call this once every run has been added.
    pub fn finish(self, dataset: &mut Dataset) {
        dataset.warn(self.warnings);
        let plan = &self.folder.plan;
        if plan.estimates_cycles() {
            judge_only_cycles(dataset, plan);
            dataset.notes.extend(unchecked_guest_types(plan));
            dataset.notes.extend(describe_shared_clock(plan));
        }
    }
}

/// Returns a warning if the window of a server's run may hold too much of its client's start-up to
/// be divided by the requests.
fn client_start_up(run: &MeasuredRun, timed: &TimedRun) -> Option<Warning> {
    if !timed.job.has_server() {
        return None;
    }
    let workload = run.workload.clone();
    let is_user_defined = timed.job.user().is_some();
    // A built-in client's rate always counts its requests, even where it gets no verdict.
    let measurements =
        (run.measurements.iter()).filter(|it| !(is_user_defined && it.informational));
    let mut rates = measurements.filter(|it| it.unit.ends_with("/s"));
    let operations = run.counts.get(count::OPERATIONS);
    if is_user_defined && operations.is_none() && rates.clone().next().is_some() {
        return Some(Warning::ClientStartUpUnknown(workload));
    }
    // A client in a second guest is left out of the counts.
    let window = run.counts.get(count::SECONDS);
    let window = window.filter(|_| timed.job.peer().is_none())?;
    let counts_data = |unit: &str| {
        ["B/s", "b/s", "bit/s", "bits/s", "bytes/s"]
            .iter()
            .any(|it| unit.ends_with(it))
    };
    let rate = rates.find(|it| !counts_data(&it.unit)).map(|it| it.value);
    let Some((operations, rate)) = operations.zip(rate) else {
        // Among the built-in clients this is iperf3, which connects once and then only sends data.
        return is_user_defined.then_some(Warning::ClientStartUpIsCounted(workload));
    };
    let untimed_share = 1.0 - operations / timed.guests as f64 / rate / window;
    (untimed_share > MAX_START_UP_SHARE).then_some(Warning::ClientStartUpIsLarge(workload))
}

fn executed_code(
    profiles: &Profiles,
    profile: &Profile,
    variant: &Variant,
) -> Option<ExecutedCode> {
    let in_xen = profile.functions.iter().filter(|it| it.layer == Layer::Xen);
    let addresses = in_xen.flat_map(|function| &function.addresses);
    let settings = (
        &variant.xen,
        &variant.dom0,
        &variant.dom0_kernel,
        &variant.guest,
        variant.counters,
    );
    Some(ExecutedCode {
        code: profiles.xen_code()?.clone(),
        addresses: addresses.map(|it| it.address).sorted().collect(),
        settings: format!("{settings:?}").into(),
    })
}

/// Adds the cost metrics to a run, and returns the units of work done in its window. Adds nothing
/// if the amount of work is unknown.
fn add_costs(
    declaration: &mut Declaration,
    run: &mut MeasuredRun,
    timed: &TimedRun,
    profile: &Profile,
) -> Option<f64> {
    let metrics = match profile.priced {
        Some(_) => &[CostMetric::Cycles, CostMetric::Instructions][..],
        None => &[CostMetric::Instructions],
    };
    // Do not overwrite a metric of the same name from a user-defined command.
    if metrics.iter().any(|it| run.value_of(it.name()).is_some()) {
        return None;
    }
    let (work, done) = work_in_window(declaration, run, timed)?;
    let per_work = |&metric: &CostMetric| profile.cost(metric, Activity::Work) / done;
    if !(metrics.iter().map(per_work)).all(|value| value.is_finite() && value > 0.0) {
        return None;
    }
    for (name, metric) in &mut declaration.metrics {
        metric.artefact |= timed.job.is_artefact_of_shared_pcpu(name);
    }
    for metric in metrics {
        run.measurements.push(Measurement {
            metric: metric.name().into(),
            unit: format!("{}/{}", metric.name(), work.unit).into(),
            better: Better::Lower,
            informational: false,
            value: per_work(metric),
        });
        let declared = DeclaredMetric {
            work: Some(work.clone()),
            ..DeclaredMetric::default()
        };
        declaration.metrics.insert(metric.name().into(), declared);
    }
    if let Some(priced) = &profile.priced {
        let with_pcid = priced.with_pcid.cycles_at(&PerEvent::typical_prices());
        run.counts.set_priced(&priced.as_run);
        run.counts.set(count::CYCLES_WITH_PCID, with_pcid);
    }
    Some(done)
}

/// Marks every metric other than cycles as an artefact. Those metrics come from the instruction
/// clock, which charges nothing for a TLB miss and a nanosecond for each byte of a REP MOVSB, so a
/// change in them can have the wrong sign.
fn judge_only_cycles(dataset: &mut Dataset, plan: &Plan) {
    let profiled = dataset.runs.iter().filter(|run| run.profile.is_some());
    let profiled = profiled.map(|run| &run.workload).unique().collect_vec();
    let mut informational = Vec::new();
    for (workload, declaration) in &mut dataset.workloads {
        let has_cycles = profiled.contains(&workload);
        for (name, metric) in &mut declaration.metrics {
            metric.artefact = !(has_cycles && **name == *CostMetric::Cycles.name());
        }
        informational.extend((!has_cycles && declaration.primary.is_some()).then_some(workload));
    }
    let why = match plan.neighbour {
        Some(_) if !plan.records_profiles() => {
            "the lab cannot tell dom0's work for a neighbour from its work for the measured guest"
        }
        _ => "estimating cycles needs a profile and a single measure of the work done",
    };
    if !informational.is_empty() {
        dataset.notes.push(format!(
            "There is no verdict on {}, since {why}. The figures shown are from the instruction \
             clock, and may not even have the sign that hardware would give.",
            informational.iter().join(", ")
        ));
    }
}

fn unchecked_guest_types(plan: &Plan) -> Option<String> {
    let types = [(GuestType::Pvh, "PVH"), (GuestType::Hvm, "HVM")].into_iter();
    let used = types.filter(|&(kind, _)| plan.has_guests(kind));
    let names = used.map(|(_, name)| name).join(" and ");
    (!names.is_empty()).then(|| {
        format!(
            "The cycle model has not been checked against hardware for {names} guests. Its prices \
             for a VM exit and a nested page walk are rough."
        )
    })
}

/// Every pCPU's instructions advance the one instruction clock, so a pCPU does less work between two
/// timer ticks while the others are busy.
fn describe_shared_clock(plan: &Plan) -> Option<String> {
    let pcpus = plan.pcpus;
    (pcpus > 1).then(|| {
        format!(
            "The {pcpus} emulated pCPUs share one clock, so the same work takes up to {pcpus} times \
             as many timer interrupts as on one pCPU. This overstates a change in the cost of an \
             interrupt, most of all for a workload that stays in user mode."
        )
    })
}

/// Returns the unit and the amount of work done in a run's window. Returns `None` if the benchmark
/// reports several rates or times, because it then ran several tests, and no single one accounts
/// for the whole window.
fn work_in_window(
    declaration: &Declaration,
    run: &mut MeasuredRun,
    timed: &TimedRun,
) -> Option<(Work, f64)> {
    if let Some(operations) = run.counts.get(count::OPERATIONS) {
        return Some((timed.job.counted_work(), operations));
    }
    let judged = run.measurements.iter().filter(|it| !it.informational);
    let works = judged.filter_map(|it| {
        Some((
            &it.metric,
            declaration.metrics.get(&it.metric)?.work.clone()?,
        ))
    });
    let (metric, work) = works.exactly_one().ok()?;
    let done = run.work_done(metric, &work)? * timed.guests as f64;
    if work.amount != Amount::Rate {
        return Some((work, done));
    }
    // The cost metrics cannot refer to another metric's rate, so store the amount as a count.
    run.counts.set(count::OPERATIONS, done);
    let amount = Amount::Operations;
    Some((Work { amount, ..work }, done))
}
