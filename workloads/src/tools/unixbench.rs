//! UnixBench's results and table of indices, of versions 4 to 6, and the formula behind it.

use crate::reading::{count_before, failed, lines, positive, quote, slug};
use crate::{Better, Metric, Parsed, ReadError};

/// One row of the table.
pub struct Test {
    title: &'static str,
    pub name: &'static str,
    pub unit: &'static str,
    /// The result that has an index of 10.
    baseline: f64,
}

const fn test(title: &'static str, name: &'static str, unit: &'static str, baseline: f64) -> Test {
    Test {
        title,
        name,
        unit,
        baseline,
    }
}

/// The tests of the 2005 report on stacking security modules.
pub const EIGHT: [Test; 8] = [
    test("Execl Throughput", "execl", "ops/s", 43.0),
    test("File Copy 1024 ", "copy-1024", "KiB/s", 3960.0),
    test("File Copy 256 ", "copy-256", "KiB/s", 1655.0),
    test("File Copy 4096 ", "copy-4096", "KiB/s", 5800.0),
    test("Pipe Throughput", "pipe", "ops/s", 12_440.0),
    test("Process Creation", "spawn", "ops/s", 126.0),
    test("Shell Scripts (8 ", "shell-8", "ops/min", 6.0),
    test("System Call Overhead", "syscall", "ops/s", 15_000.0),
];
const OTHERS: [Test; 4] = [
    test("Dhrystone 2", "dhrystone", "ops/s", 116_700.0),
    test("Double-Precision Whetstone", "whetstone", "MWIPS", 55.0),
    test(
        "Pipe-based Context Switching",
        "context-switch",
        "ops/s",
        4000.0,
    ),
    test("Shell Scripts (1 ", "shell-1", "ops/min", 42.4),
];

/// The geometric mean of ten times each result over its baseline, in the order of [`EIGHT`].
pub fn index(results: [f64; 8]) -> f64 {
    let logarithms = EIGHT
        .iter()
        .zip(results)
        .map(|(test, result)| (10.0 * result / test.baseline).ln());
    (logarithms.sum::<f64>() / EIGHT.len() as f64).exp()
}

/// A machine with several CPUs gives a second report, whose names start like `copies-16.`.
pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let mut parsed = Parsed::default();
    let (mut copies, mut rows) = (1, Vec::new());
    // The list above the table, which also has the tests that have no index.
    let mut results = Parsed::default();
    let of_copies = |metric: Metric, copies| match copies {
        1 => metric,
        _ => metric.under(&format!("copies-{copies}")),
    };
    for line in lines(text) {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_score =
            line.starts_with("System Benchmarks Index Score") || line.starts_with("FINAL SCORE");
        if line.starts_with("Run: ") && line.contains("aborting") {
            return Err(failed("UnixBench", line));
        } else if let Some(count) = count_before(line, "parallel cop") {
            copies = count;
        } else if let (true, Some(score)) = (is_score, words.last()) {
            if score
                .rsplit_once('.')
                .is_none_or(|(_, decimal)| decimal.len() != 1)
            {
                return Err(ReadError::BadNumber(quote(line)));
            }
            if rows.len() != EIGHT.len() + OTHERS.len() {
                parsed.warnings.push(format!(
                    "a score over {} tests compares only with one over the same tests",
                    rows.len()
                ));
            }
            let score = Metric::new("score", positive(score, line)?, "index", Better::Higher);
            for metric in [score].into_iter().chain(rows.drain(..)) {
                parsed.push(of_copies(metric, copies));
            }
        } else if let Some(metric) = result(line, &words)? {
            results.push(of_copies(metric, copies));
        } else if let Some(test) = EIGHT.iter().chain(&OTHERS).find(|test| line.starts_with(test.title))
            // Each title also stands in the list of raw results, where no baseline follows it.
            && let [.., baseline, result, _] = words[..]
            && baseline.parse() == Ok(test.baseline)
        {
            rows.push(Metric::new(
                test.name,
                positive(result, line)?,
                test.unit,
                Better::Higher,
            ));
        }
    }
    if !rows.is_empty() {
        return Err(ReadError::Missing(
            "score, with which UnixBench's table of indices ends".to_owned(),
        ));
    }
    let is_indexed = |test: &Test| results.get(test.name).is_some();
    if parsed.metrics.is_empty() && EIGHT.iter().chain(&OTHERS).any(is_indexed) {
        (parsed.warnings).push("the table of indices is missing, so there is no score".to_owned());
    }
    let mut parsed = parsed.distinct()?;
    for metric in results.distinct()?.metrics {
        if parsed.get(&metric.name).is_none() {
            parsed.push(metric);
        }
    }
    if parsed.metrics.is_empty() {
        return Err(ReadError::Missing(
            "result or score from UnixBench".to_owned(),
        ));
    }
    Ok(parsed)
}

/// From `Pipe Throughput  217759.8 lps  (10.0 s, 7 samples)`.
fn result(line: &str, words: &[&str]) -> Result<Option<Metric>, ReadError> {
    let [title @ .., figure, unit, _, "s," | "secs,", _, "samples)"] = words else {
        return Ok(None);
    };
    let indexed = (EIGHT.iter().chain(&OTHERS)).find(|test| line.starts_with(test.title));
    let name = match (indexed, title) {
        (Some(test), _) => test.name.to_owned(),
        (_, ["File", action, bytes, ..]) => slug(&format!("{action} {bytes}")),
        (_, ["Shell", "Scripts", copies, ..]) => slug(&format!("shell {copies}")),
        _ => slug(&title.join(" ")),
    };
    let unit = match *unit {
        "lps" => "ops/s",
        "lpm" => "ops/min",
        "KBps" => "KiB/s",
        "MWIPS" => "MWIPS",
        "score" => "score",
        _ => return Err(ReadError::BadNumber(quote(line))),
    };
    let value = positive(figure, line)?;
    Ok(Some(Metric::new(name, value, unit, Better::Higher)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_control_of_the_2005_report_scores_as_printed() {
        let control = [
            1159.7, 93_041.0, 44_393.0, 129_172.0, 217_759.8, 5687.4, 750.9, 752_195.3,
        ];
        assert_eq!(format!("{:.1}", super::index(control)), "342.1");
    }
}
