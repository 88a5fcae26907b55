//! `perf stat`, as text in any locale or with `-x`. A counter that was not counted is absent.

use crate::reading::{cells, lines, number, quote, set_once};
use crate::{Better, Metric, Parsed, ReadError};

const GROUP_MARKS: [char; 5] = [',', '.', ' ', '\'', '\u{2019}'];

struct Counter<'a> {
    value: f64,
    unit: &'a str,
    event: &'a str,
    /// The share of the run in which it was counted, where perf says.
    percent: Option<f64>,
}

/// What `-x` was given. Beside another separator, a comma is a decimal one or part of an event.
fn separator(line: &str) -> u8 {
    line.bytes()
        .find(|byte| b";\t".contains(byte))
        .unwrap_or(b',')
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let mut parsed = Parsed::default();
    let rows: Vec<_>;
    let counters = if text.contains("Performance counter stats") || text.contains("time elapsed") {
        from_text(text)?
    } else {
        rows = lines(text)
            .filter(|line| is_figure(line.trim_start_matches('"')))
            .map(|line| (line, cells(line, separator(line))))
            .collect();
        rows.iter()
            .filter_map(|(line, cells)| from_row(line, cells).transpose())
            .collect::<Result<_, _>>()?
    };
    for Counter {
        value,
        unit,
        event,
        percent,
    } in counters
    {
        let name = if event == "cpu-cycles" {
            "cycles"
        } else {
            event
        };
        if !name.chars().all(|c| c.is_ascii_graphic()) {
            return Err(ReadError::Missing(format!(
                "name of an event in {}",
                quote(name)
            )));
        }
        if name.ends_with(":u") || name.ends_with("/u") {
            parsed.warnings.push(format!(
                "{name} leaves out the kernel, where mitigations cost"
            ));
        }
        if let Some(percent) = percent.filter(|&percent| percent < 100.0) {
            parsed
                .warnings
                .push(format!("{name} is an estimate from {percent}% of the run"));
        }
        let unit = match unit {
            "" => "count",
            _ if unit.eq_ignore_ascii_case("msec") => "ms",
            other => other,
        };
        parsed.push(Metric::note(name, value, unit, Better::Lower));
    }
    if parsed.metrics.is_empty() {
        return Err(ReadError::Missing(
            "counter; perf stat writes them to stderr".to_owned(),
        ));
    }
    if let (Some(instructions), Some(cycles)) = (parsed.get("instructions"), parsed.get("cycles")) {
        let ipc = instructions.value / cycles.value;
        if ipc.is_finite() {
            parsed.push(Metric::note(
                "ipc",
                ipc,
                "instructions/cycle",
                Better::Higher,
            ));
        }
    }
    parsed.distinct()
}

/// Not `<not supported>` or `<not counted>`.
fn is_figure(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// Value, unit, event, with `-r` a spread, then the time counted and its share.
fn from_row<'a>(line: &str, cells: &'a [String]) -> Result<Option<Counter<'a>>, ReadError> {
    let [value, unit, event, rest @ ..] = cells else {
        return Ok(None);
    };
    if is_figure(unit)
        || event.is_empty()
        || rest.len() < 2
        || !unit.chars().all(|c| c.is_ascii_alphabetic())
    {
        return Err(ReadError::BadNumber(format!(
            "{}: run `LC_ALL=C perf stat -x ';'`, without -I or -A",
            quote(line)
        )));
    }
    // Thousands are not grouped here, so a comma is a decimal one.
    let figure = |cell: &str| number(&cell.replace(',', "."), line);
    let percent = rest.iter().filter(|cell| !cell.ends_with('%')).nth(1);
    Ok(Some(Counter {
        value: figure(value)?,
        unit,
        event,
        percent: percent.and_then(|cell| figure(cell).ok()),
    }))
}

fn from_text(text: &str) -> Result<Vec<Counter<'_>>, ReadError> {
    let mut elapsed = None;
    for line in lines(text).filter(|line| line.contains("seconds time elapsed")) {
        set_once(&mut elapsed, line)?;
    }
    let elapsed = elapsed.ok_or_else(|| {
        ReadError::Missing("`seconds time elapsed` line, with which perf stat ends".to_owned())
    })?;
    // That line always has decimals and no groups, so it shows the locale's decimal mark.
    let seconds = elapsed.split_whitespace().next().unwrap_or_default();
    let point = if seconds.contains(',') { ',' } else { '.' };

    // What comes before the title is the measured program's own output.
    let report = text
        .split_once("Performance counter stats")
        .map_or(text, |(_, rest)| rest);
    let mut counters = Vec::new();
    for line in lines(report).take_while(|&line| line != elapsed) {
        counters.extend(from_line(line, point)?);
    }
    let value = localised(seconds, point, elapsed)?;
    counters.push(Counter {
        value,
        unit: "s",
        event: "elapsed",
        percent: None,
    });
    Ok(counters)
}

fn from_line(line: &str, point: char) -> Result<Option<Counter<'_>>, ReadError> {
    if !is_figure(line) {
        return Ok(None);
    }
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit() || GROUP_MARKS.contains(&c));
    let value = localised(line[..line.len() - rest.len()].trim_end(), point, line)?;
    let mut words = rest
        .split_whitespace()
        .take_while(|word| *word == "(msec)" || !word.starts_with(['#', '(', '[']));
    let (unit, event) = match (words.next(), words.next()) {
        (Some(event), Some("(msec)")) => ("msec", event),
        // The oldest versions print no unit for their clocks.
        (Some(event), None) if event.contains("-clock") => ("msec", event),
        (Some(event), None) => ("", event),
        (Some(unit), Some(event)) if unit.chars().all(char::is_alphabetic) => (unit, event),
        _ => return Err(ReadError::BadNumber(quote(line))),
    };
    let percent = line.strip_suffix("%)").or_else(|| line.strip_suffix("%]"));
    let percent = percent
        .and_then(|rest| localised(rest.rsplit(['(', '[']).next()?.trim(), point, line).ok());
    Ok(Some(Counter {
        value,
        unit,
        event,
        percent,
    }))
}

/// A number with `point` for its decimal mark, and perhaps with its thousands grouped.
fn localised(figure: &str, point: char, line: &str) -> Result<f64, ReadError> {
    let (whole, decimals) = figure.split_once(point).unwrap_or((figure, "0"));
    if whole
        .rsplit_once(GROUP_MARKS)
        .is_some_and(|(_, last)| last.len() != 3)
    {
        return Err(ReadError::BadNumber(quote(line)));
    }
    number(
        &format!("{}.{decimals}", whole.replace(GROUP_MARKS, "")),
        line,
    )
}
