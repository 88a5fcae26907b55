//! dbench 3 and 4. Progress lines give a rate too, but only the closing line counts.

use crate::reading::{failed, field, lines, number, sole};
use crate::{Better, Metric, Parsed, ReadError};

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    if let Some(line) = lines(text).find(|line| is_failure(line)) {
        return Err(failed("dbench", line));
    }
    let missing = || ReadError::Missing("`Throughput` line, with which dbench ends".to_owned());
    let (line, rate) = sole(text, "Throughput ")?.ok_or_else(missing)?;
    if rate == "0" {
        return Err(ReadError::TooShort(
            "dbench measured nothing; run it for 2 seconds or more".to_owned(),
        ));
    }
    let rate = field(line, "Throughput ", "MB/sec")?.ok_or_else(missing)?;
    let mut parsed = Parsed::default();
    parsed.push(Metric::new("throughput", rate, "MB/s", Better::Higher));
    if let Some(latency) = line
        .split_once("max_latency=")
        .and_then(|(_, rest)| rest.strip_suffix("ms"))
    {
        parsed.push(Metric::new(
            "max_latency",
            number(latency.trim(), line)?,
            "ms",
            Better::Lower,
        ));
    }
    Ok(parsed)
}

/// Not `failed to create barrier semaphore`, which dbench says of a good semaphore with id 0.
fn is_failure(line: &str) -> bool {
    line.contains("ERROR")
        || line.starts_with("Child failed")
        || (line.starts_with(['[', '(']) && line.contains(" failed"))
}
