//! Joins the datasets of several inputs into one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use xptibench_workloads::Amount;

use super::convention::Assumed;
use super::copies::{Index, Overlap, rename_boots};
use super::csv::{Column, NOTHING, role_name};
use super::names::quote;
use super::{Loaded, place};
use crate::dataset::{Dataset, Declaration, Sweep, Text};

/// The most names that one message lists.
const MOST_NAMED: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("the inputs name different baselines, {} and {}; choose one with --baseline", quote(.0), quote(.1))]
    Baselines(Text, Text),
    #[error("--baseline {} is not a variant of the input; choose from {}", quote(.0), .1)]
    NoSuchBaseline(String, String),
    #[error("{0} was measured with no hypervisor and {1} was not; report on them separately")]
    Hypervisors(PathBuf, PathBuf),
    #[error(
        "{} and {}: duplicate sample: both hold boot {} of {}, which can count only once; leave out \
         the copy, or give a separate boot a name of its own", .places[0], .places[1], quote(.boot), quote(.variant)
    )]
    Copy {
        places: [String; 2],
        variant: Text,
        boot: Text,
    },
    #[error("{} and {}: duplicate samples: both hold figures of boot {}, which can count only once; leave out the export", .0.display(), .1.display(), quote(.2))]
    Export(PathBuf, PathBuf, Text),
    #[error(
        "{} and {} disagree on the {what} of {}: {} and {}; report on them separately, or export \
         one as CSV and change its `{column}` column",
        .inputs[0].display(), .inputs[1].display(), quote(.workload), quote(&.values[0]), quote(&.values[1])
    )]
    Disagreement {
        inputs: Box<[PathBuf; 2]>,
        workload: Text,
        what: &'static str,
        column: &'static str,
        values: Box<[String; 2]>,
    },
}

pub(super) fn merge(
    mut inputs: Vec<(&Path, Loaded)>,
    baseline: Option<&str>,
) -> Result<Dataset, MergeError> {
    let measured = |bare: bool| {
        inputs
            .iter()
            .find(|(_, input)| input.dataset.no_hypervisor == bare)
    };
    if let (Some((bare, _)), Some((other, _))) = (measured(true), measured(false)) {
        return Err(MergeError::Hypervisors(bare.into(), other.into()));
    }
    let named = inputs
        .iter()
        .filter_map(|(_, input)| input.dataset.baseline.clone());
    let named = named.unique().collect_vec();
    if let ([a, b, ..], None) = (&named[..], baseline) {
        return Err(MergeError::Baselines(a.clone(), b.clone()));
    }
    keep_boots_apart(&mut inputs)?;
    super::levels::keep_apart(&mut inputs);

    let mut all = Dataset {
        baseline: named.into_iter().next(),
        ..Dataset::default()
    };
    let mut sources = Sources::default();
    for (
        path,
        Loaded {
            dataset: input,
            assumed,
            ..
        },
    ) in inputs
    {
        for (name, declaration) in input.workloads {
            let joined = all
                .workloads
                .entry(name.clone())
                .or_insert_with(|| declaration.clone());
            sources.join(&name, joined, declaration, path, &assumed)?;
        }
        all.interim |= input.interim;
        all.no_hypervisor |= input.no_hypervisor;
        match all.runs.is_empty() {
            true => all.runs = input.runs,
            false => all.runs.extend(input.runs),
        }
        all.crossed.extend(input.crossed);
        all.left_out.extend(input.left_out);
        all.not_exercised.extend(input.not_exercised);
        all.variants.extend(input.variants);
        all.boots.extend(input.boots);
        all.warnings.extend(input.warnings);
        all.notes.extend(input.notes);
    }
    all.variants = all.variants.into_iter().unique().collect();
    all.notes.extend(assumed_primaries(&all, &sources));

    if let Some(name) = baseline {
        let Some(variant) = all.variants.iter().find(|variant| ***variant == *name) else {
            let mut names = all.variants.iter().take(MOST_NAMED).map(|name| quote(name));
            return Err(MergeError::NoSuchBaseline(name.into(), names.join(", ")));
        };
        all.baseline = Some(variant.clone());
    }
    Ok(all)
}

/// Refuses copies, and renames the boots of an input that only shares their names with another.
fn keep_boots_apart(inputs: &mut [(&Path, Loaded)]) -> Result<(), MergeError> {
    let mut to_rename = Vec::new();
    for (position, (path, input)) in inputs.iter().enumerate().skip(1) {
        let index = Index::of(input);
        for (earlier_path, earlier) in &inputs[..position] {
            match index.overlap(earlier) {
                Overlap::None => {}
                Overlap::Names => to_rename.push(position),
                Overlap::Means(boot) => {
                    return Err(MergeError::Export(earlier_path.into(), path.into(), boot));
                }
                Overlap::Copy([first, second]) => {
                    let boot = &input.dataset.runs[second].boot;
                    return Err(MergeError::Copy {
                        places: [
                            place(earlier_path, earlier.lines.get(first)),
                            place(path, input.lines.get(second)),
                        ],
                        variant: boot.variant.clone(),
                        boot: boot.name.clone(),
                    });
                }
            }
        }
    }
    for position in to_rename.into_iter().dedup() {
        let (path, input) = &mut inputs[position];
        rename_boots(&mut input.dataset, position + 1);
        if input.is_named {
            continue;
        }
        input.dataset.warnings.push(format!(
            "{} names its boots as an earlier input does, but has other values. They are \
             taken as further boots.",
            path.display()
        ));
    }
    Ok(())
}

/// The input that first stated something of a workload, by workload and by the column for it.
#[derive(Default)]
struct Sources<'a>(HashMap<(Text, Column), &'a Path>);

impl<'a> Sources<'a> {
    /// What an input states overrides what was assumed of another, and must agree with what another
    /// states. Of two assumptions the first holds.
    fn join(
        &mut self,
        workload: &Text,
        joined: &mut Declaration,
        new: Declaration,
        path: &'a Path,
        assumed: &Assumed,
    ) -> Result<(), MergeError> {
        let mut state = |column: Column, what, values: [String; 2]| match self
            .0
            .get(&(workload.clone(), column))
        {
            Some(&first) if values[0] != values[1] => Err(MergeError::Disagreement {
                inputs: [first.into(), path.into()].into(),
                workload: workload.clone(),
                what,
                column: column.name(),
                values: values.into(),
            }),
            Some(_) => Ok(()),
            None => {
                self.0.insert((workload.clone(), column), path);
                Ok(())
            }
        };
        if !assumed.role.contains(workload) {
            state(
                Column::Role,
                "role",
                [joined.role, new.role].map(|role| role_name(role).into()),
            )?;
            joined.role = new.role;
        }
        if !assumed.sweep.contains(workload) {
            let name =
                |sweep: &Option<Sweep>| sweep.as_ref().map_or(NOTHING.into(), Sweep::to_string);
            state(
                Column::Sweep,
                "sweep",
                [&joined.sweep, &new.sweep].map(name),
            )?;
            joined.sweep = new.sweep;
        }
        if let Some(primary) = new.primary {
            let so_far = joined.primary.get_or_insert_with(|| primary.clone());
            if !assumed.primary.contains(workload) {
                state(
                    Column::Primary,
                    "primary metric",
                    [so_far.to_string(), primary.to_string()],
                )?;
                *so_far = primary;
            }
        }
        joined.built_in |= new.built_in;
        for (name, metric) in new.metrics {
            // A count of operations is exact, so it is preferred wherever some input has one.
            let is_counted = metric
                .work
                .as_ref()
                .is_some_and(|work| work.amount == Amount::Operations);
            if is_counted || !joined.metrics.contains_key(&name) {
                joined.metrics.insert(name, metric);
            }
        }
        Ok(())
    }
}

/// Says which metric was taken as primary, where no input said and there was a choice.
fn assumed_primaries(all: &Dataset, sources: &Sources) -> Option<String> {
    let unstated = all.workloads.iter().filter(|(name, declaration)| {
        declaration.metrics.len() > 1
            && !sources
                .0
                .contains_key(&(Text::clone(name), Column::Primary))
    });
    let primaries: HashMap<_, _> = unstated
        .filter_map(|(name, it)| Some((name, it.primary.as_ref()?)))
        .collect();
    let with_a_rival = all.samples().filter_map(|sample| {
        let (workload, primary) = primaries.get_key_value(&sample.run.workload)?;
        (!sample.informational && sample.metric != **primary).then_some((workload, primary))
    });
    let mut taken =
        (with_a_rival.unique()).map(|(workload, metric)| format!("{metric} for {workload}"));
    let mut list = taken.by_ref().take(MOST_NAMED).join(", ");
    if let more @ 1.. = taken.count() {
        list += &format!(" and {more} more");
    }
    (!list.is_empty()).then(|| {
        format!(
            "No primary metric is marked, so the first was taken: {list}. To choose, mark one \
             `true` in a CSV table's `primary` column."
        )
    })
}
