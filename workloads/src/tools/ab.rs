//! ApacheBench's summary. Its percentiles are whole milliseconds, too coarse to judge.

use crate::reading::{failed, field, lines, number, positive, sole};
use crate::{Better, Metric, Parsed, ReadError};

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let is_abort = |line: &&str| {
        line.starts_with("apr_")
            || line.starts_with("Test aborted")
            || line.starts_with("Total of ")
    };
    if let Some(line) = lines(text).find(is_abort) {
        return Err(failed("ab", line));
    }
    // `Failed requests` leaves these out.
    for label in ["Non-2xx responses:", "Write errors:"] {
        if let Some((line, _)) = sole(text, label)?.filter(|&(_, count)| count != "0") {
            return Err(failed("ab", line));
        }
    }
    // An interrupted run prints a whole summary. Only its dots of progress tell.
    if let Some(line) = lines(text)
        .find(|line| line.starts_with("Benchmarking ") && line.ends_with("(be patient)..."))
    {
        return Err(failed("ab was interrupted, and last", line));
    }
    let mut parsed = Parsed::default();
    if let Some((line, count)) = sole(text, "Failed requests:")?.filter(|&(_, count)| count != "0")
    {
        let only_lengths = format!("(Connect: 0, Receive: 0, Length: {count}, Exceptions: 0)");
        if !lines(text).any(|line| line == only_lengths) {
            return Err(failed("ab", line));
        }
        parsed.warnings.push(format!(
            "{count} responses differed in length from the first"
        ));
    }
    let rate = field(text, "Requests per second:", "[#/sec]")?
        .ok_or_else(|| ReadError::Missing("`Requests per second:` line from ab".to_owned()))?;
    parsed.push(Metric::new("rps", rate, "requests/s", Better::Higher));
    // The other line of this name is divided by the number of clients.
    let mean = lines(text).find_map(|line| {
        Some((
            line,
            line.strip_prefix("Time per request:")?
                .strip_suffix("[ms] (mean)")?,
        ))
    });
    if let Some((line, mean)) = mean {
        parsed.push(Metric::new(
            "mean_latency",
            positive(mean.trim(), line)?,
            "ms",
            Better::Lower,
        ));
    }
    if let Some(rate) = field(text, "Transfer rate:", "[Kbytes/sec]")? {
        parsed.push(Metric::new("transfer", rate, "KiB/s", Better::Higher));
    }
    percentiles(text, &mut parsed)?;
    parsed.distinct()
}

fn percentiles(text: &str, parsed: &mut Parsed) -> Result<(), ReadError> {
    let mut table = lines(text).skip_while(|line| !line.starts_with("Percentage of the requests"));
    if table.next().is_none() {
        return Ok(());
    }
    let mut metrics = Vec::new();
    for line in table {
        let Some((rank, rest)) = line.split_once('%') else {
            break;
        };
        let longest = rest.strip_suffix("(longest request)");
        let name = match longest {
            Some(_) => "max".to_owned(),
            None => format!("p{}", number(rank, line)?),
        };
        let time = number(longest.unwrap_or(rest).trim(), line)?;
        metrics.push(Metric::note(name, time, "ms", Better::Lower));
        if longest.is_some() {
            parsed.metrics.extend(metrics);
            return Ok(());
        }
    }
    (parsed.warnings).push("left out the percentiles, whose table is cut short".to_owned());
    Ok(())
}
