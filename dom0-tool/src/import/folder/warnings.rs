//! Reasons to doubt that a comparison shows what its matrix meant it to. Each is a whole sentence.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;

use crate::dataset::Clock;
use crate::plan::{Counters, Pass, Plan, Variant};
use crate::store::{Attempt, RunResult, State};
use crate::xen::options::name_of;
use crate::xen::{GuestType, Options, Xpti};

/// Options whose effect shows in what is recorded of a boot.
const SHOWN_IN_XEN: [&str; 5] = ["xpti", "pcid", "sched", "sched-gran", "smt"];
const SHOWN_IN_LINUX: [&str; 4] = ["pti", "nopti", "lsm", "security"];
/// How far Xen's counters and the trace may differ: a share, and a count for the windows' edges.
const AGREEMENT: (f64, u64) = (0.02, 50);

/// What the plan alone shows.
pub fn before_running(plan: &Plan) -> Vec<String> {
    let base = plan.baseline_variant();
    let build = |variant: &'_ Variant| {
        plan.build_of(variant)
            .filter(|build| !build.config.is_empty())
            .cloned()
    };
    let differing = |variant: &Variant| {
        let (ours, theirs) = (build(base)?.config, build(variant)?.config);
        let keys: BTreeSet<&String> = ours.keys().chain(theirs.keys()).collect();
        // Each compiler records its own version there.
        let differs =
            |key: &&String| ours.get(*key) != theirs.get(*key) && !key.ends_with("_VERSION");
        let keys: Vec<&str> = keys
            .into_iter()
            .filter(differs)
            .map(String::as_str)
            .collect();
        let more = if keys.len() > 6 {
            format!(" and {} more", keys.len() - 6)
        } else {
            String::new()
        };
        (!keys.is_empty()).then(|| format!(
            "The builds of {} and {} differ in configuration ({}{more}), which is part of any difference between them.",
            base.name, variant.name, keys[..keys.len().min(6)].join(", ")
        ))
    };
    plan.variants.iter().filter_map(differing).collect()
}

pub fn after_running(
    plan: &Plan,
    state: &State,
    analysed: &[&Attempt],
    of_runs: OfRuns,
) -> Vec<String> {
    let mut warnings = super::damage::of_folder(plan, state);
    warnings.extend(before_running(plan));
    let boots_of = |index: usize| {
        analysed
            .iter()
            .copied()
            .filter(move |attempt| plan.slots[attempt.slot].variant == index)
    };
    let mut seen: Vec<(&Variant, &Attempt)> = Vec::new();
    for (index, variant) in plan.variants.iter().enumerate() {
        let Some(first) = boots_of(index).next() else {
            continue;
        };
        let setting = circumstances(plan, first);
        if boots_of(index).any(|boot| circumstances(plan, boot) != setting) {
            warnings.push(format!("The boots of {} differ in build, kernel or state: the host changed during the run.", variant.name));
        }
        if let Some((twin, _)) = seen
            .iter()
            .find(|(_, boot)| circumstances(plan, boot) == setting)
        {
            warnings.push(format!("{} and {} ended up with the same build and state, so any difference between them is noise.", twin.name, variant.name));
        }
        warnings.extend(ignored_options(variant, first));
        seen.push((variant, first));
    }
    if let Some(&base) = seen
        .iter()
        .find(|(variant, _)| variant.name == plan.baseline)
    {
        seen.iter()
            .for_each(|&other| against_baseline(plan, base, other, &mut warnings));
    }
    warnings.extend(of_runs.sentences);
    if let runs @ 1.. = of_runs.second_tries {
        warnings.push(format!(
            "Runs that stalled at their start and were made again: {runs}."
        ));
    }
    let left_out = (state.attempts.iter()).filter(|a| !a.is_complete() && !a.is_open());
    if let runs @ 1.. = left_out.map(|attempt| attempt.journal.finished_runs).sum() {
        warnings.push(format!(
            "Runs of boots that did not finish are kept but left out of the analysis: {runs}."
        ));
    }
    warnings.into_iter().unique().collect()
}

/// All that can make one boot differ from another: what was seen of it, and what was asked of it
/// that cannot be seen.
#[derive(PartialEq)]
struct Circumstances<'a> {
    xen: Option<XenState<'a>>,
    pcpus_and_kernel: Option<(u32, &'a str)>,
    guest_kernel: Option<&'a str>,
    pti: Option<bool>,
    lsms: Option<&'a str>,
    /// For Xen, dom0 and Linux.
    unshown_options: [Vec<&'a str>; 3],
    guests: String,
    /// Kernel, xl.cfg and tools.
    attachments: [Option<&'a Path>; 3],
    counters: Counters,
}

#[derive(PartialEq)]
struct XenState<'a> {
    build_id: &'a str,
    xpti: Option<Xpti>,
    pcid: bool,
    scheduler: &'a str,
    granularity: Option<&'a str>,
    mitigations: &'a [String],
}

fn circumstances<'a>(plan: &'a Plan, boot: &'a Attempt) -> Circumstances<'a> {
    let unshown = |options: &'a Options, shown: &[&str]| {
        options
            .words()
            .filter(|word| !shown.contains(&name_of(word)))
            .collect()
    };
    let variant = plan.variant_of(boot.slot);
    let (host, guest) = (boot.host(), boot.guest());
    Circumstances {
        xen: host.and_then(|host| host.xen.as_ref()).map(|xen| XenState {
            build_id: &xen.build_id,
            xpti: xen.xpti,
            pcid: xen.pcid,
            scheduler: &xen.scheduler,
            granularity: xen.granularity.as_deref(),
            mitigations: &xen.mitigations,
        }),
        pcpus_and_kernel: host.map(|host| (host.pcpus, &*host.kernel)),
        guest_kernel: guest.and_then(|guest| guest.kernel.as_deref()),
        pti: guest.and_then(|guest| guest.pti),
        lsms: guest.and_then(|guest| guest.lsms.as_deref()),
        unshown_options: [
            unshown(&variant.xen, &SHOWN_IN_XEN),
            unshown(&variant.dom0, &[]),
            unshown(&variant.guest.linux, &SHOWN_IN_LINUX),
        ],
        guests: plan.describe_guests(variant),
        attachments: [&variant.guest.kernel, &variant.guest.config, &variant.tools]
            .map(Option::as_deref),
        counters: plan.counters_of(variant),
    }
}

fn ignored_options(variant: &Variant, boot: &Attempt) -> Vec<String> {
    let xen = boot.host().and_then(|host| host.xen.as_ref());
    let rejected = xen.into_iter().flat_map(|xen| &xen.rejected);
    let mut warnings: Vec<String> = rejected
        .map(|line| format!("Xen did not take one of the host's own options: {line}"))
        .collect();
    let line = boot
        .guest()
        .and_then(|guest| guest.unknown_options.as_deref())
        .unwrap_or_default();
    let unknown = |word: &&str| {
        !SHOWN_IN_LINUX.contains(&name_of(word))
            && line.split([' ', '"']).any(|listed| listed == *word)
    };
    warnings.extend(variant.guest.linux.words().filter(unknown).map(|word| {
        format!("Linux lists `{word}` of {} among the options that it does not know; check the spelling.", variant.name)
    }));
    warnings
}

fn against_baseline(
    plan: &Plan,
    (base, base_boot): (&Variant, &Attempt),
    (variant, boot): (&Variant, &Attempt),
    warnings: &mut Vec<String>,
) {
    let pair = format!("{} and {}", base.name, variant.name);
    let pti = |boot: &Attempt| boot.guest().and_then(|guest| guest.pti);
    if pti(base_boot) != pti(boot)
        && plan.clock() == Clock::Instructions
        && !plan.estimates_cycles()
    {
        warnings.push(format!("{pair} differ in Linux's KPTI. The instruction clock cannot see most of its cost, which is in CR3 writes and TLB refills."));
    }
    let xen = |boot: &Attempt| boot.host().and_then(|host| host.xen.clone());
    let (Some(ours), Some(theirs)) = (xen(base_boot), xen(boot)) else {
        return;
    };
    let controls = |variant: &Variant| {
        let words = variant
            .xen
            .words()
            .filter(|word| ["spec-ctrl", "pv-l1tf"].contains(&name_of(word)));
        words.map(str::to_owned).collect::<Vec<_>>()
    };
    if controls(base) != controls(variant) && ours.mitigations == theirs.mitigations {
        warnings.push(format!("{pair} differ in their speculation controls, yet Xen logs the same mitigations for both: the CPU may lack the feature, or the host's own options may override it."));
    }
    if ours.debug != theirs.debug {
        warnings.push(format!("Only one of {pair} is a debug build, and its checks are part of any difference between them."));
    }
    let (Some(ours), Some(theirs)) = (ours.xpti, theirs.xpti) else {
        return;
    };
    let has_pv = [base, variant]
        .iter()
        .flat_map(|variant| plan.members(variant))
        .any(|member| member.guest.shape.kind == GuestType::Pv);
    let domu_reaches = ours.domu != theirs.domu && has_pv;
    if ours.domu != theirs.domu && plan.members(variant).is_empty() {
        // `xpti=true` sets both, and dom0's is then what is measured.
        warnings.extend(
            (ours.dom0 == theirs.dom0).then(|| {
                format!("{pair} differ in domU XPTI, which cannot reach workloads in dom0.")
            }),
        );
    } else if ours.domu != theirs.domu && !has_pv {
        warnings.push(format!("{pair} differ in domU XPTI, which applies to PV guests only and cannot reach a {} guest.", variant.guest.shape.kind));
    }
    let dom0_type = boot.host().and_then(|host| host.dom0_type.as_deref());
    if let Some(kind) = dom0_type.filter(|&kind| kind != "PV" && ours.dom0 != theirs.dom0) {
        warnings.push(format!(
            "{pair} differ in dom0 XPTI, which does nothing in this host's {kind} dom0."
        ));
    } else if ours.dom0 != theirs.dom0
        && !domu_reaches
        && !plan.jobs().any(|job| job.does_io() || job.is_in_dom0())
    {
        warnings.push(format!("{pair} differ in dom0 XPTI, which cannot reach these workloads: none does I/O through dom0."));
    }
}

/// The doubts about single runs, gathered as the runs are read.
#[derive(Default)]
pub struct OfRuns {
    sentences: Vec<String>,
    second_tries: usize,
}

impl OfRuns {
    /// `run` is an index into the slot's runs.
    pub fn add(&mut self, plan: &Plan, slot: usize, run: usize, result: &RunResult) {
        self.second_tries += usize::from(result.first_try.is_some());
        let which = format!(
            "a run of {} under {}",
            plan.workloads[plan.slots[slot].runs[run].workload].name,
            plan.variant_of(slot).name
        );
        let counts = &result.counted;
        let planned = plan.slots[slot].runs[run];
        let failure = (planned.pass == Pass::Counted)
            .then(|| super::reading::undone(result, &plan.job_of(planned)))
            .flatten();
        if let Some(why) = failure.as_ref().or(counts.void.as_ref()) {
            self.sentences
                .push(format!("Counts are void for {which}: {why}."));
        }
        if let (Some(perf), Some(traced)) = (counts.perf, counts.traced_beside_perf) {
            let differ = |perf: u64, traced: u64| {
                perf.abs_diff(traced) > AGREEMENT.1.max((perf as f64 * AGREEMENT.0) as u64)
            };
            let runs_differ = counts
                .counts
                .get(crate::dataset::count::SCHEDULER_RUNS)
                .is_some()
                && differ(perf.scheduler_runs, traced.scheduler_runs);
            if differ(perf.switches, traced.switches) || runs_differ {
                self.sentences.push(format!(
                    "Xen's own counters and the trace differ by over 2% in {which}."
                ));
            }
        }
    }
}
