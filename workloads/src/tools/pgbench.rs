//! pgbench's summary, with one `tps` line or the two of older versions.

use crate::reading::{failed, field, lines, positive, quote, set_once, sole};
use crate::{Better, Metric, Parsed, ReadError};

const PROCESSED: &str = "number of transactions actually processed:";

pub fn transactions(text: &str) -> Option<u64> {
    let (_, count) = sole(text, PROCESSED).ok()??;
    count.split('/').next()?.parse().ok()
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    // An aborted run prints its figures first.
    let is_failure = |line: &&str| {
        ["aborted", "pgbench: error", "pgbench: fatal"]
            .iter()
            .any(|sign| line.contains(sign))
    };
    if let Some(line) = lines(text).find(is_failure) {
        return Err(failed("pgbench", line));
    }
    if let Some((line, _)) =
        sole(text, "number of failed transactions:")?.filter(|&(_, count)| count != "0")
    {
        return Err(failed("pgbench", line));
    }
    if let Some((line, count)) = sole(text, PROCESSED)?
        && count
            .split_once('/')
            .is_some_and(|(done, asked)| done != asked)
    {
        return Err(ReadError::NotDone(quote(line)));
    }
    const ENDINGS: [&str; 3] = [
        "(without initial connection time)",
        "(including reconnection times)",
        "(excluding connections establishing)",
    ];
    let mut rate = None;
    for line in lines(text) {
        let figure = |ending| line.strip_prefix("tps =")?.strip_suffix(ending);
        if let Some(figure) = ENDINGS.into_iter().find_map(figure) {
            set_once(&mut rate, positive(figure.trim(), line)?)?;
        }
    }
    let rate =
        rate.ok_or_else(|| ReadError::Missing("`tps =` line, with which pgbench ends".to_owned()))?;
    let mut parsed = Parsed::default();
    parsed.push(Metric::new("tps", rate, "transactions/s", Better::Higher));
    for label in ["latency average =", "latency average:"] {
        if let Some(mean) = field(text, label, "ms")? {
            parsed.push(Metric::new("mean_latency", mean, "ms", Better::Lower));
        }
    }
    Ok(parsed)
}
