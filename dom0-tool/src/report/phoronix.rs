//! A Phoronix Test Suite `composite.xml`: a system for each variant, with boot means as its runs.

use itertools::Itertools;
use xptibench_workloads::Better;

use super::sections::{self, measured};
use super::xml::Element;
use super::{PRODUCER, RenderError};
use crate::analysis::{Analysis, Cell, MetricSeries, Side};
use crate::import::is_named_by_a_plan;
use crate::import::phoronix::{Labels, WorkloadLabels};

/// The schema's limits, in characters.
const LONGEST_TITLE: usize = 50;
const LONGEST_DESCRIPTION: usize = 2048;

pub fn render(analysis: &Analysis) -> Result<String, RenderError> {
    let now = (sections::origins::date(analysis))
        .unwrap_or_else(jiff::Timestamp::now)
        .strftime("%Y-%m-%d %H:%M:%S")
        .to_string();
    let mut notes = sections::caution_texts(analysis);
    notes.extend(measured::built_in(analysis));
    notes.extend(sections::origins::sentences(analysis));
    let notes = notes.join(" ");
    let description = format!("Each run is the mean of one boot. {notes}");
    let generated = Element::new("Generated").children([
        Element::leaf("Title", "xptibench"),
        Element::leaf("LastModified", &now),
        Element::leaf("TestClient", PRODUCER),
        Element::leaf(
            "Description",
            &shortened(description.trim_end(), LONGEST_DESCRIPTION),
        ),
        Element::leaf("Notes", &notes),
    ]);
    let labels = serde_json::to_string(&Labels {
        emulated: analysis.emulated.then_some(true),
        clock: analysis.clock,
        interim: analysis.dataset.interim,
        warnings: analysis.warnings.clone(),
        workloads: analysis
            .dataset
            .workloads
            .iter()
            .map(|(name, declaration)| {
                let (role, primary) = (declaration.role, declaration.primary.clone());
                (name.clone(), WorkloadLabels { role, primary })
            })
            .collect(),
        boots: analysis
            .dataset
            .samples()
            .map(|sample| &sample.run.boot.name)
            .unique()
            .filter(|name| is_named_by_a_plan(name))
            .cloned()
            .collect(),
    })?;
    let systems = analysis
        .variants
        .iter()
        .map(|variant| system(analysis, variant, &now, &labels));
    let results: Vec<_> = analysis
        .series
        .iter()
        .filter_map(|series| result(analysis, series))
        .collect();
    if results.is_empty() {
        return Err(RenderError::NoResults);
    }
    let root = Element::new("PhoronixTestSuite").children([generated]);
    root.children(systems).children(results).document()
}

fn shortened(text: &str, most: usize) -> String {
    text.chars().take(most).collect()
}

fn system(analysis: &Analysis, variant: &str, now: &str, labels: &str) -> Element {
    let boot = (analysis.dataset.boots.iter()).find(|boot| *boot.id.variant == *variant);
    // A comma ends a component in these lists.
    let component = |key: &str, value: &str| format!("{key}: {}", value.replace(',', ""));
    let hardware = component("Processor", boot.map_or("unknown", |boot| &boot.cpu));
    let software = match boot.filter(|boot| !boot.xen_version.is_empty()) {
        Some(boot) => component("System Layer", &format!("Xen {}", boot.xen_version)),
        None => component("OS", "unknown"),
    };
    let mut notes = sections::caveats(analysis);
    notes.extend(boot.map(|boot| &*boot.command_line));
    Element::new("System").children([
        Element::leaf("Identifier", variant),
        Element::leaf("Hardware", &hardware),
        Element::leaf("Software", &software),
        Element::leaf("User", "xptibench"),
        Element::leaf("TimeStamp", now),
        Element::leaf("TestClientVersion", env!("CARGO_PKG_VERSION")),
        Element::leaf("Notes", &notes.join(" ")),
        Element::leaf("JSON", labels),
    ])
}

fn result(analysis: &Analysis, series: &MetricSeries) -> Option<Element> {
    let key = &series.key;
    let entry = |(variant, cell): (&&str, &Cell)| {
        let value = Side::of(cell, key).value?;
        let boots: Vec<_> = cell
            .boots()
            .map(|boot| number(boot.log_mean().exp()))
            .collect();
        Some(Element::new("Entry").children([
            Element::leaf("Identifier", variant),
            Element::leaf("Value", &number(value)),
            Element::leaf("RawString", &boots.join(":")),
        ]))
    };
    let entries: Vec<_> = analysis
        .variants
        .iter()
        .zip(&series.cells)
        .filter_map(entry)
        .collect();
    let title = format!("{:.<2}", shortened(key.workload, LONGEST_TITLE));
    (!entries.is_empty()).then(|| {
        Element::new("Result").children([
            Element::new("Identifier"),
            Element::leaf("Title", &title),
            Element::new("AppVersion"),
            Element::leaf("Arguments", key.workload),
            Element::leaf("Description", key.metric),
            Element::leaf("Scale", key.unit),
            Element::leaf(
                "Proportion",
                if key.better == Better::Higher {
                    "HIB"
                } else {
                    "LIB"
                },
            ),
            Element::leaf("DisplayFormat", "BAR_GRAPH"),
            Element::new("Data").children(entries),
        ])
    })
}

/// Without the residue that a mean picks up on its way through logarithms.
fn number(value: f64) -> String {
    format!("{value:.11e}").parse().unwrap_or(value).to_string()
}
