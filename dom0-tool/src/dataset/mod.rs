//! Runs and what is known about them: what `import` makes and `analysis` takes.
//!
//! A [`MeasuredRun`] is one execution of a workload in one boot. It has a [`Pass`], named [`Counts`], and
//! a [`Measurement`] for each metric. A measurement of a timed run is a [`Sample`]. What the plan
//! knew of each workload is in its [`Declaration`], so nothing downstream reads a meaning into a
//! name or into the order of the runs.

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
pub use warning::{VariantNames, Warning};

/// A string that many samples share.
pub type Text = Arc<str>;

/// The informational metrics that every run has, in seconds.
pub const CPU_TIMES: [&str; 3] = ["user_time", "system_time", "steal_time"];

/// What measured time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// The lab's: one nanosecond an instruction.
    #[default]
    Instructions,
    Wall,
}

/// How boots give an interval. A plan fixes it before any is measured.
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
    /// In the input's order, including variants that have no sample.
    pub variants: Vec<Text>,
    /// In the input's order, including workloads that have no sample.
    /// Each point of a sweep is a workload with a name of its own: `hackbench[groups=4]`.
    pub workloads: IndexMap<Text, Declaration>,
    /// The input is a plan that has not been finished.
    pub interim: bool,
    /// Linux ran with no hypervisor, so its task switches are the only switches there are.
    pub no_hypervisor: bool,
    /// For each variant that is the baseline less some mitigations, their names.
    pub left_out: IndexMap<Text, Vec<Text>>,
    /// For each variant that is one combination of some lists of options, its choice from each.
    pub crossed: IndexMap<Text, Vec<Text>>,
    /// For each variant that an exported table says was not exercised, the baseline that this holds against.
    pub not_exercised: IndexMap<Text, Text>,
    pub runs: Vec<MeasuredRun>,
    pub boots: Vec<VerifiedBoot>,
    /// Reasons for doubt, in whole sentences that every report must show.
    pub warnings: Vec<String>,
    /// What was assumed where the input did not say, likewise.
    pub notes: Vec<String>,
}

impl Dataset {
    /// Only two of its variants.
    pub fn between(&self, baseline: &str, variant: &str) -> Self {
        let is_kept = |boot: &BootId| [baseline, variant].contains(&&*boot.variant);
        let mut pair = self.clone();
        pair.runs.retain(|run| is_kept(&run.boot));
        pair.boots.retain(|boot| is_kept(&boot.id));
        pair.variants = vec![baseline.into(), variant.into()];
        pair.baseline = Some(baseline.into());
        pair
    }

    /// The boots of several plans that have the same variants and workloads. None is paired by round.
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
        (self.warnings).extend(warnings.into_iter().map(|it| it.to_string()));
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

    /// The runs that could not keep up, and the requests a second that they reached.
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
    /// Those that Xen has in force, apart from XPTI.
    pub mitigations: Option<String>,
    /// Further findings as label and value: `("XPTI", "dom0 on, domU on")`.
    pub facts: Vec<(String, String)>,
}
