//! Where one run's output ends and the next one's begins.

use std::collections::HashSet;

use crate::builtin::SCHBENCH_LABEL;
use crate::reading::{count_before, lines};

/// A line that a run prints at most once: its stage in the run, and what tells it from the other
/// such lines of that stage.
pub type Mark<'a> = Option<(usize, &'a str)>;

/// A line without its indentation, the `>` of a quoted mail, or the progress that it overwrote.
pub fn bare(line: &str) -> &str {
    lines(line).next_back().unwrap_or_default()
}

/// A run starts at a mark that the last run has had, or at one of an earlier stage.
pub fn by_marks<'a>(all: &[&'a str], mark: impl Fn(&'a str) -> Mark<'a>) -> Vec<usize> {
    let (mut starts, mut seen, mut reached) = (vec![0], HashSet::new(), 0);
    for (index, line) in all.iter().enumerate() {
        let Some(mark @ (stage, _)) = mark(line) else {
            continue;
        };
        if stage < reached || seen.contains(&mark) {
            starts.push(index);
            seen.clear();
        }
        seen.insert(mark);
        reached = stage;
    }
    starts
}

/// For a program whose marks are lines that hold each of `phrases`, in that order.
pub fn by_phrases(all: &[&str], phrases: &[&str]) -> Vec<usize> {
    by_marks(all, |line| {
        Some((phrases.iter().position(|phrase| line.contains(phrase))?, ""))
    })
}

pub fn fio(all: &[&str]) -> Vec<usize> {
    /// What fio gives as the time left in a run's first three seconds, even at its end.
    const UNKNOWN: u64 = i32::MAX as u64;
    let figures = |key: &str| -> Vec<u64> {
        let figure = |line: &&str| {
            bare(line)
                .strip_prefix(key)?
                .strip_suffix(',')?
                .parse()
                .ok()
        };
        all.iter().filter_map(figure).collect()
    };
    // `--status-interval` prints reports of one run so far, each with the time that is left.
    let (left, elapsed) = (figures("\"eta\" : "), figures("\"elapsed\" : "));
    let goes_on = |(&left, pair): (&u64, &[u64])| left == UNKNOWN && pair[0] < pair[1];
    if left.iter().any(|left| ![0, UNKNOWN].contains(left))
        || left.iter().zip(elapsed.windows(2)).any(goes_on)
    {
        return vec![0];
    }
    by_marks(all, |line| match bare(line).split_once(": (g=") {
        Some((job, _)) => Some((0, job)),
        None if is_fio_version(bare(line)) => Some((1, "")),
        None => line.starts_with('{').then_some((2, "")),
    })
}

pub fn is_fio_version(line: &str) -> bool {
    let version = line.strip_prefix("fio-");
    version
        .is_some_and(|it| it.starts_with(['2', '3', '4']) && it.contains('.') && !it.contains(' '))
}

/// Interim reports look like final ones, but for the runtime that they state.
pub fn schbench(all: &[&str]) -> Vec<usize> {
    if !all.iter().any(|line| line.contains("percentiles (")) {
        return by_phrases(all, &["\"normal\""]);
    }
    let mut starts = vec![0];
    // The runtime of this run's last report, if it has had one.
    let (mut reported, mut ended) = (None::<Option<u64>>, false);
    for (index, line) in all.iter().map(|line| bare(line)).enumerate() {
        let opens = ["Latency percentiles (", "Wakeup Latencies percentiles ("];
        let is_report = opens.iter().any(|it| line.contains(it));
        let runtime = count_before(line, "(s)");
        let is_new = match reported {
            Some(last) if is_report => ended || last.is_none() || runtime < last,
            Some(_) => line.starts_with(SCHBENCH_LABEL),
            None => false,
        };
        if is_new {
            starts.push(index);
            (reported, ended) = (None, false);
        }
        if is_report {
            reported = Some(runtime);
        }
        let ends = [
            "average rps:",
            "avg worker transfer:",
            "final rps goal",
            "rps:",
        ];
        ended |= ends.iter().any(|end| line.starts_with(end));
    }
    starts
}
