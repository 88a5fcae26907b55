//! Checks whether the code in which two builds of Xen differ ran during the measurement. If it did
//! not, the workloads say nothing about its cost.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::{FunctionChange, ProfileChange};
use crate::dataset::{Dataset, ExecutedCode};
use crate::profile::{Activity, FunctionCode, Layer};

/// Boot-time code and alternatives patching can change what a function executes without changing
/// its bytes in the binary. A function therefore also counts as changed if its instruction count
/// moved by this share of itself, and by [`MIN_SHARE_OF_WHOLE`].
const MIN_SHARE_OF_FUNCTION: f64 = 0.2;
/// The share of all instructions by which such a function's count must move.
const MIN_SHARE_OF_WHOLE: f64 = 0.0025;

/// One variant's profiled runs, by workload.
type ProfiledRuns<'a> = Vec<(&'a str, &'a ExecutedCode)>;

/// Returns the workloads in which changed code ran under either variant. Returns `None` unless the
/// variants are different builds with the same settings, and the code of both is known.
pub(super) fn workloads_that_ran_changed_code<'a>(
    dataset: &'a Dataset,
    variants: [&str; 2],
    profiles: &[ProfileChange<'a>],
) -> Option<Vec<&'a str>> {
    if dataset
        .not_exercised
        .get(variants[1])
        .is_some_and(|against| **against == *variants[0])
    {
        return Some(Vec::new());
    }
    let [baseline, variant] = variants.map(|name| runs_of(dataset, name));
    let (baseline, variant) = (baseline?, variant?);
    let mut settings = baseline.iter().chain(&variant).map(|(_, it)| &it.settings);
    let boots = dataset
        .boots
        .iter()
        .filter(|boot| variants.contains(&&*boot.id.variant));
    let is_one_build = boots.map(|boot| &boot.build_id).all_equal();
    if is_one_build || !settings.all_equal() {
        return None;
    }

    let ran_changed_bytes = [(&baseline, &variant), (&variant, &baseline)].map(|(runs, others)| {
        let changed = changed_addresses(runs, others);
        let ran_it = move |(_, executed): &&(_, &ExecutedCode)| {
            changed.iter().any(|range| executed_any(executed, range))
        };
        runs.iter().filter(ran_it).map(|&(workload, _)| workload)
    });
    let count_changed = profiles
        .iter()
        .filter(|profile| instruction_counts_changed(profile));
    let all = ran_changed_bytes
        .into_iter()
        .flatten()
        .chain(count_changed.map(|it| it.workload));
    Some(all.unique().collect())
}

fn runs_of<'a>(dataset: &'a Dataset, variant: &str) -> Option<ProfiledRuns<'a>> {
    let runs = dataset
        .runs
        .iter()
        .filter(|run| *run.boot.variant == *variant);
    let profiled = runs.filter_map(|run| Some((&*run.workload, run.profile.as_ref()?)));
    let known = profiled.filter_map(|(workload, it)| Some((workload, it.executed.as_ref()?)));
    Some(known.collect_vec()).filter(|runs| !runs.is_empty())
}

/// Returns the functions that ran, by name. Static functions can share a name.
fn functions<'a>(runs: &ProfiledRuns<'a>) -> BTreeMap<&'a str, Vec<&'a FunctionCode>> {
    let all = runs.iter().flat_map(|(_, executed)| &executed.code.0);
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for function in all.unique_by(|function| function.start) {
        by_name.entry(&*function.name).or_default().push(function);
    }
    by_name
}

/// Returns the address ranges in `runs` whose code differs from that in `others`. A function that
/// ran on one side only is left out: either it ran by chance, or its caller changed and is found.
fn changed_addresses(runs: &ProfiledRuns, others: &ProfiledRuns) -> Vec<Range<u64>> {
    let (this_side, other_side) = (functions(runs), functions(others));
    let changed = this_side.iter().flat_map(|(name, functions)| {
        // If the sides ran different numbers of functions with this name, they cannot be matched.
        let counterparts = other_side
            .get(name)
            .filter(|it| it.len() == functions.len());
        functions.iter().filter_map(move |function| {
            let differences = counterparts?
                .iter()
                .map(|other| function.differences_from(other));
            differences.min_by_key(Vec::len)
        })
    });
    changed.flatten().collect()
}

fn executed_any(executed: &ExecutedCode, range: &Range<u64>) -> bool {
    let first = executed
        .addresses
        .partition_point(|&address| address < range.start);
    (executed.addresses.get(first)).is_some_and(|address| range.contains(address))
}

fn instruction_counts_changed(profile: &ProfileChange) -> bool {
    let profile = profile.in_instructions();
    let has_moved = |FunctionChange { change, layer, .. }: &FunctionChange| {
        let threshold = (MIN_SHARE_OF_FUNCTION * change.value.baseline)
            .max(MIN_SHARE_OF_WHOLE * profile.total.value.baseline);
        *layer == Layer::Xen
            && change.is_highly_significant()
            && change.added.value.abs() > threshold
    };
    profile.functions(Activity::Work).any(has_moved)
}
