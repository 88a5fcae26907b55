//! Implements `--workload`, which keeps only some of the inputs' workloads.

use itertools::Itertools;

use super::names::quote;
use super::{Input, InputError, Loaded};
use crate::dataset::Declaration;

/// Whether `wanted` selects a workload. A sweep's name selects all of its points, and `hackbench`
/// selects `hackbench (xpti-on)`.
fn picks(wanted: &str, name: &str, declaration: &Declaration) -> bool {
    let family = declaration.sweep.as_ref().map(|sweep| &*sweep.family);
    [name].into_iter().chain(family).any(|name| {
        let rest = name.strip_prefix(wanted);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" ("))
    })
}

pub(super) fn pick(inputs: &mut [(&Input, Loaded)], wanted: &[String]) -> Result<(), InputError> {
    let all = || inputs.iter().flat_map(|(_, it)| &it.dataset.workloads);
    let is_unknown = |wanted: &&String| !all().any(|(name, it)| picks(wanted, name, it));
    if let Some(unknown) = wanted.iter().find(is_unknown) {
        let nearness = |name: &&str| strsim::levenshtein(name, unknown);
        let names = all()
            .map(|(name, _)| &**name)
            .unique()
            .sorted_by_key(nearness);
        let names = names.take(20).map(quote).join(", ");
        return Err(InputError::NoSuchWorkload(quote(unknown), names));
    }
    for (_, loaded) in inputs.iter_mut().filter(|_| !wanted.is_empty()) {
        let dataset = &mut loaded.dataset;
        (dataset.workloads).retain(|name, it| wanted.iter().any(|wanted| picks(wanted, name, it)));
        let runs = dataset.runs.iter();
        let kept = runs
            .map(|run| dataset.workloads.contains_key(&run.workload))
            .collect_vec();
        keep(&mut dataset.runs, &kept);
        keep(&mut loaded.lines, &kept);
        keep(&mut loaded.files, &kept);
    }
    Ok(())
}

fn keep<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}
