//! A bisection's answer. The keys of its JSON are public: add to them, but never rename or remove one.

use std::ops::Range;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    Commits, Conclusion, Mail, Step, bisect_command, first_line, functions, margin_to_find,
    mishaps, say_mishaps, why_silent,
};
use crate::analysis::bisection::{Answer, FALSE_CONFIRMATION, Need, Purpose, Search};
use crate::analysis::{Analysis, Comparison, Refusal, Side, Undecided, VariantComparison, analyse};
use crate::dataset::Dataset;
use crate::profile::CostMetric;
use crate::report::numbers::{change, count, percent_at_most, ratio};
use crate::report::profile::change_json;
use crate::report::sections;

/// JSON has them all.
const MOST_CANDIDATES: usize = 12;
const MOST_FUNCTIONS: usize = 10;

struct Finding<'a> {
    commits: &'a Commits<'a>,
    search: &'a Search,
    answer: Answer,
    /// The last pair that was compared: the ends, or the bracket.
    analysis: Option<&'a Analysis<'a>>,
}

/// `search` has its answer.
pub fn bisection(commits: &Commits, search: &Search) -> Result<Conclusion, Refusal> {
    let answer = match search.need() {
        Need::Nothing(answer) => *answer,
        _ => Answer::Unclear,
    };
    let kind = |step: &'_ Step| step.trial.clone().map(|it| (it.purpose, it.workload));
    let pairs = commits
        .steps
        .iter()
        .filter(|step| kind(step).is_some_and(|(purpose, _)| purpose != Purpose::Middle));
    let last = pairs.clone().next_back();
    let looks = pairs.filter(|step| last.is_some_and(|last| kind(last) == kind(step)));
    let dataset = Dataset::joined(looks.map(|step| &step.dataset));
    let analysis = (dataset.as_ref().map(|it| analyse(it, commits.margin))).transpose()?;
    let finding = Finding {
        commits,
        search,
        answer,
        analysis: analysis.as_ref(),
    };
    Ok(Conclusion {
        text: finding.text(),
        json: Some(format!("{:#}\n", finding.json())),
        failure: matches!(answer, Answer::BrokenEnd(_))
            .then(|| "an end of the range cannot be measured; choose another".into()),
        details: last.map(|step| step.folder.clone()),
    })
}

impl Finding<'_> {
    fn candidates(&self) -> Range<usize> {
        let [low, high] = self.search.bracket();
        match self.answer {
            Answer::Confirmed | Answer::Unclear => low + 1..high + 1,
            Answer::Unconfirmed => 1..self.commits.all.len(),
            Answer::SameCode | Answer::BrokenEnd(_) | Answer::Alike | Answer::NotShown => 0..0,
        }
    }

    fn culprit(&self) -> Option<usize> {
        let only = self.candidates().exactly_one().ok();
        only.filter(|_| self.answer == Answer::Confirmed)
    }

    fn comparison(&self) -> Option<&VariantComparison<'_>> {
        self.analysis?.variant_comparisons.first()
    }

    /// The bracket's late end against its early one.
    fn confirmed(&self) -> Option<(&VariantComparison<'_>, &Comparison<'_>)> {
        let comparison = self
            .comparison()
            .filter(|_| self.answer == Answer::Confirmed)?;
        Some((comparison, comparison.primaries().next()?))
    }

    /// Why ends that the search found alike are not cleared. It sees only the typical prices, and
    /// not which code ran.
    fn undecided(&self) -> Option<Undecided> {
        let comparison = self
            .comparison()
            .filter(|_| matches!(self.answer, Answer::Alike | Answer::NotShown))?;
        comparison
            .primaries()
            .find_map(|row| row.judgement?.undecided)
    }

    /// Each with its reason.
    fn skipped(&self) -> Vec<(usize, String)> {
        let Commits {
            all, builds, steps, ..
        } = self.commits;
        let why = |(&place, build): (&usize, &Result<_, String>)| match build {
            Err(error) => Some((place, format!("does not build: {}", first_line(error)))),
            Ok(_) => {
                let name = all[place].short();
                let datasets = steps.iter().map(|step| &step.dataset);
                let mut tried = datasets.filter(|it| it.variants.iter().any(|it| **it == *name));
                let why = tried.find_map(|dataset| why_silent(dataset, name))?;
                Some((place, format!("does not run: {why:.140}")))
            }
        };
        builds.iter().filter_map(why).collect()
    }

    /// Of the last pair, but for a commit that is skipped altogether.
    fn mishaps(&self) -> Vec<String> {
        let Some(dataset) = self.analysis.map(|it| it.dataset) else {
            return Vec::new();
        };
        let ran = (dataset.variants.iter()).filter(|name| why_silent(dataset, name).is_none());
        ran.filter_map(|name| {
            Some(format!(
                "{name} gave {}",
                say_mishaps(&mishaps(dataset, name))?
            ))
        })
        .collect()
    }

    fn headline(&self) -> String {
        let all = self.commits.all;
        let ends = format!("{} and {}", all[0].short(), all[all.len() - 1].short());
        let workload = self.search.workload().unwrap_or_default();
        let is_gain = self.search.ends().is_some_and(|ends| ends.log < 0.0);
        let way = if is_gain { "faster" } else { "slower" };
        let [early, late] = self.search.bracket().map(|end| all[end].short());
        match self.answer {
            _ if self.undecided() == Some(Undecided::NotExercised) => format!(
                "The range is not exercised: none of the code in which {ends} differ ran in a measured window, \
                 so nothing was bisected. Give --matrix or --xen to make it run."
            ),
            _ if self.undecided() == Some(Undecided::DependsOnCpu) => format!(
                "Whether {ends} differ by {} depends on the CPU, so nothing was bisected. A smaller --margin may find the commit.",
                self.commits.margin
            ),
            Answer::SameCode => {
                format!("{ends} build to the same code, so there is nothing to find.")
            }
            Answer::BrokenEnd(end) => format!(
                "{} cannot be measured, so nothing was bisected.",
                all[end].short()
            ),
            Answer::Alike if !self.mishaps().is_empty() => format!(
                "{ends} are within {} where both have a figure, so nothing was bisected.",
                self.commits.margin
            ),
            Answer::Alike => format!(
                "{ends} are within {}, so there is nothing to find.",
                self.commits.margin
            ),
            Answer::NotShown => format!(
                "{ends} are not shown to differ by {} or more, so nothing was bisected. More `repeats` or a quieter host may show it.",
                self.commits.margin
            ),
            Answer::Confirmed if self.culprit().is_some() => {
                format!("This commit makes {workload} {way}:")
            }
            Answer::Confirmed => format!(
                "One of these commits makes {workload} {way}. Those that would tell which cannot be measured."
            ),
            Answer::Unclear => format!(
                "One or more of these commits make {workload} {way}. The one in their middle is too noisy to place, or has a part of the change."
            ),
            Answer::Unconfirmed => format!(
                "No commit is named. The search ended between {early} and {late}, but fresh boots of those do not show {workload} {way}. \
                 The host may have drifted, or the change may be spread over many commits."
            ),
        }
    }

    fn text(&self) -> String {
        let (mut mail, all) = (Mail::default(), self.commits.all);
        mail.paragraph(&self.headline());
        if self.answer != Answer::Unconfirmed {
            mail.gap();
            for commit in all[self.candidates()].iter().take(MOST_CANDIDATES) {
                mail.commit("  ", commit);
            }
            if let more @ 1.. = self.candidates().len().saturating_sub(MOST_CANDIDATES) {
                mail.line(&format!("  and {more} more; --format json has them all"));
            }
        }
        if let Some((analysis, comparison)) = self.analysis.zip(self.comparison())
            && !matches!(self.answer, Answer::BrokenEnd(_))
        {
            let fresh = self
                .search
                .confirmation()
                .map_or("", |_| ", in fresh boots");
            mail.paragraph(&format!(
                "Slowdown of {} against {}{fresh}, with its 95% interval:",
                comparison.variant, analysis.baseline
            ));
            let width = comparison
                .primaries()
                .map(|row| row.key.workload.len())
                .max();
            for row in comparison.primaries() {
                mail.row(comparison, row, width.unwrap_or(0).min(24));
            }
            mail.costly_operations(comparison);
        }
        if self
            .culprit()
            .is_some_and(|place| all[place].parents.len() > 1)
        {
            mail.paragraph("It is a merge. Only first parents were followed; bisect the merged branch to go further.");
        }
        self.remainders(&mut mail);
        mail.gap();
        for (place, why) in self.skipped() {
            mail.wrapped(&format!("{} {why}", all[place].short()), "", "  ");
        }
        for note in self.mishaps() {
            mail.wrapped(&note, "", "  ");
        }
        if let Some(ends) = self.search.ends() {
            mail.paragraph(&format!(
                "The {} together give {}. The chance that a step took the wrong half is at most {}, and that a commit with no effect is confirmed, {}%.",
                count(all.len() - 1, "commit"),
                ratio(ends.slowdown()),
                percent_at_most(self.search.chance_of_a_wrong_turn() - 1e-12),
                FALSE_CONFIRMATION * 100.0
            ));
        }
        if let Some(analysis) = self.analysis {
            mail.closing(self.commits, analysis);
        }
        mail.text()
    }

    fn remainders(&self, mail: &mut Mail) {
        for rest in self
            .search
            .remainders()
            .iter()
            .filter(|_| self.answer == Answer::Confirmed)
        {
            let ends = rest.between.map(|end| self.commits.all[end].short());
            mail.paragraph(&format!(
                "The change is shared: another {} lies in {}..{}. To find that:",
                change(rest.slowdown - 1.0),
                ends[0],
                ends[1]
            ));
            let mut arguments = self.commits.arguments.clone();
            arguments.extend(
                self.search
                    .workload()
                    .map(|name| format!("--workload={name}")),
            );
            arguments.extend(margin_to_find(rest.slowdown, self.commits.margin));
            // A command that is wrapped cannot be pasted.
            mail.0.push(format!(
                "  {}",
                bisect_command(self.commits.repository, ends, &arguments)
            ));
        }
    }

    fn step(&self, step: &Step) -> Value {
        let analysis = analyse(&step.dataset, self.commits.margin).ok();
        let trial = step.trial.as_ref();
        let commits = trial
            .into_iter()
            .flat_map(|it| &it.commits)
            .map(|&at| &self.commits.all[at].id);
        let primaries = analysis
            .iter()
            .flat_map(|it| &it.series)
            .filter(|it| it.key.primary);
        let values = primaries.map(|series| {
            let values = series
                .cells
                .iter()
                .map(|cell| Side::of(cell, &series.key).value);
            json!({
                "workload": series.key.workload, "metric": series.key.metric,
                "unit": series.key.unit, "values": values.collect_vec(),
            })
        });
        json!({
            "folder": step.folder,
            "purpose": trial.map(|it| it.purpose).unwrap_or(Purpose::Ends),
            "commits": commits.collect_vec(),
            "boots": step.dataset.boots.len(),
            "results": values.collect_vec(),
        })
    }

    /// Keys that do not name cycles are in instructions.
    fn functions_json(&self) -> Option<Vec<Value>> {
        let (comparison, row) = self.confirmed()?;
        let profile = (comparison.profiles.iter()).find(|it| it.workload == row.key.workload)?;
        let each = functions(comparison, row)
            .into_iter()
            .filter_map(|function| {
                let mut counted = profile.in_instructions().functions(function.activity);
                let counted =
                    counted.find(|it| (it.layer, it.name) == (function.layer, function.name))?;
                let mut keys = change_json(&counted.change);
                keys["name"] = json!(function.name);
                keys["layer"] = json!(function.layer.key());
                if profile.metric == CostMetric::Cycles {
                    keys["cycles"] = change_json(&function.change);
                }
                Some(keys)
            });
        Some(each.take(MOST_FUNCTIONS).collect())
    }

    fn json(&self) -> Value {
        let id = |place: usize| &self.commits.all[place].id;
        let row = self.confirmed().map(|(_, row)| row);
        let remainders = self
            .search
            .remainders()
            .into_iter()
            .filter(|_| row.is_some());
        let sample = self.analysis.and_then(|it| it.dataset.samples().next());
        json!({
            "answer": match self.answer {
                _ if self.undecided() == Some(Undecided::NotExercised) => "not-exercised",
                _ if self.undecided() == Some(Undecided::DependsOnCpu) => "inconclusive",
                Answer::Confirmed if self.culprit().is_some() => "culprit",
                Answer::Confirmed | Answer::Unclear => "candidates",
                Answer::Unconfirmed => "unconfirmed",
                Answer::SameCode => "same-code",
                Answer::Alike => "within",
                Answer::NotShown => "inconclusive",
                Answer::BrokenEnd(_) => "broken-end",
            },
            "culprit": self.culprit().map(id),
            "subject": self.culprit().map(|place| &self.commits.all[place].subject),
            "candidates": self.candidates().map(id).collect_vec(),
            "workload": self.search.workload(),
            "slowdown": row.and_then(Comparison::slowdown),
            "interval": row.and_then(Comparison::interval).map(|it| [it.low, it.high]),
            "depends_on_cpu": self.comparison().is_some_and(|it| it.primaries().any(|row| sections::causes::dependence_on_cpu(row).is_some())),
            "functions": self.functions_json().unwrap_or_default(),
            "whole_slowdown": self.search.ends().map(|ends| ends.slowdown()),
            "shared_with": remainders.map(|rest| {
                json!({ "good": id(rest.between[0]), "bad": id(rest.between[1]), "slowdown": rest.slowdown })
            }).collect_vec(),
            "skipped": self.skipped().into_iter().map(|(place, why)| {
                json!({ "commit": id(place), "reason": why })
            }).collect_vec(),
            "chance_of_a_wrong_turn": self.search.chance_of_a_wrong_turn(),
            "steps": self.commits.steps.iter().map(|step| self.step(step)).collect_vec(),
            "date": sample.and_then(|it| it.run.origin.date),
            "compiler": self.commits.builds.values().flatten().next().map(|built| &built.compiler),
            "emulated": self.analysis.map(|it| it.emulated),
            "caveats": self.analysis.map(sections::caveats).unwrap_or_default(),
            "warnings": self.analysis.iter().flat_map(|it| it.warnings.clone()).chain(self.mishaps()).collect_vec(),
        })
    }
}
