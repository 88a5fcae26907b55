//! nginx and HAProxy at full capacity under wrk, where a mitigation shows as fewer requests.
//!
//! The parser reads wrk and wrk2. Both exit with status 0 however many requests failed.

use super::Tool;
use super::shared::{CLIENT, CONNECTIONS, HTTP_THREADS, URL, http_threads, serve, with_cpu_usage};
use crate::builtin::serve::PAGE_SIZE;
use crate::parameter::Length;
use crate::reading::{
    check_errors, count_before, failed, lines, number, only_line, positive, quote,
};
use crate::saved::{one_test, starts_by_phrases};
use crate::workload::{Invocation, Settings, args};
use crate::{Better, Metric, Needs, Parameter, Parsed, Parser, ReadError, Workload};

pub(super) const TOOL: Tool = Tool {
    workloads: &[
        Workload {
            name: "haproxy",
            summary: "HAProxy at capacity, in front of nginx",
            test: "haproxy",
            ..NGINX
        },
        NGINX,
    ],
    parsers: &[
        Parser {
            is_signature: |line| {
                line.starts_with("Transfer/sec:")
                    || (line.starts_with("Running ") && line.contains(" test @ "))
            },
            run_starts: |all| {
                let phrases = [" test @ ", " threads and ", "Thread Stats", "Requests/sec:"];
                starts_by_phrases(all, &phrases)
            },
            setting: |line| {
                (line.contains(" threads and ") && line.ends_with(" connections"))
                    .then(|| line.to_owned())
            },
            tests: |_, metrics| one_test("wrk", metrics.into_iter().map(Metric::in_milliseconds)),
            ..Parser::new("wrk", parse)
        },
        // Saved output of wrk2 is recognised as wrk's.
        Parser::new("wrk2", parse),
    ],
};

const NGINX: Workload = Workload {
    name: "nginx",
    summary: "nginx at capacity, on open connections",
    test: "nginx",
    parameters: &[
        Parameter::SECONDS,
        CONNECTIONS,
        HTTP_THREADS,
        PAGE_SIZE,
        CLIENT,
    ],
    invocation,
    read: |_, text| with_cpu_usage(parse(text)?.workload_metrics("rps", &["p50", "p99"])?, text),
    operations: |_, text| requests(text),
    ..Workload::DEFAULT
};

fn invocation(settings: &Settings) -> Invocation {
    let (program, duration) = (settings.workload.test, settings.seconds());
    let length = format!("{}s", duration.as_secs());
    let mut client = args!["wrk", "--latency", "--timeout", "20s", "-d", length];
    let (threads, connections) = (http_threads(settings), settings.value(CONNECTIONS));
    client.extend(args!["-t", threads, "-c", connections, URL]);
    let server = args![program, "--bytes", settings.value(PAGE_SIZE)];
    let mut needs = Needs::program(program, program);
    if program == "haproxy" {
        needs = needs.and_program("nginx", "nginx");
    }
    Invocation {
        needs: needs.and_program("wrk", "wrk"),
        length: Some(Length::SECONDS),
        ..serve(settings, server, client, duration)
    }
}

/// A run fails if it has more than one socket error in this many requests. A few closed connections
/// do not invalidate it.
const REQUESTS_PER_ERROR: u64 = 1000;

fn parse(text: &str) -> Result<Parsed, ReadError> {
    let is_error = |line: &str| line.starts_with("Non-2xx") || line.starts_with("unable to");
    check_errors(text, "wrk", is_error)?;
    let missing =
        |label| ReadError::Missing(format!("`{label}` line, which is among wrk's last two"));
    let (line, rate) = only_line(text, "Requests/sec:")?.ok_or_else(|| missing("Requests/sec:"))?;
    only_line(text, "Transfer/sec:")?.ok_or_else(|| missing("Transfer/sec:"))?;
    let mut parsed = Parsed::default();
    parsed.push(Metric::rate("rps", positive(rate, line)?, "requests/s"));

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

    if let Some((line, _)) = only_line(text, "Socket errors:")? {
        let counts: Vec<u64> = line
            .split([' ', ','])
            .filter_map(|word| word.parse().ok())
            .collect();
        let [connect, read, write, timeouts] = counts[..] else {
            return Err(ReadError::BadNumber(quote(line)));
        };
        let errors = connect.saturating_add(read).saturating_add(write);
        if errors.saturating_mul(REQUESTS_PER_ERROR) > requests(text).unwrap_or(0) {
            return Err(failed("wrk", line));
        }
        parsed.warnings.push(format!(
            "the latencies leave out the requests of {}",
            quote(line)
        ));
        parsed.push(Metric::informational(
            "timeouts",
            timeouts as f64,
            "count",
            Better::Lower,
        ));
    }
    parsed.distinct()
}

fn requests(text: &str) -> Option<u64> {
    lines(text).find_map(|line| count_before(line, "requests in"))
}

/// Parses a time such as `1.5ms`. The unit `m` means minutes.
fn latency(name: String, time: &str, line: &str) -> Result<Metric, ReadError> {
    let figure = time.trim_end_matches(char::is_alphabetic);
    let (factor, unit) = match &time[figure.len()..] {
        unit @ ("us" | "ms" | "s") => (1.0, unit),
        "m" => (60.0, "s"),
        "h" => (3600.0, "s"),
        _ => return Err(ReadError::BadNumber(quote(line))),
    };
    Ok(Metric::time(name, number(figure, line)? * factor, unit))
}
