//! The data model between `import`, which produces it, and `analysis`, which reads it.
//!
//! A [`MeasuredRun`] is one execution of a workload in one boot. It has a [`Pass`], named
//! [`Counts`], and a [`Measurement`] for each metric. A measurement of a timed run is a [`Sample`].
//! Each workload has a [`Declaration`], so later code never has to infer a meaning from a name or
//! from the order of the runs.

mod counts;
mod declaration;
mod origin;
mod run;
mod warning;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use counts::{Counts, count};
pub use declaration::{Declaration, DeclaredMetric, Percentile, Sweep};
pub use origin::Origin;
pub use run::{
    BootId, Conditions, ExecutedCode, Incident, MeasuredRun, Measurement, Pass, RunProfile, Sample,
};
pub use warning::{DifferingBoots, VariantNames, Warning};

/// A string that many samples share.
pub type Text = Arc<str>;

/// The informational metrics that every run has, in seconds.
pub const CPU_TIMES: [&str; 3] = ["user_time", "system_time", "steal_time"];

/// The clock that timed the runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// The emulated lab's clock, which advances by one nanosecond for each instruction.
    #[default]
    Instructions,
    Wall,
}

/// The statistical method for intervals. A plan fixes it before any boot is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Each side's boots are independent samples.
    #[default]
    Welch,
    /// Each round gives one difference, so drift between rounds cancels.
    Paired,
}

/// Everything read from one input.
#[derive(Clone, Debug, Default)]
pub struct Dataset {
    /// The baseline that the input names, if it names one.
    pub baseline: Option<Text>,
    /// The variants in the input's order, including those that have no sample.
    pub variants: Vec<Text>,
    /// The workloads in the input's order, including those that have no sample. Each point of a
    /// sweep is a separate workload, such as `hackbench[groups=4]`.
    pub workloads: IndexMap<Text, Declaration>,
    /// The input is a plan that has not been finished.
    pub interim: bool,
    /// Linux ran with no hypervisor, so its task switches are the only switches there are.
    pub no_hypervisor: bool,
    /// The mitigations that each variant leaves out, for variants that leave out any.
    pub left_out: IndexMap<Text, Vec<Text>>,
    /// The option that each variant takes from each list, for variants that combine several lists
    /// of options.
    pub crossed: IndexMap<Text, Vec<Text>>,
    /// Maps each variant that an exported table marks as not exercised to the baseline that it was
    /// compared with.
    pub not_exercised: IndexMap<Text, Text>,
    pub runs: Vec<MeasuredRun>,
    pub boots: Vec<VerifiedBoot>,
    /// The text of each [`Warning`]. Every report must show them.
    pub warnings: Vec<Warning>,
    /// Sentences that say what was assumed where the input was silent. Every report must show them.
    pub notes: Vec<String>,
}

impl Dataset {
    /// Returns a copy that has only these two variants.
    pub fn between(&self, baseline: &str, variant: &str) -> Self {
        let is_kept = |boot: &BootId| [baseline, variant].contains(&&*boot.variant);
        let mut pair = self.clone();
        pair.runs.retain(|run| is_kept(&run.boot));
        pair.boots.retain(|boot| is_kept(&boot.id));
        pair.variants = vec![baseline.into(), variant.into()];
        pair.baseline = Some(baseline.into());
        pair
    }

    /// Joins the datasets of several plans that have the same variants and workloads. The result is
    /// not paired by round.
    pub fn joined<'a>(mut parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let mut all = parts.next()?.clone();
        for part in parts {
            all.runs.extend_from_slice(&part.runs);
            all.boots.extend_from_slice(&part.boots);
            all.warnings.extend_from_slice(&part.warnings);
        }
        all.rename_boots(|boot| BootId {
            paired_round: None,
            ..boot.clone()
        });
        Some(all)
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        self.warnings.extend(warnings);
    }

    /// Replaces the identity of every boot. The runs of one boot still share one allocation.
    pub fn rename_boots(&mut self, new: impl Fn(&BootId) -> BootId) {
        let mut renamed = HashMap::new();
        let ids = self.runs.iter_mut().map(|run| &mut run.boot);
        for id in ids.chain(self.boots.iter_mut().map(|boot| &mut boot.id)) {
            let entry = renamed.entry(Arc::clone(id));
            *id = entry.or_insert_with(|| Arc::new(new(id))).clone();
        }
    }

    /// Returns the name of a workload's primary metric.
    pub fn primary_of(&self, workload: &str) -> Option<&str> {
        self.workloads.get(workload)?.primary.as_deref()
    }

    /// Every measurement of every timed run.
    pub fn samples(&self) -> impl Iterator<Item = Sample<'_>> + Clone {
        self.runs.iter().flat_map(MeasuredRun::samples)
    }

    /// The runs that gave no sample, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&MeasuredRun, &str)> {
        self.runs.iter().filter_map(|run| match &run.incident {
            Some(Incident::Failed(reason)) => Some((run, &**reason)),
            _ => None,
        })
    }

    /// Returns the runs that could not keep up with their request rate, and the rate that each
    /// reached.
    pub fn saturations(&self) -> impl Iterator<Item = (&MeasuredRun, f64)> {
        self.runs.iter().filter_map(|run| match run.incident {
            Some(Incident::Saturated(rate)) => Some((run, rate)),
            _ => None,
        })
    }
}

/// What was verified about one boot whose runs are in the dataset.
#[derive(Clone, Debug)]
pub struct VerifiedBoot {
    pub id: Arc<BootId>,
    pub cpu: String,
    pub xen_version: String,
    pub build_id: String,
    pub command_line: String,
    /// The mitigations that Xen has in force, apart from XPTI.
    pub mitigations: Option<String>,
    /// Other verified settings as label and value, such as `("XPTI", "dom0 on, domU on")`.
    pub facts: Vec<(String, String)>,
}
