//! Parses the JSON that schbench writes with `-j`. The metrics have the same names as for text
//! output.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::reading::{number, quote};
use crate::{Better, Metric, Parsed, ReadError};

#[derive(Deserialize)]
struct SchbenchJson {
    int: BTreeMap<String, serde_json::Value>,
}

/// For each table: schbench's key prefix, the metric's prefix, the unit and the direction.
const TABLES: [(&str, &str, &str, Better); 3] = [
    ("wakeup_latency_pct", "wakeup", "us", Better::Lower),
    ("request_latency_pct", "request", "us", Better::Lower),
    ("rps_pct", "rps", "requests/s", Better::Higher),
];

fn unreadable(error: &serde_json::Error) -> ReadError {
    let error = quote(&error.to_string());
    ReadError::Missing(format!("report in schbench's JSON: {error}"))
}

/// Splits `text` into its JSON reports and the remaining text. schbench prints no newline after a
/// report.
pub fn extract_reports(mut text: &str) -> Result<(Vec<&str>, String), ReadError> {
    let (mut reports, mut rest) = (Vec::new(), String::new());
    let opens_a_report = |after: &str| {
        let keys = ["\"normal\"", "\"int\""];
        keys.iter().any(|key| after.trim_start().starts_with(key))
    };
    while let Some((start, _)) =
        (text.match_indices('{')).find(|(at, _)| opens_a_report(&text[at + 1..]))
    {
        let mut objects =
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
        objects
            .next()
            .transpose()
            .map_err(|error| unreadable(&error))?;
        let end = start + objects.byte_offset();
        rest.extend([&text[..start], "\n"]);
        reports.push(&text[start..end]);
        text = &text[end..];
    }
    Ok((reports, rest + text))
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let report: SchbenchJson = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
    let mut parsed = Parsed::default();
    for (prefix, name, unit, better) in TABLES {
        for (key, value) in &report.int {
            let Some(percent) = key.strip_prefix(prefix) else {
                continue;
            };
            let (percent, value) = (number(percent, key)?, number(&value.to_string(), key)?);
            if value > 0.0 {
                parsed.metrics.push(Metric::new(
                    format!("{name}_p{percent}"),
                    value,
                    unit,
                    better,
                ));
            }
        }
    }
    if parsed.metrics.is_empty() {
        return Err(ReadError::missing(
            "percentile above zero in schbench's JSON",
        ));
    }
    Ok(parsed)
}
