//! What `series` and `bisect` conclude, as text that can go into a mail.

mod bisection;
mod cover_letter;

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use super::numbers::{count, digits, interval, ratio, signed};
use super::plain::{ascii, wrap};
use super::sections::{self, causes, profile};
use crate::analysis::bisection::BisectionRound;
use crate::analysis::{
    Analysis, Change, Comparison, FunctionChange, Margin, ProfileChange, VariantComparison,
    group_by,
};
use crate::dataset::{Dataset, MeasuredRun};
use crate::profile::CountedEvent;
use crate::source::{Built, Commit};
use crate::sys::files::as_argument;
pub use bisection::bisection;
pub use cover_letter::cover_letter;

const WIDTH: usize = 72;

/// A range of commits, and all that was built and measured of it.
pub struct Commits<'a> {
    pub repository: &'a Path,
    /// What another command needs, to measure in the same way.
    pub arguments: Vec<String>,
    pub all: &'a [Commit],
    /// By place in `all`, with the first error of one that is broken.
    pub builds: &'a BTreeMap<usize, Result<Built, String>>,
    pub steps: &'a [Step],
    pub own_config: bool,
    pub margin: Margin,
}

/// One finished plan. Its variants are named by their commits.
pub struct Step {
    /// From the inquiry's folder.
    pub folder: String,
    pub trial: Option<BisectionRound>,
    pub dataset: Dataset,
}

pub struct Conclusion {
    pub text: String,
    pub json: Option<String>,
    /// Why it is less than was asked for.
    pub failure: Option<String>,
    /// The step that has the figures in full.
    pub details: Option<String>,
}

impl Step {
    pub fn primary_of(&self, workload: &str) -> Option<&str> {
        self.dataset.workloads.get(workload)?.primary.as_deref()
    }
}

impl Conclusion {
    /// The copies for the inquiry's folder, by name.
    pub fn files(&self) -> Vec<(&'static str, &str)> {
        match &self.json {
            Some(json) => vec![("bisect.txt", &self.text), ("bisect.json", json)],
            None => vec![("cover-letter.txt", &self.text)],
        }
    }
}

/// A command line for a shell, in which each argument stays one word.
pub(super) fn bisect_command(repository: &Path, [good, bad]: [&str; 2], more: &[String]) -> String {
    let quoted = more.iter().map(|word| {
        let word = super::printable(word);
        let (option, value) = word.split_once('=').unwrap_or((&word, ""));
        match shlex::try_quote(value) {
            _ if value.is_empty() => option.to_owned(),
            Ok(plain) if !value.starts_with('-') => format!("{option} {plain}"),
            quoted => format!("{option}={}", quoted.unwrap_or_default()),
        }
    });
    let repository = as_argument(super::printable(&repository.to_string_lossy()).as_ref());
    let start = format!("xptibench bisect {repository} {good} {bad}");
    [start].into_iter().chain(quoted).join(" ")
}

/// The option, if any, with which `bisect` will not take ends that differ by `slowdown` for alike.
pub(super) fn margin_to_find(slowdown: f64, users: Margin) -> Option<String> {
    let margin = (slowdown.ln().abs() / 2.0).exp_m1().min(users.fraction());
    (margin < Margin::default().fraction()).then(|| format!("--margin={:.2}%", margin * 100.0))
}

/// ASCII in 72 columns.
#[derive(Default)]
struct Mail(Vec<String>);

impl Mail {
    fn gap(&mut self) {
        if self.0.last().is_some_and(|line| !line.is_empty()) {
            self.0.push(String::new());
        }
    }

    fn wrapped(&mut self, text: &str, first: &str, later: &str) {
        self.0.extend(wrap(&ascii(text), WIDTH, first, later));
    }

    fn paragraph(&mut self, text: &str) {
        self.gap();
        self.wrapped(text, "", "");
    }

    /// It loses its end if it does not fit.
    fn line(&mut self, text: &str) {
        let text = ascii(text);
        self.0.push(match text.len() > WIDTH {
            true => format!("{}...", &text[..WIDTH - 3]),
            false => text.trim_end().into(),
        });
    }

    fn commit(&mut self, indent: &str, commit: &Commit) {
        self.line(&format!("{indent}{} {}", commit.short(), commit.subject));
    }

    /// A workload's slowdown and interval, and as many of its top functions as fit.
    fn row(&mut self, comparison: &VariantComparison, row: &Comparison, name_width: usize) {
        let name = ascii(row.key.workload);
        let mut text = format!("  {name:name_width$}  {}", figure(row));
        let found = functions(comparison, row)
            .into_iter()
            .take(2)
            .map(|function| {
                let added = signed(function.change.added.value, |it| digits(it, 2));
                ascii(&format!("{} {added}", function.name))
            });
        for (place, function) in found.enumerate() {
            match (place, text.len() + 2 + function.len() <= WIDTH) {
                (0, true) => text += &format!("  {function}"),
                (_, true) => text += &format!(", {function}"),
                (0, false) => self.wrapped(
                    &std::mem::replace(&mut text, format!("      {function}")),
                    "",
                    "    ",
                ),
                (_, false) => {}
            }
        }
        self.wrapped(&text, "", "    ");
        if let Some(sentence) = causes::dependence_on_cpu(row) {
            self.wrapped(&sentence, "    ", "    ");
        }
    }

    /// Each costly operation whose count is shown to change, in the workload where it changes most.
    fn costly_operations(&mut self, comparison: &VariantComparison) {
        for (profile, event, change) in changed_operations(comparison) {
            let [before, after] = change.value.both().map(|count| profile::count(*count));
            let text = format!(
                "{}: from {before} to {after} for each {} of {}",
                event.label(),
                profile.unit_of_work,
                profile.workload
            );
            self.wrapped(&text, "  ", "    ");
        }
    }

    /// The caveats, the warnings and the set-up.
    fn closing(&mut self, commits: &Commits, analysis: &Analysis) {
        self.gap();
        for text in sections::caveats(analysis) {
            self.wrapped(text, "", "");
        }
        for warning in &analysis.warnings {
            self.wrapped(&format!("Warning: {warning}"), "", "  ");
        }
        let dataset = analysis.dataset;
        for note in &dataset.notes {
            self.wrapped(&format!("Note: {note}"), "", "  ");
        }
        let (Some(boot), Some(sample)) = (dataset.boots.first(), dataset.samples().next()) else {
            return;
        };
        let compiler = commits.builds.values().flatten().next();
        let compiler = compiler.map_or("", |built| &built.compiler);
        // `gcc (Debian 12.2.0-14) 12.2.0`
        let brief = (compiler.split_once(" (").zip(compiler.rsplit_once(") ")))
            .map_or(compiler.into(), |((name, _), (_, version))| {
                format!("{name} {version}")
            });
        let is_debug = (boot.facts.iter()).any(|(label, is)| label == "Debug build" && is == "yes");
        let config = match (commits.own_config, is_debug) {
            (true, true) => "own config, debug build",
            (true, false) => "own config",
            (false, true) => "debug build",
            (false, false) => "release build",
        };
        let xpti = boot.facts.iter().find(|(label, _)| label == "XPTI");
        let xpti = xpti
            .map(|(_, state)| format!(", XPTI {state}"))
            .unwrap_or_default();
        self.wrapped(
            &format!("Xen {}, {config}, {brief}{xpti}.", boot.xen_version),
            "",
            "",
        );
        let place = match analysis.emulated {
            true => format!("QEMU, as {}", boot.cpu),
            false => boot.cpu.clone(),
        };
        let guest = sample.run.conditions.guest.as_deref().unwrap_or_default();
        let day = sample.run.origin.day().unwrap_or_default();
        let boots = commits
            .steps
            .iter()
            .map(|step| step.dataset.boots.len())
            .sum();
        self.wrapped(
            &format!("{place}; {guest}; {}; {day}.", count(boots, "boot")),
            "",
            "",
        );
    }

    fn text(self) -> String {
        self.0.into_iter().map(|line| line + "\n").collect()
    }
}

fn figure(row: &Comparison) -> String {
    match (row.slowdown(), row.interval()) {
        (Some(slowdown), Some(ends)) => format!("{} ({})", ratio(slowdown), interval(&ends)),
        (Some(slowdown), None) => format!("{} (no interval)", ratio(slowdown)),
        (None, _) => "no figure".into(),
    }
}

fn changed_operations<'c, 'a>(
    comparison: &'c VariantComparison<'a>,
) -> Vec<(&'c ProfileChange<'a>, CountedEvent, &'c Change)> {
    /// A smaller change, as a share of the count or for each unit of work, is taken to come from
    /// timer interrupts.
    const LEAST: f64 = 0.01;
    let share = |change: &Change| change.added.value.abs() / change.value.baseline.max(1.0);
    let all = comparison.profiles.iter().flat_map(|profile| {
        let events = profile.events.iter();
        events.map(move |(event, change)| (profile, *event, change))
    });
    let changed = all.filter(|(_, event, change)| {
        event.is_costly_operation() && change.is_beyond_doubt() && share(change) >= LEAST
    });
    // The simplest workload gives the roundest count, so it wins where the shares are close.
    let by_event = group_by(changed, |(_, event, _)| *event).into_values();
    let clearest = by_event.filter_map(|all| {
        let most = all
            .iter()
            .map(|(.., change)| share(change))
            .reduce(f64::max)?;
        let large = all
            .into_iter()
            .filter(|(.., change)| share(change) >= most / 2.0);
        large.min_by(|a, b| {
            a.0.total
                .value
                .baseline
                .total_cmp(&b.0.total.value.baseline)
        })
    });
    clearest.sorted_by_key(|(_, event, _)| *event).collect()
}

/// Those that are shown to have moved with the whole, the largest first.
fn functions<'c, 'a>(
    comparison: &'c VariantComparison<'a>,
    row: &Comparison,
) -> Vec<&'c FunctionChange<'a>> {
    let profiles = comparison.profiles.iter();
    let of_row = profiles.filter(|profile| profile.workload == row.key.workload);
    let with_it = of_row.flat_map(|profile| {
        profile::movers(profile).filter(|it| profile.share(it).is_some_and(|share| share > 0.0))
    });
    with_it.collect()
}

/// Why a variant has no sample, in a line.
fn why_silent<'a>(dataset: &'a Dataset, variant: &str) -> Option<&'a str> {
    let is_its = |run: &MeasuredRun| *run.boot.variant == *variant;
    if dataset.samples().any(|sample| is_its(sample.run)) {
        return None;
    }
    let failure = dataset.failures().find(|(run, _)| is_its(run));
    Some(failure.map_or("it gave no sample", |(_, reason)| reason))
}

/// A variant's runs that failed or could not keep up, each with what befell it.
fn mishaps<'a>(dataset: &'a Dataset, variant: &str) -> Vec<(&'a MeasuredRun, String)> {
    let failed = (dataset.failures()).map(|(run, why)| (run, format!("{:.140}", first_line(why))));
    let saturated =
        (dataset.saturations()).map(|(run, _)| (run, "it could not keep up with its rate".into()));
    let all = failed.chain(saturated);
    all.filter(|(run, _)| *run.boot.variant == *variant)
        .collect()
}

/// In a sentence, with the first reason.
fn say_mishaps(mishaps: &[(&MeasuredRun, String)]) -> Option<String> {
    let (_, why) = mishaps.first()?;
    let workloads = mishaps
        .iter()
        .map(|(run, _)| &run.workload)
        .unique()
        .join(", ");
    Some(format!(
        "no figure from {} of {workloads}: {why}",
        count(mishaps.len(), "run")
    ))
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
