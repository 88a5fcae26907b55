//! From a folder's journals to a dataset. Raw outputs are parsed here, each time they are read.

mod counted;
pub mod damage;
mod profiles;
pub mod reading;
mod runs;
mod surroundings;
pub mod warnings;

use std::sync::Arc;

use anyhow::Result;

use crate::dataset::{BootId, Dataset, Incident, MeasuredRun, Method, Origin, Pass, VerifiedBoot};
use crate::plan::Plan;
use crate::profile::Function;
use crate::store::{Attempt, Folder};
use crate::xen::GuestType;

pub fn dataset(folder: &Folder) -> Result<Dataset> {
    dataset_with_addresses(folder, &|_, _| false)
}

/// A function of a workload's profile keeps its addresses if `wanted`. They are most of its size.
pub fn dataset_with_addresses(
    folder: &Folder,
    wanted: &dyn Fn(&str, &Function) -> bool,
) -> Result<Dataset> {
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
            .map(|workload| (workload.name.as_str().into(), runs::declare(plan, workload)))
            .collect(),
        interim: !state.pending.is_empty(),
        no_hypervisor: plan.is_plain_linux(),
        crossed: (plan.variants.iter().filter(|it| !it.choices.is_empty()))
            .map(|it| {
                (
                    it.name.as_str().into(),
                    it.choices
                        .iter()
                        .map(|choice| choice.as_str().into())
                        .collect(),
                )
            })
            .collect(),
        left_out: (plan
            .variants
            .iter()
            .filter(|variant| !variant.leaves_out.is_empty()))
        .map(|variant| {
            (
                variant.name.as_str().into(),
                variant
                    .leaves_out
                    .iter()
                    .map(|name| name.as_str().into())
                    .collect(),
            )
        })
        .collect(),
        ..Dataset::default()
    };
    let counted: Vec<&Attempt> = (0..plan.slots.len())
        .filter_map(|slot| state.analysed(slot))
        .collect();
    let mut of_runs = warnings::OfRuns::default();
    let mut profiles = profiles::Reader::new(folder, wanted);
    for attempt in &counted {
        let of_boot = profiles.open(attempt);
        let verified = boot(folder, attempt);
        let origin = origin(plan, attempt);
        let passes = counted::CountedPasses::read(folder, attempt)?;
        for stored in folder.runs(attempt) {
            let (run, mut result) = stored?;
            of_runs.add(plan, attempt.slot, run, &result);
            let planned = plan.slots[attempt.slot].runs[run];
            passes.fill(plan, planned, &mut result);
            let workload = &plan.workloads[planned.workload];
            let conditions = runs::conditions(plan, attempt.slot, workload);
            let record = MeasuredRun::new(
                verified.id.clone(),
                workload.name.as_str().into(),
                planned.pass,
                conditions,
            );
            let record = MeasuredRun {
                origin: origin.clone(),
                ..record
            };
            runs::add(&mut dataset, record, (plan, &workload.job), &result);
            if let Pass::Repeat(_) = planned.pass {
                let timed = profiles::TimedRun {
                    index: run,
                    variant: plan.variant_of(attempt.slot),
                    job: &workload.job,
                    guests: result.outcomes.len(),
                };
                profiles.add_to_last_run(&mut dataset, &of_boot, &timed);
            }
        }
        dataset.boots.push(verified);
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
        let boot = boot_id(plan, slot, &boot);
        let reason = reason.lines().take(3).collect::<Vec<_>>().join(" ");
        let incident = Incident::Failed(format!("the boot failed: {reason}").into());
        dataset
            .runs
            .extend(dataset.workloads.keys().map(|workload| MeasuredRun {
                incident: Some(incident.clone()),
                ..MeasuredRun::new(
                    boot.clone(),
                    workload.clone(),
                    Pass::UNNUMBERED,
                    Arc::default(),
                )
            }));
    }
    runs::finish(&mut dataset, plan);
    dataset.warnings = warnings::after_running(plan, &state, &counted, of_runs);
    dataset
        .warnings
        .extend(surroundings::warnings(plan, &counted));
    profiles.finish(&mut dataset);
    Ok(dataset)
}

/// A build that xptibench did not make speaks for itself.
fn origin(plan: &Plan, attempt: &Attempt) -> Arc<Origin> {
    let built = plan.variant_of(attempt.slot).built_from.as_ref();
    let xen = attempt.host().and_then(|host| host.xen.as_ref());
    let text = |ours: Option<&String>, xens: Option<&String>| Some(ours.or(xens)?.as_str().into());
    Arc::new(Origin {
        date: Some(plan.created),
        commit: text(
            built.map(|it| &it.commit),
            xen.and_then(|it| it.commit.as_ref()),
        ),
        compiler: text(
            built.map(|it| &it.compiler),
            xen.and_then(|it| it.compiler.as_ref()),
        ),
        repository: text(built.map(|it| &it.repository), None),
    })
}

fn boot_id(plan: &Plan, slot: usize, name: &str) -> Arc<BootId> {
    Arc::new(BootId {
        variant: plan.variant_of(slot).name.as_str().into(),
        host: Some(plan.host.as_str().into()),
        name: name.into(),
        paired_round: (plan.method == Method::Paired)
            .then(|| format!("{}-round-{}", plan.id, plan.slots[slot].round).into()),
    })
}

fn boot(folder: &Folder, attempt: &Attempt) -> VerifiedBoot {
    let variant = folder.plan.variant_of(attempt.slot);
    let host = attempt.host().cloned().unwrap_or_default();
    let guest = attempt.guest().cloned().unwrap_or_default();
    let xen = host.xen.as_ref();
    let on_off = |on: bool| if on { "on" } else { "off" }.to_owned();
    let is_pv = variant.guest.shape.kind == GuestType::Pv || folder.plan.runs_in_dom0();
    let of_linux = |label| {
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
        (of_linux("kernel"), guest.kernel),
        (
            of_linux("command line"),
            guest.command_line.filter(|_| xen.is_some()),
        ),
        (of_linux("clocksource"), guest.clocksource),
        (of_linux("PTI"), guest.pti.map(on_off)),
        (of_linux("LSMs"), guest.lsms),
        ("QEMU".to_owned(), folder.qemu_version(attempt.boot)),
    ];
    VerifiedBoot {
        id: boot_id(&folder.plan, attempt.slot, &folder.boot_label(attempt.boot)),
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
        mitigations: xen
            .and_then(|xen| xen.mitigations_with(None))
            .map(|in_force| in_force.to_string()),
        facts: facts
            .into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .chain(surroundings::facts(attempt))
            .collect(),
    }
}
