//! Reads a Phoronix Test Suite `composite.xml`. It knows no boots, so each system is one boot.

mod xml;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xml::{Node, Xml};
use xptibench_workloads::{Better, Role};

use super::convention::{self, Stated};
use super::names::{LONGEST_NAME, Names, quote};
use super::{Loaded, MOST_SAMPLES};
use crate::dataset::{
    BootId, Clock, Conditions, Incident, Measurement, Pass, Run, Text, VerifiedBoot,
};

/// The Phoronix Test Suite keeps each result in a folder, under this name.
pub(super) const FILE: &str = "composite.xml";

#[derive(Debug, thiserror::Error)]
pub enum PhoronixError {
    #[error("line {0}: not well-formed XML: {1}")]
    Syntax(u32, String),
    #[error("the file is cut short; copy it again")]
    CutShort,
    #[error("line {0}: a second document follows the first; give each as a file of its own")]
    SecondDocument(u32),
    #[error("the file has a DOCTYPE, which no result file has; remove it")]
    Doctype,
    #[error("the file has more than {0} XML nodes; report on a part of it")]
    TooLarge(u32),
    #[error("the root element is {0}, not `PhoronixTestSuite`; give a result's composite.xml")]
    OtherXml(String),
    #[error("line {0}: `{1}` is empty or longer than {LONGEST_NAME} bytes; give it a name")]
    Name(u32, &'static str),
    #[error("line {0}: {1} is not a finite number; correct it or remove the entry")]
    Number(u32, String),
    #[error("the file has more than {MOST_SAMPLES} values; report on a part of it")]
    TooManySamples,
    #[error("the file has no bar-graph result that is better when higher or when lower")]
    NoResults,
}

/// What xptibench adds to a system's JSON, so that its labels survive the trip.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    #[serde(rename = "xptibench-emulated")]
    pub emulated: Option<bool>,
    #[serde(rename = "xptibench-clock")]
    pub clock: Option<Clock>,
    #[serde(rename = "xptibench-interim")]
    pub interim: bool,
    #[serde(rename = "xptibench-warnings")]
    pub warnings: Vec<String>,
    #[serde(rename = "xptibench-workloads")]
    pub workloads: IndexMap<Text, WorkloadLabels>,
    /// The boots behind the file's means, by the names that their plan gave them.
    #[serde(rename = "xptibench-boots")]
    pub boots: Vec<Text>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkloadLabels {
    pub role: Role,
    pub primary: Option<Text>,
}

pub fn read(text: &str) -> Result<Loaded, PhoronixError> {
    let xml = Xml::parse(text)?;
    let root = xml.root();
    if !root.name().eq_ignore_ascii_case("PhoronixTestSuite") {
        return Err(PhoronixError::OtherXml(quote(root.name())));
    }
    let mut file = File::default();
    for system in root.all("System") {
        file.add_system(system)?;
    }
    let (results, skipped): (Vec<_>, Vec<_>) = root
        .all("Result")
        .partition(|&result| direction(result).is_some());
    let ours = root
        .all("Generated")
        .any(|it| it.text("TestClient").starts_with("xptibench"));
    for (&result, [workload, metric]) in results.iter().zip(names(&results, ours)) {
        file.add_result(result, &workload, &metric)?;
    }

    let dataset = &mut file.loaded.dataset;
    if dataset.runs.is_empty() {
        return Err(PhoronixError::NoResults);
    }
    if let Some(first) = skipped.first() {
        dataset.warnings.push(format!(
            "Left out {} of the Phoronix results, such as {}: only bar graphs that are better \
             when higher or when lower can be compared.",
            skipped.len(),
            quote(&first.text("Title"))
        ));
    }
    dataset.variants = dataset.variants.drain(..).unique().collect();
    convention::declare(&mut file.loaded, file.workloads);
    Ok(file.loaded)
}

fn only_boot(variant: &Text) -> Arc<BootId> {
    Arc::new(BootId {
        variant: variant.clone(),
        host: None,
        name: "1".into(),
        paired_round: None,
    })
}

fn direction(result: Node) -> Option<Better> {
    let is = |name, text: &str| result.text(name).eq_ignore_ascii_case(text);
    match is("DisplayFormat", "BAR_GRAPH") || is("DisplayFormat", "") {
        true if is("Proportion", "HIB") => Some(Better::Higher),
        true if is("Proportion", "LIB") => Some(Better::Lower),
        _ => None,
    }
}

/// Each result's workload and metric. Results of one test that differ only in scale are metrics
/// of one workload.
fn names(results: &[Node], ours: bool) -> Vec<[String; 2]> {
    fn title(result: Node) -> String {
        let parts = [result.text("Title"), result.text("Description")];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ")
    }
    fn test(result: Node) -> [String; 2] {
        [result.text("Identifier"), result.text("Arguments")]
    }
    let titles: Vec<_> = results.iter().map(|&result| title(result)).collect();
    let alike = titles
        .iter()
        .zip(results)
        .into_group_map_by(|(title, _)| *title);
    let shared: HashMap<_, _> = (alike.into_iter())
        .map(|(title, alike)| {
            (
                title,
                alike
                    .iter()
                    .any(|other| test(*other.1) != test(*alike[0].1)),
            )
        })
        .collect();
    let name = |(&result, title): (&Node, &String)| {
        if ours {
            return [result.text("Arguments"), result.text("Description")];
        }
        let scale = result.text("Scale");
        let metric = match &*scale {
            "Seconds" => "time",
            "" => "result",
            scale => scale,
        };
        match shared[title] {
            true => [
                format!("{title} ({})", test(result).join(" ").trim()),
                metric.into(),
            ],
            false => [title.clone(), metric.into()],
        }
    };
    results.iter().zip(&titles).map(name).collect()
}

#[derive(Default)]
struct File {
    loaded: Loaded,
    names: Names,
    systems: HashMap<Text, Conditions>,
    labelled: HashMap<Text, WorkloadLabels>,
    workloads: IndexMap<Text, Stated>,
}

impl File {
    fn name(
        &mut self,
        name: &str,
        node: Node,
        element: &'static str,
    ) -> Result<Text, PhoronixError> {
        match name.len() {
            1..=LONGEST_NAME => Ok(self.names.get(name)),
            _ => Err(PhoronixError::Name(node.line(), element)),
        }
    }

    fn add_system(&mut self, system: Node) -> Result<(), PhoronixError> {
        let variant = self.name(&system.text("Identifier"), system, "Identifier")?;
        // The JSON is optional, and other programs' need not have our shape.
        let labels: Labels = serde_json::from_str(&system.text("JSON")).unwrap_or_default();
        self.labelled.extend(labels.workloads);
        self.loaded.averaged_boots.extend(labels.boots);
        let dataset = &mut self.loaded.dataset;
        dataset.interim |= labels.interim;
        dataset.warnings.extend(labels.warnings);
        dataset.variants.push(variant.clone());
        let hardware = system.text("Hardware");
        let cpu = hardware
            .split(", ")
            .find_map(|it| it.strip_prefix("Processor: "));
        dataset.boots.push(VerifiedBoot {
            id: only_boot(&variant),
            cpu: cpu.unwrap_or_default().into(),
            xen_version: String::new(),
            build_id: String::new(),
            command_line: String::new(),
            facts: ["Hardware", "Software"]
                .map(|key| (key.into(), system.text(key)))
                .into(),
        });
        let (emulated, clock) = (labels.emulated, labels.clock);
        self.systems.insert(
            variant,
            Conditions {
                emulated,
                clock,
                ..Conditions::default()
            },
        );
        Ok(())
    }

    fn add_result(
        &mut self,
        result: Node,
        workload: &str,
        metric: &str,
    ) -> Result<(), PhoronixError> {
        let workload = self.name(workload, result, "Title")?;
        let metric = self.name(metric, result, "Scale")?;
        let unit = self.names.get(&result.text("Scale"));
        let tool = [result.text("Identifier"), result.text("AppVersion")].join(" ");
        // In a file of ours these two hold the workload's name, and say nothing more.
        let known = |text: &str| {
            Some(text.trim())
                .filter(|it| !it.is_empty() && *it != &*workload)
                .map(Text::from)
        };
        let (tool, parameters) = (known(&tool), known(&result.text("Arguments")));
        let stated = self.workloads.entry(workload.clone()).or_default();
        if let Some(labels) = self.labelled.get(&workload) {
            stated.role = Some(labels.role);
            if labels.primary.as_ref() == Some(&metric) {
                stated.primary = Some(metric.clone());
            }
        }

        for entry in result.all("Data").flat_map(|data| data.all("Entry")) {
            let variant = self.name(&entry.text("Identifier"), entry, "Identifier")?;
            let (boot, dataset) = (only_boot(&variant), &mut self.loaded.dataset);
            dataset.variants.push(variant.clone());
            let conditions = Arc::new(Conditions {
                tool: tool.clone(),
                parameters: parameters.clone(),
                ..self.systems.get(&variant).cloned().unwrap_or_default()
            });
            let run = |pass| Run::new(boot.clone(), workload.clone(), pass, conditions.clone());
            let Some(values) = [entry.text("RawString"), entry.text("Value")]
                .into_iter()
                .find(|it| !it.is_empty())
            else {
                dataset.runs.push(Run {
                    incident: Some(Incident::Failed("the entry has no value".into())),
                    ..run(Pass::UNNUMBERED)
                });
                self.loaded.lines.push(entry.line());
                continue;
            };
            for (repeat, word) in (1..).zip(
                values
                    .split(':')
                    .map(str::trim)
                    .filter(|word| !word.is_empty()),
            ) {
                if dataset.runs.len() >= MOST_SAMPLES {
                    return Err(PhoronixError::TooManySamples);
                }
                let value = word.parse().ok().filter(|value: &f64| value.is_finite());
                let measurement = Measurement {
                    metric: metric.clone(),
                    unit: unit.clone(),
                    better: direction(result).unwrap_or(Better::Lower),
                    informational: false,
                    value: value.ok_or_else(|| PhoronixError::Number(entry.line(), quote(word)))?,
                };
                dataset.runs.push(Run {
                    measurements: vec![measurement],
                    ..run(Pass::Repeat(repeat))
                });
                self.loaded.lines.push(entry.line());
            }
        }
        Ok(())
    }
}
