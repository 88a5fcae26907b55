//! The JSON that schbench writes with `-j`, under the names of its text output.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::reading::{number, quote};
use crate::{Better, Metric, Parsed, ReadError};

#[derive(Deserialize)]
struct Report {
    int: BTreeMap<String, serde_json::Value>,
}

/// schbench's prefix, ours, the unit and the direction.
const BLOCKS: [(&str, &str, &str, Better); 3] = [
    ("wakeup_latency_pct", "wakeup", "us", Better::Lower),
    ("request_latency_pct", "request", "us", Better::Lower),
    ("rps_pct", "rps", "requests/s", Better::Higher),
];

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let report: Report =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            ReadError::Missing(format!(
                "report in schbench's JSON: {}",
                quote(&error.to_string())
            ))
        })?;
    let mut parsed = Parsed::default();
    for (prefix, name, unit, better) in BLOCKS {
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
        return Err(ReadError::Missing(
            "percentile above zero in schbench's JSON".to_owned(),
        ));
    }
    Ok(parsed)
}
