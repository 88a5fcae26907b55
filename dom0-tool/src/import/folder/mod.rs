//! From a folder's journals to samples. Raw outputs are parsed here, each time they are read.

pub mod damage;
pub mod doubts;
pub mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use xptibench_workloads::{Better, Metric};

use crate::dataset::{
    Boot, Conditions, Counts, Dataset, EntryPass, FailedRun, Sample, SaturatedRun, Text,
};
use crate::plan::{Pass, Workload};
use crate::store::{Attempt, Counted, Folder, RunResult};
use crate::xen::GuestType;

pub fn dataset(folder: &Folder) -> Result<Dataset> {
    let (plan, state) = (&folder.plan, folder.state()?);
    let mut dataset = Dataset {
        baseline: Some(plan.baseline.as_str().into()),
        variants: plan
            .variants
            .iter()
            .map(|variant| variant.name.as_str().into())
            .collect(),
        workloads: plan
            .workloads
            .iter()
            .map(|workload| workload.name.as_str().into())
            .collect(),
        interim: !state.pending.is_empty(),
        no_hypervisor: plan.is_plain_linux(),
        ..Dataset::default()
    };
    let counted: Vec<&Attempt> = (0..plan.slots.len())
        .filter_map(|slot| state.analysed(slot))
        .collect();
    let mut of_runs = doubts::OfRuns::default();
    for attempt in &counted {
        dataset.boots.push(boot(folder, attempt));
        let mut conditions = BTreeMap::new();
        for run in folder.runs(attempt) {
            let (run, result) = run?;
            of_runs.add(plan, attempt.slot, run, &result);
            add_run(folder, &mut dataset, attempt, run, &result, &mut conditions);
        }
    }
    for (&slot, reason) in state
        .gave_up
        .iter()
        .filter(|(slot, _)| state.analysed(**slot).is_none())
    {
        let tried = state.attempts.iter().rfind(|attempt| attempt.slot == slot);
        let boot = tried.map_or_else(
            || format!("{}-slot-{slot}", plan.id),
            |tried| folder.boot_label(tried.boot),
        );
        dataset
            .failures
            .extend(dataset.workloads.iter().map(|workload| FailedRun {
                variant: dataset.variants[plan.slots[slot].variant].clone(),
                workload: workload.clone(),
                host: Some(plan.host.as_str().into()),
                boot: boot.as_str().into(),
                reason: format!(
                    "the boot failed: {}",
                    reason.lines().take(2).collect::<Vec<_>>().join(" ")
                ),
            }));
    }
    excuse_zeroes(&mut dataset.samples);
    dataset.warnings = doubts::after_running(plan, &state, &counted, of_runs);
    Ok(dataset)
}

fn add_run(
    folder: &Folder,
    dataset: &mut Dataset,
    attempt: &Attempt,
    run: usize,
    result: &RunResult,
    conditions: &mut BTreeMap<usize, Arc<Conditions>>,
) {
    let slot = &folder.plan.slots[attempt.slot];
    let run = slot.runs[run];
    let job = &folder.plan.workloads[run.workload].job;
    let variant = dataset.variants[slot.variant].clone();
    let workload = dataset.workloads[run.workload].clone();
    let host = Some(Text::from(folder.plan.host.as_str()));
    let boot = Text::from(folder.boot_label(attempt.boot));
    let counted = &result.counted;
    let operations = || {
        result
            .outputs()
            .map(|output| job.operations(&output).map(|n| n as f64))
            .sum()
    };
    match (run.pass, reading::metrics(result, job)) {
        (Pass::Repeat(_), Err(reason)) => dataset.failures.push(FailedRun {
            variant,
            workload,
            host,
            boot,
            reason,
        }),
        (Pass::Repeat(repeat), Ok(mut metrics)) => {
            let conditions = conditions
                .entry(run.workload)
                .or_insert_with(|| self::conditions(folder, attempt.slot, run.workload));
            let work = work(&metrics, operations(), result);
            // A sample is one guest's, and the counts are of all, so the analysis must be told.
            let several = work.filter(|_| result.outcomes.len() > 1);
            let counts = counts(counted, operations().or(several.map(|(work, _)| work)));
            let cost = work
                .filter(|_| job.does_io())
                .and_then(|work| dom0_cost(work, counted));
            metrics.extend(cost);
            dataset
                .samples
                .extend(metrics.into_iter().map(|metric| Sample {
                    variant: variant.clone(),
                    workload: workload.clone(),
                    metric: metric.name.into(),
                    unit: metric.unit.into(),
                    better: metric.better,
                    informational: metric.informational,
                    boot: boot.clone(),
                    repeat,
                    value: metric.value,
                    counts: counts.clone(),
                    conditions: Arc::clone(conditions),
                }));
            if let Some(rate) = result.outputs().find_map(|output| job.saturation(&output)) {
                dataset.saturations.push(SaturatedRun {
                    variant,
                    workload,
                    host,
                    boot,
                    rate,
                });
            }
        }
        (Pass::Entries, metrics) => {
            let primary = metrics
                .ok()
                .and_then(|metrics| metrics.into_iter().find(|m| !m.informational));
            if let (Some(primary), Some(entries), Some(seconds)) =
                (primary, counted.entries, counted.seconds)
            {
                let (operations, value, cpu_seconds) =
                    (operations(), primary.value, counted.guest_seconds);
                dataset.entry_passes.push(EntryPass {
                    variant,
                    workload,
                    host,
                    boot,
                    seconds,
                    operations,
                    value,
                    cpu_seconds,
                    entries,
                });
            }
        }
    }
}

fn conditions(folder: &Folder, slot: usize, workload: usize) -> Arc<Conditions> {
    let plan = &folder.plan;
    let Workload { job, tool, .. } = &plan.workloads[workload];
    let guest = &plan.variant_of(slot).guest;
    // Nothing is known of the programs in a user's own guest.
    let tool = tool.as_deref().filter(|_| guest.config.is_none());
    Arc::new(Conditions {
        host: Some(plan.host.as_str().into()),
        emulated: Some(plan.emulated),
        clock: Some(plan.clock()),
        parameters: Some(job.describe_parameters().into()),
        tool: tool.map(Text::from),
        guest: Some(plan.describe_guests(plan.variant_of(slot)).into()),
    })
}

fn boot(folder: &Folder, attempt: &Attempt) -> Boot {
    let variant = folder.plan.variant_of(attempt.slot);
    let host = attempt.host().cloned().unwrap_or_default();
    let guest = attempt.guest().cloned().unwrap_or_default();
    let xen = host.xen.as_ref();
    let on_off = |on: bool| if on { "on" } else { "off" }.to_owned();
    let is_pv = variant.guest.shape.kind == GuestType::Pv;
    let own = |label| {
        if xen.is_some() {
            format!("Guest {label}")
        } else {
            format!("Linux {label}")
        }
    };
    let facts = [
        (
            "XPTI".to_owned(),
            xen.and_then(|xen| xen.xpti).map(|xpti| xpti.to_string()),
        ),
        (
            "PCID".to_owned(),
            xen.filter(|_| is_pv).map(|xen| on_off(xen.pcid)),
        ),
        ("Scheduler".to_owned(), xen.map(|xen| xen.scheduler.clone())),
        (
            "Granularity".to_owned(),
            xen.and_then(|xen| xen.granularity.clone()),
        ),
        (
            "Debug build".to_owned(),
            xen.and_then(|xen| xen.debug)
                .map(|debug| if debug { "yes" } else { "no" }.to_owned()),
        ),
        ("pCPUs".to_owned(), Some(host.pcpus.to_string())),
        ("dom0 kernel".to_owned(), xen.map(|_| host.kernel.clone())),
        (own("kernel"), guest.kernel),
        (
            own("command line"),
            guest.command_line.filter(|_| xen.is_some()),
        ),
        (own("clocksource"), guest.clocksource),
        (own("PTI"), guest.pti.map(on_off)),
        (own("LSMs"), guest.lsms),
    ];
    Boot {
        variant: variant.name.as_str().into(),
        host: Some(folder.plan.host.as_str().into()),
        boot: folder.boot_label(attempt.boot).into(),
        cpu: host.cpu.clone(),
        xen_version: xen.map(|xen| xen.version.clone()).unwrap_or_default(),
        build_id: xen.map(|xen| xen.build_id.clone()).unwrap_or_default(),
        // The mark differs in every boot, and is no setting.
        command_line: xen
            .map_or(&host.kernel_command_line, |xen| &xen.command_line)
            .split(' ')
            .filter(|word| !word.starts_with(crate::store::MARK))
            .collect::<Vec<_>>()
            .join(" "),
        facts: facts
            .into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .collect(),
    }
}

fn counts(counted: &Counted, operations: Option<f64>) -> Counts {
    Counts {
        seconds: counted.seconds,
        host_switches: counted.host_switches,
        guest_switches: counted.guest_switches,
        dom0_switches: counted.dom0_switches,
        task_switches: counted.task_switches,
        scheduler_runs: counted.scheduler_runs,
        operations,
        timeline: counted.timeline.clone(),
    }
}

/// The work of all guests together, and its unit: counted, or else from the first rate.
fn work<'a>(
    metrics: &'a [Metric],
    operations: Option<f64>,
    result: &RunResult,
) -> Option<(f64, &'a str)> {
    operations.map(|count| (count, "op")).or_else(|| {
        let (rate, unit) = metrics
            .iter()
            .find_map(|m| Some((m.value, m.unit.strip_suffix("/s")?)))?;
        Some((
            rate * result.counted.seconds? * result.outcomes.len() as f64,
            unit.strip_suffix('s').unwrap_or(unit),
        ))
    })
}

fn dom0_cost((work, unit): (f64, &str), counted: &Counted) -> Option<Metric> {
    let value = counted.dom0_seconds? * 1e6 / work;
    (value.is_finite() && value > 0.0).then(|| Metric {
        name: "dom0_cpu".into(),
        value,
        unit: format!("us/{unit}"),
        better: Better::Lower,
        informational: false,
    })
}

/// A percentile can be below the benchmark's resolution. Zero has no ratio, so that metric is
/// shown and not judged.
fn excuse_zeroes(samples: &mut [Sample]) {
    let key = |sample: &Sample| (sample.workload.clone(), sample.metric.clone());
    let zeroes: BTreeSet<_> = samples
        .iter()
        .filter(|sample| sample.value <= 0.0)
        .map(key)
        .collect();
    for sample in samples {
        sample.informational |= zeroes.contains(&key(sample));
    }
}
