//! Refuses to pool samples that were not taken under the same conditions.

use super::{Refusal, Series, group_by};
use crate::dataset::{Boot, Clock, Conditions, Dataset, Sample};

type Aspect = fn(&Conditions) -> Option<&str>;

/// What must agree within a variant, and whether it should also agree with the baseline.
const ASPECTS: [(&str, Aspect, bool); 3] = [
    ("workload parameters", |c| c.parameters.as_deref(), true),
    ("tool version", |c| c.tool.as_deref(), true),
    // Changing the guest is what some variants are for.
    ("guest shape", |c| c.guest.as_deref(), false),
];

fn emulated(sample: &Sample) -> Option<bool> {
    match sample.conditions.clock {
        Some(Clock::Instructions) => Some(true),
        _ => sample.conditions.emulated,
    }
}

/// Whether the samples are emulated, and their clock. All of them must agree.
pub(super) fn timing(dataset: &Dataset) -> Result<(bool, Option<Clock>), Refusal> {
    let find = |wanted: &dyn Fn(&Sample) -> bool| dataset.samples.iter().find(|s| wanted(s));

    // A sample that does not say may be from hardware, so it cannot join emulated ones either.
    let lab = find(&|sample| emulated(sample) == Some(true));
    if let (Some(lab), Some(other)) = (lab, find(&|sample| emulated(sample) != Some(true))) {
        let kind = match emulated(other) {
            Some(_) => "hardware figures",
            None => "figures that are not marked as emulated",
        };
        let reason = format!("cannot mix emulated figures with {kind}; report on them separately");
        return Err(Refusal::new(dataset, &[lab, other], reason));
    }

    let counted = |sample: &Sample| sample.conditions.clock == Some(Clock::Instructions);
    if let (Some(first), Some(other)) = (find(&counted), find(&|sample| !counted(sample))) {
        let kind = match other.conditions.clock {
            Some(_) => "the wall clock",
            None => "an unknown clock",
        };
        let reason =
            format!("cannot mix the instruction clock with {kind}; report on them separately");
        return Err(Refusal::new(dataset, &[first, other], reason));
    }
    let clock = dataset.samples.iter().find_map(|s| s.conditions.clock);
    Ok((lab.is_some(), clock))
}

/// Checks each variant's samples of each workload, and gives warnings about lesser doubts.
pub(super) fn check(dataset: &Dataset, all: &[Series]) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    for siblings in all.chunk_by(|a, b| a.subject.workload == b.subject.workload) {
        let workload = siblings[0].subject.workload;
        for (name, aspect, like_baseline) in ASPECTS {
            let mut baseline = None;
            for column in 0..siblings[0].cells.len() {
                let mut samples = (siblings.iter()).flat_map(|s| &s.cells[column].samples);
                let mut known =
                    (samples.clone()).filter_map(|&s| Some((s, aspect(&s.conditions)?)));
                let Some((first, value)) = known.next() else {
                    continue;
                };
                let variant = &first.variant;
                if let Some((other, differing)) = known.find(|(_, other)| *other != value) {
                    let reason = format!(
                        "cannot pool samples of `{workload}` under `{variant}` that differ in \
                         {name}: `{value}` and `{differing}`; report on them separately"
                    );
                    return Err(Refusal::new(dataset, &[first, other], reason));
                }
                if samples.any(|sample| aspect(&sample.conditions).is_none()) {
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
    warnings.extend(unlike_boots(&dataset.boots));
    Ok(warnings)
}

/// Folders from different days can use one name for different machines or builds.
fn unlike_boots(boots: &[Boot]) -> Vec<String> {
    fn differing<'a>(boots: &[&'a Boot], field: fn(&Boot) -> &str) -> Option<[&'a str; 2]> {
        let mut values = (boots.iter().map(|boot| field(boot))).filter(|value| !value.is_empty());
        let first = values.next()?;
        Some([first, values.find(|other| *other != first)?])
    }
    let mut warnings = Vec::new();
    for (_, on_host) in group_by(boots, |boot| boot.host.as_deref()) {
        if let Some([a, b]) = differing(&on_host, |boot| &boot.cpu) {
            warnings.push(format!(
                "Boots that are compared as one host ran on different CPUs: \"{a}\" and \"{b}\"."
            ));
        }
        for (variant, alike) in group_by(on_host, |boot| &*boot.variant) {
            if let Some([a, b]) = differing(&alike, |boot| &boot.build_id) {
                warnings.push(format!(
                    "The boots of {variant} pool different builds of Xen: {a} and {b}."
                ));
            }
        }
    }
    warnings
}
