//! A series: each commit against its parent, and the tip against the base.

use itertools::Itertools;

use super::{
    Commits, Conclusion, Mail, changed_operations, first_line, mishaps, say_mishaps, why_silent,
};
use crate::analysis::{
    Analysis, Comparison, Refusal, Undecided, VariantComparison, Verdict, analyse,
};
use crate::dataset::{Dataset, MeasuredRun};
use crate::report::numbers::count;
use crate::report::sections::profile::metric_name;
use crate::source::{Built, Commit};

/// For one commit. Its step's own report has them all.
const MOST_ROWS: usize = 4;

/// A commit that was built and ran.
#[derive(Clone, Copy)]
struct Link<'a> {
    place: usize,
    commit: &'a Commit,
    built: &'a Built,
    /// The first commit with its code, which was measured for all of them.
    variant: &'a str,
}

struct Letter<'a> {
    commits: &'a Commits<'a>,
    dataset: Option<&'a Dataset>,
    mail: Mail,
    same: Vec<&'a str>,
    within: Vec<&'a str>,
    unclear: Vec<&'a str>,
    not_exercised: Vec<&'a str>,
}

pub fn cover_letter(commits: &Commits) -> Result<Conclusion, Refusal> {
    let step = commits.steps.first();
    let mut letter = Letter {
        commits,
        dataset: step.map(|step| &step.dataset),
        mail: Mail::default(),
        same: Vec::new(),
        within: Vec::new(),
        unclear: Vec::new(),
        not_exercised: Vec::new(),
    };
    let whole = (letter.dataset.map(|it| analyse(it, commits.margin))).transpose()?;
    let last = commits.all.len() - 1;
    letter.opening(whole.as_ref());

    let (mut links, mut faults) = (Vec::<Link>::new(), 0);
    for &place in commits.builds.keys() {
        match letter.link(place) {
            Ok(link) => {
                if let Some(&parent) = links.last() {
                    letter.commit(parent, link)?;
                } else {
                    letter.first(link);
                }
                links.push(link);
            }
            Err(why) => {
                faults += 1;
                letter.mail.gap();
                letter.mail.commit("", &commits.all[place]);
                letter.mail.wrapped(&why, "  ", "    ");
            }
        }
    }
    letter.the_rest();
    if let [base, .., tip] = links[..]
        && (base.place, tip.place) == (0, last)
        && last > 1
    {
        letter.whole(base, tip)?;
    }
    if let Some(analysis) = &whole {
        letter.mail.closing(commits, analysis);
    }
    let failed_runs = letter
        .dataset
        .is_some_and(|it| it.failures().next().is_some());
    Ok(Conclusion {
        text: letter.mail.text(),
        json: None,
        failure: match faults {
            0 => failed_runs.then(|| "some runs failed".into()),
            _ => Some(format!("{} could not be measured", count(faults, "commit"))),
        },
        details: step.map(|step| step.folder.clone()),
    })
}

fn verdict(row: &Comparison) -> Option<Verdict> {
    row.judgement.map(|judgement| judgement.verdict)
}

fn undecided(row: &Comparison) -> Option<Undecided> {
    row.judgement?.undecided
}

/// One row in twenty excludes no change by chance, so a small one counts only where the commit's
/// code is known to have run.
fn is_small_but_real(comparison: &VariantComparison, row: &Comparison) -> bool {
    let ran_it = |workloads: &Vec<&str>| workloads.contains(&row.key.workload);
    row.judgement.is_some_and(|it| it.small_but_real)
        && comparison.exercised_by.as_ref().is_some_and(ran_it)
}

/// The rows that are worth a line.
fn moved_rows<'c, 'a>(
    comparison: &'c VariantComparison<'a>,
) -> impl Iterator<Item = &'c Comparison<'a>> {
    comparison.primaries().filter(|row| {
        matches!(verdict(row), Some(Verdict::Slower | Verdict::Faster))
            || undecided(row) == Some(Undecided::DependsOnCpu)
            || is_small_but_real(comparison, row)
    })
}

fn text_size(before: Link, after: Link) -> String {
    match i128::from(after.built.text_bytes) - i128::from(before.built.text_bytes) {
        0 => "text size unchanged".into(),
        bytes => format!("text {bytes:+} bytes"),
    }
}

impl<'a> Letter<'a> {
    fn opening(&mut self, whole: Option<&Analysis>) {
        let all = self.commits.all;
        let mut text = format!(
            "Performance of {} on {}, by xptibench.",
            count(all.len() - 1, "commit"),
            all[0].short()
        );
        if let Some(analysis) = whole {
            text += " Each figure is a slowdown against the parent, with its 95% interval.";
            if let Some(metric) = analysis.cost_metric() {
                text += &format!(
                    " Per-function figures are added {} per operation.",
                    metric_name(metric)
                );
            }
        }
        let rows = whole
            .iter()
            .flat_map(|it| &it.variant_comparisons)
            .flat_map(|it| it.primaries());
        if whole.is_some() && rows.into_iter().all(|row| verdict(row).is_none()) {
            text += " There are no verdicts: they take two boots of each commit.";
        }
        self.mail.paragraph(&text);
    }

    fn link(&self, place: usize) -> Result<Link<'a>, String> {
        let Commits { all, builds, .. } = self.commits;
        let built = builds[&place].as_ref();
        let built = built.map_err(|error| format!("does not build: {}", first_line(error)))?;
        let mut twins = builds
            .iter()
            .filter(|(_, it)| it.as_ref().is_ok_and(|it| it.code == built.code));
        let variant = all[twins.next().map_or(place, |(&first, _)| first)].short();
        match self
            .dataset
            .and_then(|dataset| why_silent(dataset, variant))
        {
            Some(why) => Err(format!("does not run: {why:.140}")),
            None => Ok(Link {
                place,
                commit: &all[place],
                built,
                variant,
            }),
        }
    }

    /// Nothing, if they are the same code.
    fn between(&self, before: Link, after: Link) -> Option<Dataset> {
        let dataset = self.dataset.filter(|_| before.variant != after.variant)?;
        Some(dataset.between(before.variant, after.variant))
    }

    fn mishaps(&self, link: Link) -> Vec<(&'a MeasuredRun, String)> {
        (self.dataset).map_or_else(Vec::new, |it| mishaps(it, link.variant))
    }

    /// The base, or else the first commit that ran.
    fn first(&mut self, link: Link) {
        let no_parent =
            (link.place > 0).then(|| "nothing before it ran, so it has no figure".into());
        let notes = no_parent
            .into_iter()
            .chain(say_mishaps(&self.mishaps(link)));
        for (index, note) in notes.enumerate() {
            if index == 0 {
                self.mail.gap();
                self.mail.commit("", link.commit);
            }
            self.mail.wrapped(&note, "  ", "    ");
        }
    }

    fn commit(&mut self, parent: Link<'a>, link: Link<'a>) -> Result<(), Refusal> {
        let (name, follows) = (link.commit.short(), parent.place + 1 == link.place);
        let dataset = self.between(parent, link);
        let analysis = (dataset.as_ref().map(|it| analyse(it, self.commits.margin))).transpose()?;
        let comparison = analysis.as_ref().map(|it| &it.variant_comparisons[0]);
        let (inherited, mut new) = (self.mishaps(parent), self.mishaps(link));
        new.retain(|(run, _)| {
            inherited
                .iter()
                .all(|(old, _)| old.workload != run.workload)
        });
        let has_figures = comparison.is_some_and(|it| {
            moved_rows(it).next().is_some() || !changed_operations(it).is_empty()
        });
        if follows && new.is_empty() && !has_figures {
            let is_within = |row| verdict(row) == Some(Verdict::Within);
            let list = match comparison {
                None => &mut self.same,
                Some(comparison) if comparison.is_not_exercised() => &mut self.not_exercised,
                Some(comparison) if comparison.primaries().all(is_within) => &mut self.within,
                Some(_) => &mut self.unclear,
            };
            list.push(name);
            return Ok(());
        }
        self.mail.gap();
        self.mail.commit("", link.commit);
        if !follows {
            let against = parent.commit.short();
            self.mail
                .line(&format!("  against {against}, the last that was measured:"));
        }
        if let Some(note) = say_mishaps(&new) {
            self.mail.wrapped(&note, "  ", "    ");
        }
        self.rows(analysis.as_ref(), text_size(parent, link));
        Ok(())
    }

    /// The workloads that moved, most first, and then a line on the others.
    fn rows(&mut self, analysis: Option<&Analysis>, size: String) {
        let Some(comparison) = analysis.map(|it| &it.variant_comparisons[0]) else {
            return self.mail.line("  the same code");
        };
        let distance = |row: &Comparison| row.estimate.map_or(0.0, |it| it.log.abs());
        let moved = moved_rows(comparison)
            .sorted_by(|a, b| distance(b).total_cmp(&distance(a)))
            .collect_vec();
        let shown = &moved[..moved.len().min(MOST_ROWS)];
        let width = shown.iter().map(|row| row.key.workload.len()).max();
        for row in shown {
            self.mail.row(comparison, row, width.unwrap_or(0).min(24));
        }
        self.mail.costly_operations(comparison);
        let within = format!("within {}", self.commits.margin);
        let outcome = |row: &Comparison| match (verdict(row), undecided(row)) {
            (Some(Verdict::Slower), _) => (0, "slower"),
            (Some(Verdict::Faster), _) => (1, "faster"),
            (_, Some(Undecided::DependsOnCpu)) => (2, "dependent on the CPU"),
            _ if is_small_but_real(comparison, row) => (3, "small but real"),
            (Some(Verdict::Within), _) => (4, &*within),
            (_, Some(Undecided::NotExercised)) => (5, "not exercised"),
            _ => (6, "inconclusive"),
        };
        let tally = comparison
            .primaries()
            .map(outcome)
            .sorted()
            .dedup_with_count();
        let tally = tally
            .map(|(number, (_, outcome))| format!("{number} {outcome}"))
            .join(", ");
        self.mail.wrapped(&format!("{tally}; {size}"), "  ", "  ");
    }

    fn the_rest(&mut self) {
        let groups = [
            (format!("Within {}", self.commits.margin), &self.within),
            ("Inconclusive".into(), &self.unclear),
            (
                "Not exercised, since none of the changed code ran".into(),
                &self.not_exercised,
            ),
            ("Same code as the parent".into(), &self.same),
        ];
        let said = groups.iter().filter(|(_, names)| !names.is_empty());
        let said = said
            .map(|(what, names)| format!("{what}: {}.", names.join(", ")))
            .join(" ");
        if !said.is_empty() {
            self.mail.paragraph(&said);
        }
    }

    fn whole(&mut self, base: Link, tip: Link) -> Result<(), Refusal> {
        let dataset = self.between(base, tip);
        let analysis = (dataset.as_ref().map(|it| analyse(it, self.commits.margin))).transpose()?;
        let [from, to] = [base, tip].map(|end| end.commit.short());
        self.mail
            .paragraph(&format!("The whole series, {to} against {from}"));
        self.rows(analysis.as_ref(), text_size(base, tip));
        Ok(())
    }
}
