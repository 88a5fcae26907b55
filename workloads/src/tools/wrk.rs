//! wrk and wrk2, which exit 0 however many requests failed.

use crate::reading::{count_before, failed, lines, number, positive, quote, sole};
use crate::{Better, Metric, Parsed, ReadError};

/// A few connections that a server closed leave the figures standing. More than one socket
/// error in this many requests does not.
const REQUESTS_FOR_AN_ERROR: u64 = 1000;

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let is_failure = |line: &&str| line.starts_with("Non-2xx") || line.starts_with("unable to");
    if let Some(line) = lines(text).find(is_failure) {
        return Err(failed("wrk", line));
    }
    let missing =
        |label| ReadError::Missing(format!("`{label}` line, which is among wrk's last two"));
    let (line, rate) = sole(text, "Requests/sec:")?.ok_or_else(|| missing("Requests/sec:"))?;
    sole(text, "Transfer/sec:")?.ok_or_else(|| missing("Transfer/sec:"))?;
    let mut parsed = Parsed::default();
    parsed.push(Metric::new(
        "rps",
        positive(rate, line)?,
        "requests/s",
        Better::Higher,
    ));

    // wrk2 may add a second table, which is not corrected for coordinated omission.
    for line in lines(text).take_while(|line| !line.contains("Uncorrected")) {
        let (name, time) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Latency", mean, _, _, _] if mean.starts_with(|c: char| c.is_ascii_digit()) => {
                ("mean_latency".to_owned(), mean)
            }
            [rank, time] => match rank.strip_suffix('%') {
                Some(rank) => (format!("p{}", number(rank, line)?), time),
                None => continue,
            },
            _ => continue,
        };
        parsed.push(latency(name, time, line)?);
    }

    if let Some((line, _)) = sole(text, "Socket errors:")? {
        let counts: Vec<u64> = line
            .split([' ', ','])
            .filter_map(|word| word.parse().ok())
            .collect();
        let [connect, read, write, timeouts] = counts[..] else {
            return Err(ReadError::BadNumber(quote(line)));
        };
        let errors = connect.saturating_add(read).saturating_add(write);
        if errors.saturating_mul(REQUESTS_FOR_AN_ERROR) > requests(text).unwrap_or(0) {
            return Err(failed("wrk", line));
        }
        parsed.warnings.push(format!(
            "the latencies leave out the requests of {}",
            quote(line)
        ));
        parsed.push(Metric::note(
            "timeouts",
            timeouts as f64,
            "count",
            Better::Lower,
        ));
    }
    parsed.distinct()
}

pub fn requests(text: &str) -> Option<u64> {
    lines(text).find_map(|line| count_before(line, "requests in"))
}

/// The unit is glued to the number, and `m` is minutes.
fn latency(name: String, time: &str, line: &str) -> Result<Metric, ReadError> {
    let figure = time.trim_end_matches(char::is_alphabetic);
    let (factor, unit) = match &time[figure.len()..] {
        unit @ ("us" | "ms" | "s") => (1.0, unit),
        "m" => (60.0, "s"),
        "h" => (3600.0, "s"),
        _ => return Err(ReadError::BadNumber(quote(line))),
    };
    Ok(Metric::new(
        name,
        number(figure, line)? * factor,
        unit,
        Better::Lower,
    ))
}
