//! The cover letter of a patch series, which compares each commit with its parent and the tip with
//! the base.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};

use super::failures::{FailedRun, describe_failed_runs, does_not_build, does_not_run, failed_runs};
use super::range::{Commits, Conclusion};
use super::rows::{changed_operations, commit_line, comparison_lines};
use crate::analysis::{Analysis, Comparison, Refusal, Undecided, VariantComparison, Verdict};
use crate::dataset::Dataset;
use crate::report::changes::{self, Rows, depends_on_cpu, is_proven, undecided_reason, verdict_of};
use crate::report::document::{Block, Document};
use crate::report::labels::metric_name;
use crate::report::numbers::count;
use crate::report::render::text::MAIL;
use crate::source::{Built, Commit};

/// The most workloads listed for one commit. `xptibench report` on the step's folder has them all.
const MAX_ROWS: usize = 4;

/// A commit that built and ran.
#[derive(Clone, Copy)]
struct MeasuredCommit<'a> {
    /// The commit's index in the range. The base is 0.
    index: usize,
    commit: &'a Commit,
    built: &'a Built,
    /// Commits that build to the same code are measured once, under the name of the first.
    variant: &'a str,
}

/// The reason why a commit is only named in a list, rather than given a paragraph.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unchanged {
    Within,
    Inconclusive,
    NotExercised,
    SameCode,
}

struct Letter<'a> {
    commits: &'a Commits<'a>,
    dataset: Option<&'a Dataset>,
    doc: Document,
    unchanged: BTreeMap<Unchanged, Vec<&'a str>>,
}

pub fn cover_letter(commits: &Commits) -> Result<Conclusion, Refusal> {
    let step = commits.steps.first();
    let dataset = step.map(|step| &step.dataset);
    let analysis = commits.analyse(dataset)?;
    let mut letter = Letter {
        commits,
        dataset,
        doc: Document::default(),
        unchanged: BTreeMap::new(),
    };
    letter
        .doc
        .paragraph(introduction(commits.all, analysis.as_ref()));

    let mut measured = Vec::new();
    for &index in commits.builds.keys() {
        match letter.measured_commit(index) {
            Ok(commit) => {
                match measured.last() {
                    Some(&parent) => letter.write_commit(parent, commit)?,
                    None => letter.write_first_commit(commit),
                }
                measured.push(commit);
            }
            Err(reason) => letter.write_entry(&commits.all[index], vec![reason]),
        }
    }
    letter.write_unchanged();
    if let [base, .., tip] = measured[..]
        && (base.index, tip.index) == (0, commits.all.len() - 1)
        && tip.index > 1
    {
        letter.write_whole_series(base, tip)?;
    }
    if let Some(analysis) = &analysis {
        commits.write_closing(&mut letter.doc, analysis);
    }
    let has_failed_runs = dataset.is_some_and(|it| it.failures().next().is_some());
    Ok(Conclusion {
        text: MAIL.render(&letter.doc),
        json: None,
        failure: match commits.builds.len() - measured.len() {
            0 => has_failed_runs.then(|| "some runs failed".into()),
            broken => Some(format!("{} could not be measured", count(broken, "commit"))),
        },
        details: step.map(|step| step.folder.clone()),
    })
}

fn introduction(commits: &[Commit], analysis: Option<&Analysis>) -> String {
    let (patches, base) = (count(commits.len() - 1, "commit"), commits[0].short());
    let mut text = format!("Performance of {patches} on top of {base}, measured by xptibench.");
    if let Some(analysis) = analysis {
        text += " Each figure is a slowdown against the parent, with its 95% interval.";
        if let Some(metric) = analysis.cost_metric().map(metric_name) {
            text += &format!(" Per-function figures are added {metric} per operation.");
        }
        let comparisons = analysis.variant_comparisons.iter();
        if comparisons
            .flat_map(|it| it.primaries())
            .all(|row| row.judgement.is_none())
        {
            text += " There are no verdicts, because a verdict needs two boots of each commit.";
        }
    }
    text
}

/// One interval in twenty excludes "no change" by chance, so a small change counts only in a
/// workload that is known to have executed the commit's code.
fn is_small_but_real(comparison: &VariantComparison, row: &Comparison) -> bool {
    let mut exercising = comparison.exercised_by.iter().flatten();
    changes::is_small_but_real(row) && exercising.contains(&row.key.workload)
}

/// Returns the workloads that changed enough to be listed, largest change first.
fn changed_rows<'a>(comparison: &'a VariantComparison) -> Rows<'a> {
    let size = |row: &Comparison| row.estimate.map_or(0.0, |it| it.log.abs());
    (comparison.primaries())
        .filter(|row| {
            is_proven(row.judgement) || depends_on_cpu(row) || is_small_but_real(comparison, row)
        })
        .sorted_by(|a, b| size(b).total_cmp(&size(a)))
        .collect()
}

/// Classifies a comparison that has no figures to list. Returns `None` if it has some.
fn unchanged_kind(comparison: &VariantComparison) -> Option<Unchanged> {
    let is_within = |row| verdict_of(row) == Some(Verdict::Within);
    if !changed_rows(comparison).is_empty() || !changed_operations(comparison).is_empty() {
        None
    } else if comparison.is_not_exercised() {
        Some(Unchanged::NotExercised)
    } else if comparison.primaries().all(is_within) {
        Some(Unchanged::Within)
    } else {
        Some(Unchanged::Inconclusive)
    }
}

/// Counts the workloads that have each verdict, as in `2 slower, 4 within 2%`.
fn tally(comparison: &VariantComparison, within: &str) -> String {
    // The numbers give the order.
    let outcome = |row: &Comparison| match (verdict_of(row), undecided_reason(row)) {
        (Some(Verdict::Slower), _) => (0, "slower"),
        (Some(Verdict::Faster), _) => (1, "faster"),
        (_, Some(Undecided::DependsOnCpu)) => (2, "dependent on the CPU"),
        _ if is_small_but_real(comparison, row) => (3, "small but real"),
        (Some(Verdict::Within), _) => (4, within),
        (_, Some(Undecided::NotExercised)) => (5, "not exercised"),
        _ => (6, "inconclusive"),
    };
    let counts = comparison
        .primaries()
        .map(outcome)
        .sorted()
        .dedup_with_count();
    counts
        .map(|(number, (_, outcome))| format!("{number} {outcome}"))
        .join(", ")
}

impl<'a> Letter<'a> {
    /// Returns the commit at `index`, or the reason why it could not be measured.
    fn measured_commit(&self, index: usize) -> Result<MeasuredCommit<'a>, String> {
        let Commits { all, builds, .. } = self.commits;
        let built = builds[&index].as_ref().map_err(|it| does_not_build(it))?;
        let mut builds = builds.iter();
        let same_code = builds.find(|(_, it)| it.as_ref().is_ok_and(|it| it.code == built.code));
        let variant = all[same_code.map_or(index, |(&first, _)| first)].short();
        match self.dataset.and_then(|it| does_not_run(it, variant)) {
            Some(reason) => Err(reason),
            None => Ok(MeasuredCommit {
                index,
                commit: &all[index],
                built,
                variant,
            }),
        }
    }

    fn failed_runs(&self, commit: MeasuredCommit) -> Vec<FailedRun<'a>> {
        (self.dataset).map_or_else(Vec::new, |it| failed_runs(it, commit.variant))
    }

    /// Compares two commits. Returns the lines to print, and the kind of non-change if nothing changed.
    fn compare(
        &self,
        before: MeasuredCommit,
        after: MeasuredCommit,
    ) -> Result<(Vec<String>, Option<Unchanged>), Refusal> {
        let dataset = self.dataset.filter(|_| before.variant != after.variant);
        let dataset = dataset.map(|it| it.between(before.variant, after.variant));
        let Some(analysis) = self.commits.analyse(dataset.as_ref())? else {
            return Ok((vec!["the same code".into()], Some(Unchanged::SameCode)));
        };
        let comparison = &analysis.variant_comparisons[0];
        let mut rows = changed_rows(comparison);
        rows.truncate(MAX_ROWS);
        let mut lines = comparison_lines(comparison, &rows);
        let tally = tally(comparison, &format!("within {}", analysis.margin));
        lines.push(
            match i128::from(after.built.text_bytes) - i128::from(before.built.text_bytes) {
                0 => format!("{tally}; text size unchanged"),
                bytes => format!("{tally}; text {bytes:+} bytes"),
            },
        );
        Ok((lines, unchanged_kind(comparison)))
    }

    fn write_entry(&mut self, commit: &Commit, details: Vec<String>) {
        self.doc.push(Block::Lines(vec![commit_line(commit)]));
        self.doc.push(Block::Details(details));
    }

    /// The first commit that ran is normally the base. It gets an entry only if something went wrong.
    fn write_first_commit(&mut self, first: MeasuredCommit) {
        let no_parent = (first.index > 0)
            .then(|| "no earlier commit ran, so there is nothing to compare it with".into());
        let details =
            chain(no_parent, describe_failed_runs(&self.failed_runs(first))).collect_vec();
        if !details.is_empty() {
            self.write_entry(first.commit, details);
        }
    }

    /// Compares `current` with `previous`, which is its parent unless the parent could not be measured.
    fn write_commit(
        &mut self,
        previous: MeasuredCommit,
        current: MeasuredCommit<'a>,
    ) -> Result<(), Refusal> {
        let mut notes = Vec::new();
        if previous.index + 1 != current.index {
            let previous = previous.commit.short();
            notes.push(format!(
                "against {previous}, the last commit that could be measured:"
            ));
        }
        let (inherited, mut new) = (self.failed_runs(previous), self.failed_runs(current));
        new.retain(|(run, _)| inherited.iter().all(|(it, _)| it.workload != run.workload));
        notes.extend(describe_failed_runs(&new));
        match self.compare(previous, current)? {
            (_, Some(kind)) if notes.is_empty() => {
                self.unchanged
                    .entry(kind)
                    .or_default()
                    .push(current.commit.short());
            }
            (lines, _) => self.write_entry(current.commit, [notes, lines].concat()),
        }
        Ok(())
    }

    fn write_unchanged(&mut self) {
        let within = format!("Within {}", self.commits.margin);
        let mut sentences = self.unchanged.iter().map(|(kind, commits)| {
            let label = match kind {
                Unchanged::Within => &within,
                Unchanged::Inconclusive => "Inconclusive",
                Unchanged::NotExercised => "Not exercised, since none of the changed code ran",
                Unchanged::SameCode => "Same code as the parent",
            };
            format!("{label}: {}.", commits.join(", "))
        });
        if !self.unchanged.is_empty() {
            self.doc.paragraph(sentences.join(" "));
        }
    }

    fn write_whole_series(
        &mut self,
        base: MeasuredCommit,
        tip: MeasuredCommit,
    ) -> Result<(), Refusal> {
        let (lines, _) = self.compare(base, tip)?;
        let [base, tip] = [base, tip].map(|end| end.commit.short());
        self.doc
            .paragraph(format!("The whole series, {tip} against {base}"));
        self.doc.push(Block::Details(lines));
        Ok(())
    }
}
