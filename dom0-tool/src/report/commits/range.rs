//! The input and the output of a report on a range of commits, and the closing lines of that report.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::chain;

use crate::analysis::bisection::BisectionRound;
use crate::analysis::{Analysis, Margin, Refusal, analyse};
use crate::dataset::Dataset;
use crate::report::document::Document;
use crate::report::numbers::count;
use crate::report::sections::{notices, setup};
use crate::source::{Built, Commit};

/// A range of commits, with the builds and measurements that have been made of them.
pub struct Commits<'a> {
    pub repository: &'a Path,
    /// The options that make another `bisect` command measure in the same way.
    pub arguments: Vec<String>,
    pub all: &'a [Commit],
    /// Each build, or its first compiler error, by the commit's index in `all`.
    pub builds: &'a BTreeMap<usize, Result<Built, String>>,
    pub steps: &'a [MeasuredStep],
    /// Whether the user supplied Xen's `.config`.
    pub has_custom_config: bool,
    pub margin: Margin,
}

/// One finished plan of a series or a bisection. Each variant is named after its commit.
pub struct MeasuredStep {
    /// The plan's results folder, relative to the folder of the whole series or bisection.
    pub folder: String,
    /// The bisection round that this plan measured. A series has none.
    pub round: Option<BisectionRound>,
    pub dataset: Dataset,
}

/// The finished report on a series or a bisection.
pub struct Conclusion {
    pub text: String,
    /// Only a bisection has a JSON form.
    pub json: Option<String>,
    /// The reason why the result is incomplete, if it is.
    pub failure: Option<String>,
    /// The folder of the step whose report has the figures in full.
    pub details: Option<String>,
}

impl MeasuredStep {
    /// Returns the name of the workload's primary metric.
    pub fn primary_of(&self, workload: &str) -> Option<&str> {
        self.dataset.workloads.get(workload)?.primary.as_deref()
    }
}

impl Conclusion {
    /// Returns the name and contents of each file to save in the results folder.
    pub fn files(&self) -> Vec<(&'static str, &str)> {
        match &self.json {
            Some(json) => vec![("bisect.txt", &self.text), ("bisect.json", json)],
            None => vec![("cover-letter.txt", &self.text)],
        }
    }
}

impl Commits<'_> {
    pub(super) fn analyse<'d>(
        &self,
        dataset: Option<&'d Dataset>,
    ) -> Result<Option<Analysis<'d>>, Refusal> {
        dataset.map(|it| analyse(it, self.margin)).transpose()
    }

    pub(super) fn compiler(&self) -> Option<&str> {
        Some(&self.builds.values().flatten().next()?.compiler)
    }

    /// Writes the warnings, and then one paragraph with the caveats and the set-up.
    pub(super) fn write_closing(&self, doc: &mut Document, analysis: &Analysis) {
        doc.notices(notices::warnings(analysis));
        let caveats = notices::caveats(analysis).into_iter().map(String::from);
        doc.paragraphs(
            chain(caveats, self.setup(analysis)).reduce(|text, next| text + " " + &next),
        );
    }

    fn setup(&self, analysis: &Analysis) -> Option<String> {
        let (boot, sample) = (
            analysis.dataset.boots.first()?,
            analysis.dataset.samples().next()?,
        );
        let fact = |wanted| {
            boot.facts
                .iter()
                .find(|(label, _)| label == wanted)
                .map(|(_, value)| &**value)
        };
        let build = match (self.has_custom_config, fact("Debug build") == Some("yes")) {
            (true, true) => "debug build with a custom config",
            (true, false) => "custom config",
            (false, true) => "debug build",
            (false, false) => "release build",
        };
        let boots = self.steps.iter().map(|step| step.dataset.boots.len()).sum();
        let details = chain!(
            [build.to_owned()],
            self.compiler().map(short_compiler_name),
            fact("XPTI").map(|state| format!("XPTI {state}")),
            sample.run.conditions.guest.as_deref().map(String::from),
            [count(boots, "boot")],
            sample.run.origin.day(),
        );
        setup::summary(analysis, details)
    }
}

/// Shortens `gcc (Debian 12.2.0-14) 12.2.0` to `gcc 12.2.0`.
fn short_compiler_name(compiler: &str) -> String {
    match compiler.split_once(" (").zip(compiler.rsplit_once(") ")) {
        Some(((name, _), (_, version))) => format!("{name} {version}"),
        None => compiler.into(),
    }
}
