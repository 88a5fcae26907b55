//! oha's JSON. Its own rate counts failed requests too, so the rate here comes from the responses.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::reading::{json, quote};
use crate::{Better, Metric, Parsed, ReadError};

/// What oha calls a request that was under way when the time was up.
const CUT_OFF: &str = "aborted due to deadline";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    summary: Summary,
    /// In seconds; null when nothing was answered.
    latency_percentiles: BTreeMap<String, Option<f64>>,
    status_code_distribution: BTreeMap<String, u64>,
    error_distribution: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
struct Summary {
    total: f64,
}

pub struct Run {
    pub responses: u64,
    pub rate: f64,
    /// p99 first.
    pub latencies: Vec<Metric>,
}

impl Run {
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        let report: Report = json(text, "oha, which writes it with --output-format json")?;
        if let Some((error, count)) = report
            .error_distribution
            .iter()
            .find(|(error, _)| *error != CUT_OFF)
        {
            return Err(ReadError::Failed(format!(
                "{count} of oha's requests ended in {}",
                quote(error)
            )));
        }
        let codes = &report.status_code_distribution;
        if let Some((code, count)) = codes.iter().find(|(code, _)| !code.starts_with(['2', '3'])) {
            return Err(ReadError::Failed(format!(
                "{count} of oha's requests got the status {}",
                quote(code)
            )));
        }
        let responses = codes
            .values()
            .fold(0, |sum: u64, &count| sum.saturating_add(count));
        let rate = responses as f64 / report.summary.total;
        if !(rate.is_finite() && rate > 0.0) {
            return Err(ReadError::NotDone("oha got no response".to_owned()));
        }
        let latencies = ["p99", "p50", "p90", "p99.9"]
            .into_iter()
            .filter_map(|name| {
                let milliseconds = ((*report.latency_percentiles.get(name)?)? * 1e9).round() / 1e6;
                (milliseconds.is_finite() && milliseconds > 0.0)
                    .then(|| Metric::new(name, milliseconds, "ms", Better::Lower))
            });
        Ok(Self {
            responses,
            rate,
            latencies: latencies.collect(),
        })
    }
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let run = Run::parse(text)?;
    let mut parsed = Parsed::default();
    parsed.push(Metric::new("rps", run.rate, "requests/s", Better::Higher));
    parsed.metrics.extend(run.latencies);
    Ok(parsed)
}
