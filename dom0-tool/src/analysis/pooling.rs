//! Refuses to pool samples that were not taken under the same conditions.

use itertools::Itertools;

use super::{Aspect, Cause, MetricSeries, Refusal, group_by};
use crate::dataset::{Clock, Dataset, MeasuredRun, VerifiedBoot};
use crate::profile::CostMetric;

fn emulated(run: &MeasuredRun) -> Option<bool> {
    match run.conditions.clock {
        Some(Clock::Instructions) => Some(true),
        _ => run.conditions.emulated,
    }
}

/// Whether the samples are emulated, and their clock. All of them must agree.
pub(super) fn timing(dataset: &Dataset) -> Result<(bool, Option<Clock>), Refusal> {
    let sampled = || dataset.samples().map(|sample| sample.run);
    let find = |wanted: &dyn Fn(&MeasuredRun) -> bool| sampled().find(|run| wanted(run));

    // A sample that does not say may be from hardware, so it cannot join emulated ones either.
    let lab = find(&|run| emulated(run) == Some(true));
    if let (Some(lab), Some(other)) = (lab, find(&|run| emulated(run) != Some(true))) {
        let cause = match emulated(other) {
            Some(_) => Cause::EmulatedWithHardware,
            None => Cause::EmulatedWithUnmarked,
        };
        return Err(Refusal::new(dataset, &[lab, other], cause));
    }

    let on_icount = |run: &MeasuredRun| run.conditions.clock == Some(Clock::Instructions);
    if let (Some(first), Some(other)) = (find(&on_icount), find(&|run| !on_icount(run))) {
        let cause = match other.conditions.clock {
            Some(_) => Cause::InstructionsWithWall,
            None => Cause::InstructionsWithUnknown,
        };
        return Err(Refusal::new(dataset, &[first, other], cause));
    }
    // The same workload may have been given two names, so this is checked over all of them.
    let judged_on = |metric: CostMetric| {
        find(&|run| {
            let primary = dataset
                .workloads
                .get(&run.workload)
                .and_then(|it| it.primary.as_deref());
            on_icount(run) && primary == Some(metric.name())
        })
    };
    if let [Some(old), Some(new)] = CostMetric::ALL.map(judged_on) {
        return Err(Refusal::new(
            dataset,
            &[old, new],
            Cause::InstructionsWithCycles,
        ));
    }
    Ok((
        lab.is_some(),
        sampled().find_map(|run| run.conditions.clock),
    ))
}

/// Checks each variant's samples of each workload, and gives warnings about lesser doubts.
pub(super) fn check(dataset: &Dataset, all: &[MetricSeries]) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    for siblings in all.chunk_by(|a, b| a.key.workload == b.key.workload) {
        let workload = siblings[0].key.workload;
        for aspect in Aspect::ALL {
            // Changing the guest is what some variants are for.
            let (name, like_baseline) = (aspect.noun(), aspect != Aspect::Guest);
            let mut baseline = None;
            for column in 0..siblings[0].cells.len() {
                let samples = (siblings.iter()).flat_map(|s| &s.cells[column].samples);
                let mut runs = samples.map(|sample| sample.run);
                let mut known = (runs.clone()).filter_map(|run| Some((run, aspect.of(run)?)));
                let Some((first, value)) = known.next() else {
                    continue;
                };
                let variant = &first.boot.variant;
                if let Some((other, differing)) = known.find(|(_, other)| *other != value) {
                    let cause = Cause::Unlike {
                        variant: variant.clone(),
                        workload: workload.into(),
                        aspect,
                        values: [value.clone(), differing.clone()],
                    };
                    return Err(Refusal::new(dataset, &[first, other], cause));
                }
                if runs.any(|run| aspect.of(run).is_none()) {
                    warnings.push(format!(
                        "Some samples of {workload} under {variant} do not state their {name}; \
                         they are pooled with those that have \"{value}\"."
                    ));
                }
                match baseline {
                    None if column == 0 => baseline = Some(value),
                    Some(usual) if like_baseline && usual != value => warnings.push(format!(
                        "{workload} differs in {name}: \"{usual}\" in the baseline, \"{value}\" \
                         under {variant}. Its slowdown includes that difference."
                    )),
                    _ => {}
                }
            }
        }
    }
    check_boots(&dataset.boots)?;
    Ok(warnings)
}

/// Folders from different days can use one name for different machines or builds.
fn check_boots(boots: &[VerifiedBoot]) -> Result<(), Refusal> {
    let agree = |boots: &[&VerifiedBoot], whose: &str, what, field: fn(&VerifiedBoot) -> String| {
        let known = boots
            .iter()
            .map(|boot| field(boot))
            .filter(|it| !it.is_empty());
        match known.unique().next_array() {
            None => Ok(()),
            Some(values) => Err(Refusal {
                cause: Cause::UnlikeBoots {
                    whose: whose.into(),
                    what,
                    values,
                }
                .into(),
                runs: Vec::new(),
            }),
        }
    };
    for (_, on_host) in group_by(boots, |boot| boot.id.host.as_deref()) {
        agree(&on_host, "boots of one host", "CPU", |boot| {
            boot.cpu.clone()
        })?;
        for (variant, alike) in group_by(on_host, |boot| &*boot.id.variant) {
            let whose = format!("boots of `{variant}`");
            agree(&alike, &whose, "build of Xen", |boot| boot.build_id.clone())?;
            agree(&alike, &whose, "command line", settings)?;
        }
    }
    Ok(())
}

/// Without the words that only tell xptibench which boot it is in.
fn settings(boot: &VerifiedBoot) -> String {
    let words = boot.command_line.split_whitespace();
    words
        .filter(|word| !word.starts_with("xptibench."))
        .join(" ")
}
