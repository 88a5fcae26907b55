//! Parses the tables of lmbench's `make summary`, which have fixed-width columns and a row for each
//! run.
//!
//! A test that did not run leaves a blank cell. Such a row must be read by column position, which
//! is impossible if a mail or a web page has collapsed its spaces.

use std::collections::HashMap;

use crate::reading::{left_out, lines, number, quote};
use crate::{Better, Metric, ReadError};

struct SummaryTable {
    /// The words of the first heading line, after `Host` and `OS`.
    heading: &'static str,
    /// The metric's name for each column, or `-` for a column that is not a result or is repeated
    /// in another table.
    names: &'static str,
    unit: &'static str,
    better: Better,
}

const fn times(heading: &'static str, names: &'static str) -> SummaryTable {
    SummaryTable {
        heading,
        names,
        unit: "us",
        better: Better::Lower,
    }
}

const PROCESSES: &str = "- lat_syscall.null lat_syscall.io lat_syscall.stat lat_syscall.open \
    lat_select.tcp.100 lat_sig.install lat_sig.catch lat_proc.fork lat_proc.exec lat_proc.shell";

const TABLES: [SummaryTable; 7] = [
    times("Mhz null null open slct sig sig fork exec sh", PROCESSES),
    times("Mhz null null open selct sig sig fork exec sh", PROCESSES),
    times(
        "2p/0K 2p/16K 2p/64K 8p/16K 8p/64K 16p/16K 16p/64K",
        "lat_ctx.2p.0k lat_ctx.2p.16k lat_ctx.2p.64k lat_ctx.8p.16k lat_ctx.8p.64k \
         lat_ctx.16p.16k lat_ctx.16p.64k",
    ),
    times(
        "2p/0K Pipe AF UDP RPC/ TCP RPC/ TCP",
        "lat_ctx.2p.0k lat_pipe lat_unix lat_udp lat_rpc.udp lat_tcp lat_rpc.tcp lat_connect",
    ),
    // These file metrics are times, whereas the raw results give rates, so their names differ.
    times(
        "0K File 10K File Mmap Prot Page 100fd",
        "lat_fs.0k.create_time lat_fs.0k.delete_time lat_fs.10k.create_time lat_fs.10k.delete_time \
         lat_mmap lat_sig.prot lat_pagefault lat_select.file.100",
    ),
    times(
        "0K File 10K File Mmap Prot Page",
        "lat_fs.0k.create_time lat_fs.0k.delete_time lat_fs.10k.create_time lat_fs.10k.delete_time \
         lat_mmap lat_sig.prot lat_pagefault",
    ),
    SummaryTable {
        heading: "Pipe AF TCP File Mmap Bcopy Bcopy Mem Mem",
        names: "bw_pipe bw_unix bw_tcp bw_file_rd bw_mmap_rd bw_mem.bcopy bw_mem.fcp bw_mem.read \
                bw_mem.write",
        unit: "MB/s",
        better: Better::Higher,
    },
];

/// The results of one run, collected from every table.
pub struct SummaryRun {
    /// The run's `Host` and `OS` cells.
    pub system: String,
    pub metrics: Vec<Metric>,
}

fn is_title(line: &str) -> bool {
    line.ends_with(" - smaller is better") || line.ends_with(" - bigger is better")
}

fn is_heading(line: &str) -> bool {
    line.split_whitespace().take(2).eq(["Host", "OS"])
}

pub fn is_in(text: &str) -> bool {
    let is_known = |line| table_of(line).is_some();
    lines(text).any(is_known) || (lines(text).any(is_title) && lines(text).any(is_heading))
}

fn table_of(heading: &str) -> Option<&'static SummaryTable> {
    let words = || heading.split_whitespace().skip(2);
    (TABLES.iter()).find(|table| is_heading(heading) && table.heading.split(' ').eq(words()))
}

/// Returns the runs, and warnings about the tables and rows that were skipped.
pub fn runs(text: &str) -> Result<(Vec<SummaryRun>, Vec<String>), ReadError> {
    let mut runs: Vec<SummaryRun> = Vec::new();
    // In each table, a system's nth row belongs to its nth run.
    let mut run_indices: HashMap<(String, usize), usize> = HashMap::new();
    let mut rows_seen: HashMap<(&str, String), usize> = HashMap::new();
    let (mut unknown, mut ambiguous) = (Vec::new(), Vec::new());
    let all: Vec<_> = lines(text).collect();
    for (at, heading) in all.iter().enumerate().filter(|(_, line)| is_heading(line)) {
        let below = &all[at + 1..];
        let rule = below.iter().take(3).position(|line| line.starts_with("--"));
        let Some((table, rule)) = table_of(heading).zip(rule) else {
            let above = all[..at].iter().rev().take(2);
            unknown.extend(above.copied().find(|line| is_title(line)));
            continue;
        };
        let names: Vec<_> = table.names.split_whitespace().collect();
        let ends = column_ends(heading, below[rule]).filter(|ends| ends.len() == names.len() + 2);
        for row in below[rule + 1..].iter().take_while(|line| is_row(line)) {
            let Some((system, cells)) = cells(row, names.len(), ends.as_deref()) else {
                ambiguous.push(*row);
                continue;
            };
            let nth = rows_seen.entry((table.names, system.clone())).or_default();
            *nth += 1;
            let index = *run_indices
                .entry((system.clone(), *nth))
                .or_insert_with(|| {
                    let metrics = Vec::new();
                    runs.push(SummaryRun { system, metrics });
                    runs.len() - 1
                });
            let metrics = &mut runs[index].metrics;
            for (&name, cell) in names.iter().zip(cells) {
                let is_new = name != "-" && metrics.iter().all(|metric| metric.name != name);
                let value = figure(cell).filter(|&value| value > 0.0 && is_new);
                metrics.extend(value.map(|it| Metric::new(name, it, table.unit, table.better)));
            }
        }
    }
    let why = "a blank cell leaves its columns ambiguous; use the table as lmbench spaced it";
    // If one of a system's rows were skipped, its later rows would be assigned to the wrong runs.
    if let Some(row) = ambiguous.first().filter(|_| runs.len() != 1) {
        return Err(ReadError::BadNumber(format!("{}: {why}", quote(row))));
    }
    if runs.iter().all(|run| run.metrics.is_empty()) {
        return Err(ReadError::missing(
            "row of lmbench's summary for processes, context switches, files or local \
             communication; its lines must not be wrapped",
        ));
    }
    let ambiguous = left_out(&ambiguous).map(|list| format!("{list}: {why}"));
    Ok((
        runs,
        left_out(&unknown).into_iter().chain(ambiguous).collect(),
    ))
}

/// Parses a cell such as `0.24`, `215.` or `15.K`.
fn figure(cell: &str) -> Option<f64> {
    let (digits, scale) = cell.strip_suffix('K').map_or((cell, 1.0), |it| (it, 1e3));
    Some(number(digits, cell).ok()? * scale).filter(|value| value.is_finite())
}

fn is_row(line: &str) -> bool {
    let last = line.split_whitespace().skip(2).last();
    // A row whose cells are all blank ends with its kernel's version.
    last.is_some_and(|word| word == "-" || word.starts_with(|c: char| c.is_ascii_digit()))
        && !line.contains('%')
        && !is_heading(line)
}

/// Returns each word, and the position at which it ends.
fn words_with_ends(line: &str) -> impl Iterator<Item = (&str, usize)> {
    let mut start = 0;
    let words = line.split(' ').map(move |word| {
        let end = start + word.len();
        start = end + 1;
        (word, end)
    });
    words.filter(|(word, _)| !word.is_empty())
}

/// Returns the position at which each column ends, unless the table's spaces were collapsed.
fn column_ends(heading: &str, rule: &str) -> Option<Vec<usize>> {
    let ends: Vec<_> = words_with_ends(rule).map(|(_, end)| end).collect();
    (words_with_ends(heading).nth(1)?.1.abs_diff(*ends.get(1)?) <= 2).then_some(ends)
}

/// Splits a row into its system's name and `count` cells. A blank cell is an empty string.
fn cells<'a>(row: &'a str, count: usize, ends: Option<&[usize]>) -> Option<(String, Vec<&'a str>)> {
    let words: Vec<_> = row.split_whitespace().collect();
    let names = match ends {
        Some(ends) => words_with_ends(row)
            .take_while(|(word, end)| end - word.len() < ends[1])
            .count(),
        // The OS cell is a name and a version, unless someone put a label there.
        None if words.get(1)?.chars().all(char::is_alphabetic) => 3,
        None => 2,
    };
    let (system, rest) = words.split_at_checked(names)?;
    let mut cells = rest.to_vec();
    if cells.len() != count {
        cells = vec![""; count];
        for (word, end) in words_with_ends(row).skip(names) {
            let column = ends?[2..].iter().position(|it| it.abs_diff(end) <= 1)?;
            if !std::mem::replace(&mut cells[column], word).is_empty() {
                return None;
            }
        }
    }
    let is_cell = |cell: &&str| matches!(*cell, "" | "-") || figure(cell).is_some();
    cells.iter().all(is_cell).then(|| (system.join(" "), cells))
}
