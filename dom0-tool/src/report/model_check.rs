//! The report that sets the emulated lab's estimates beside the slowdowns measured under KVM.

use itertools::Itertools;
use serde_json::{Value, json};

use super::document::Document;
use super::labels::WITH_PCID;
use super::numbers::{interval_percents, slowdown_percent};
use super::render::text::{MAIL, TERMINAL};
use super::render::{html, markdown};
use super::sections::{caveats, setup};
use super::{Format, PRODUCER, RenderError, Table, signed};
use crate::analysis::{CheckedSlowdown, Comparison, ModelCheck, NamedAnalysis};

const HOW_TO_READ: &str = "Each slowdown compares the boots of one run. The estimate is of cycles \
    per unit of work, and the measurement is of the benchmark's own metric, at a larger size. A \
    latency need not follow the cycles.";
const WHICH_ESTIMATE: &str = "If Xen used PCID under KVM, read the measurement against the estimate \
    with PCID. By default it does so for XPTI on any CPU that has PCID and INVPCID.";

pub fn render(format: Format, check: &ModelCheck) -> Result<String, RenderError> {
    let doc = document(check);
    match format {
        Format::Table => Ok(TERMINAL.render(&doc)),
        Format::Mail => Ok(MAIL.render(&signed(doc))),
        Format::Markdown => Ok(markdown::render(&doc)),
        Format::Html => Ok(html::render("xptibench: estimated and measured", &doc)),
        Format::Json => Ok(serde_json::to_string_pretty(&json(check))? + "\n"),
        Format::Csv | Format::Svg | Format::Junit | Format::Phoronix => {
            Err(RenderError::NoModelCheck)
        }
    }
}

fn all_caveats(check: &ModelCheck) -> Vec<&'static str> {
    let sides = [check.estimated, check.measured].into_iter();
    sides.flat_map(|it| caveats(it.analysis)).unique().collect()
}

fn document(check: &ModelCheck) -> Document {
    let mut doc = Document::default();
    doc.notices(all_caveats(check));
    doc.notices(check.warnings.iter().map(|it| format!("Warning: {it}")));
    for rows in (check.rows).chunk_by(|a, b| a.measured.variant == b.measured.variant) {
        let (variant, baseline) = (rows[0].measured.variant, check.measured.analysis.baseline);
        let heading = format!("{variant} against {baseline}: estimated and measured");
        doc.section(heading, |doc| doc.table(table(rows)));
    }
    doc.section("How to read this", |doc| {
        doc.paragraph(HOW_TO_READ);
        if check.rows.iter().any(|it| it.estimated.with_pcid.is_some()) {
            doc.paragraph(WHICH_ESTIMATE);
        }
        for (label, side) in [("Estimated", check.estimated), ("Measured", check.measured)] {
            let summary = setup::summary(side.analysis, []).map(|it| format!(": {it}"));
            let summary = summary.as_deref().unwrap_or(".");
            doc.paragraph(format!("{label} in {}{summary}", side.name));
        }
    });
    doc
}

fn table(rows: &[CheckedSlowdown]) -> Table {
    Table::of(rows)
        .text("Workload", |it| it.measured.key.workload)
        .number("Estimated", |it| slowdown_percent(it.estimated.estimate))
        .number(WITH_PCID, |it| slowdown_percent(it.estimated.with_pcid))
        .number("Measured", |it| slowdown_percent(it.measured.estimate))
        .number("95% interval", |it| interval_percents(it.measured.estimate))
        .text("Metric", |it| it.measured.key.metric)
        .build()
}

fn json(check: &ModelCheck) -> Value {
    let slowdown = |row: &Comparison| {
        let interval = row.estimate.and_then(|it| it.interval);
        let prices = row.price_range.map(|it| it.slowdowns());
        json!({
            "metric": row.key.metric, "slowdown": row.slowdown(),
            "interval": interval.map(|it| [it.low, it.high]),
            "verdict": row.judgement.map(|it| it.verdict),
            "price_range": prices, "slowdown_with_pcid": row.with_pcid.map(|it| it.slowdown()),
        })
    };
    let input = |NamedAnalysis { name, analysis }| json!({ "name": name, "emulated": analysis.emulated, "nested": analysis.nested });
    let rows = check.rows.iter().map(|it| {
        json!({
            "variant": it.measured.variant, "workload": it.measured.key.workload,
            "estimated": slowdown(it.estimated), "measured": slowdown(it.measured),
        })
    });
    json!({
        "format": super::json::FORMAT, "producer": PRODUCER,
        "baseline": check.measured.analysis.baseline,
        "caveats": all_caveats(check), "warnings": check.warnings,
        "estimated_input": input(check.estimated), "measured_input": input(check.measured),
        "model_check": rows.collect_vec(),
    })
}
