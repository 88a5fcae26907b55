//! Names the workloads in saved output, consistently across all inputs.
//!
//! A workload is named after its tool and test, such as `stress-ng-cpu`, so file names normally do
//! not matter. If one boot has two versions of the same test, they are distinguished by the
//! settings that the output states, or else by the words in their file names.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use xptibench_workloads::{Metric, SavedRun, SavedTest};

use super::files::{Scan, ToolOutput};

/// Words that number a repeat when digits follow them, as in `run3`.
const COUNTERS: [&str; 7] = ["", "r", "run", "rep", "repeat", "try", "boot"];

/// One test of one run, with the file and the variant that it came from.
#[derive(Clone, Copy)]
pub struct FoundTest<'a> {
    pub variant: &'a str,
    pub output: &'a ToolOutput,
    pub run: &'a SavedRun,
    pub test: &'a SavedTest,
}

pub fn found_tests<'a>(
    variant: &'a str,
    output: &'a ToolOutput,
) -> impl Iterator<Item = FoundTest<'a>> {
    let runs = output.runs.iter().flatten();
    runs.flat_map(move |run| {
        run.tests.iter().map(move |test| FoundTest {
            variant,
            output,
            run,
            test,
        })
    })
}

/// Splits a file's path within its boot into words. Repeat numbers, timestamps, and the names of
/// the variant and the tool are dropped.
fn words(variant: &str, output: &ToolOutput) -> Vec<String> {
    let within = output
        .file
        .strip_prefix(&output.boot)
        .unwrap_or(Path::new(""));
    let name = within.with_extension("").to_string_lossy().to_lowercase();
    let split = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric());
        words.map(str::to_lowercase).collect_vec()
    };
    let known = [split(variant), split(output.parser.tool)].concat();
    let is_significant = |word: &String| {
        let stem = stem(word);
        // Matches the middle of a timestamp, such as `21t10`.
        let is_time = word.starts_with(|c: char| c.is_ascii_digit())
            && ["t", "tz", "z"].contains(&&*word.replace(|c: char| c.is_ascii_digit(), ""))
            && !word.ends_with('t');
        !is_time
            && !COUNTERS.contains(&stem)
            && !known.iter().any(|known| known == word || known == stem)
    };
    split(&name).into_iter().filter(is_significant).collect()
}

fn stem(word: &str) -> &str {
    word.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Returns the word stems whose numbers count repeats. Such a stem appears in several boots but
/// never twice with the same number, whereas a setting's number would recur.
fn counting_stems<'a>(all: impl Iterator<Item = FoundTest<'a>>) -> HashSet<String> {
    let (mut boot_of_word, mut boot_of_stem) = (HashMap::new(), HashMap::new());
    let (mut in_several_boots, mut recurring) = (HashSet::new(), HashSet::new());
    for it in all {
        let boot = &it.output.boot;
        for word in words(it.variant, it.output) {
            let stem = stem(&word).to_owned();
            if *boot_of_stem
                .entry((it.variant, stem.clone()))
                .or_insert(boot)
                != boot
            {
                in_several_boots.insert(stem.clone());
            }
            if *boot_of_word.entry((it.variant, word)).or_insert(boot) != boot {
                recurring.insert(stem);
            }
        }
    }
    &in_several_boots - &recurring
}

#[derive(Default)]
pub struct Naming {
    counting_stems: HashSet<String>,
    /// The tests whose names need their settings, because some boot ran them with two different
    /// settings.
    by_settings: HashSet<String>,
    /// The workloads whose names also need a label from the file name. Either one boot has them in
    /// differently named files, or several labels each appear in several boots.
    by_label: HashSet<String>,
    /// The workloads found for each tool and file label.
    of_files: HashMap<(&'static str, String), IndexSet<String>>,
    /// Each workload's metrics, and whether each can be compared. That requires every sample to be
    /// above zero and not informational.
    metrics: HashMap<String, IndexMap<String, bool>>,
}

impl Naming {
    /// Chooses the names, given each input's variant and files.
    pub fn new(scans: &[(&str, &Scan)]) -> Self {
        let all = || {
            scans.iter().flat_map(|&(variant, scan)| {
                let outputs = scan.outputs.iter().filter(|output| !output.wraps_another);
                outputs.flat_map(move |output| found_tests(variant, output))
            })
        };
        let clashes = |naming: &Self, mark: &dyn Fn(FoundTest) -> String| {
            let mut first = HashMap::new();
            let clash = |it: FoundTest| {
                let key = (
                    it.variant.to_owned(),
                    it.output.boot.clone(),
                    naming.workload(it),
                );
                (*first.entry(key).or_insert_with(|| mark(it)) != mark(it))
                    .then(|| naming.workload(it))
            };
            all().filter_map(clash).collect()
        };
        let mut naming = Self {
            counting_stems: counting_stems(all()),
            ..Self::default()
        };
        naming.by_settings = clashes(&naming, &|it| it.run.settings.clone());
        let mut by_label: HashSet<_> = clashes(&naming, &|it| naming.label(it.variant, it.output));
        let places = all().map(|it| {
            (
                it.variant,
                naming.workload(it),
                naming.label(it.variant, it.output),
                &it.output.boot,
            )
        });
        let boots = places
            .unique()
            .counts_by(|(variant, workload, label, _)| (variant, workload, label));
        let by_workload = boots
            .into_iter()
            .map(|((variant, workload, _), boots)| ((variant, workload), boots));
        for ((_, workload), boots_of_labels) in by_workload.into_group_map() {
            if boots_of_labels.len() > 1 && boots_of_labels.iter().all(|&boots| boots > 1) {
                by_label.insert(workload);
            }
        }
        naming.by_label = by_label;
        for it in all() {
            let workload = naming.workload(it);
            let metrics = naming.metrics.entry(workload.clone()).or_default();
            for (place, metric) in it.test.metrics.iter().enumerate() {
                // When perf's output is alone in a file, its elapsed time is the only measure of
                // the command, so it is compared.
                let is_compared =
                    !metric.informational || (it.output.parser.is_wrapper && place == 0);
                *metrics.entry(metric.name.clone()).or_insert(true) &=
                    is_compared && metric.value > 0.0;
            }
            let file = (it.output.parser.tool, naming.label(it.variant, it.output));
            naming.of_files.entry(file).or_default().insert(workload);
        }
        naming
    }

    fn label(&self, variant: &str, output: &ToolOutput) -> String {
        let words = words(variant, output);
        let mut words = words
            .iter()
            .map(|word| match self.counting_stems.contains(stem(word)) {
                true => stem(word),
                false => word,
            });
        words.join("-")
    }

    pub fn workload(&self, it: FoundTest) -> String {
        let mut name = it.test.workload.clone();
        if self.by_settings.contains(&name) && !it.run.settings.is_empty() {
            name = format!("{name} ({:.200})", it.run.settings);
        }
        match self
            .by_label
            .contains(&name)
            .then(|| self.label(it.variant, it.output))
        {
            Some(label) if !label.is_empty() => format!("{name} ({label:.200})"),
            _ => name,
        }
    }

    /// Returns the workloads that an unreadable file should have held, judging by files with the
    /// same label, or else by all of the tool's files.
    pub fn expected_in(&self, variant: &str, output: &ToolOutput) -> Vec<String> {
        let with_same_label = self
            .of_files
            .get(&(output.parser.tool, self.label(variant, output)));
        let of_tool = self
            .of_files
            .iter()
            .filter(|((tool, _), _)| *tool == output.parser.tool);
        let mut lost = match with_same_label {
            Some(workloads) => workloads.iter().cloned().collect_vec(),
            None => of_tool
                .flat_map(|(_, it)| it)
                .cloned()
                .sorted()
                .dedup()
                .collect(),
        };
        if lost.is_empty() {
            lost.push(output.parser.tool.into());
        }
        lost
    }

    pub fn is_compared(&self, workload: &str, metric: &Metric) -> bool {
        let metrics = self.metrics.get(workload);
        metrics.and_then(|it| it.get(&metric.name)) == Some(&true)
    }

    pub fn primary(&self, workload: &str) -> Option<&str> {
        let (name, _) = self.metrics.get(workload)?.iter().find(|it| *it.1)?;
        Some(name)
    }
}
