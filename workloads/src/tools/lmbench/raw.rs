//! Parses lmbench's raw results, as its programs print them and as its results files collect them.
//!
//! If one test failed, the results of the others are still returned.

use crate::reading::{left_out, lines, number, positive, quote, slug};
use crate::{Better, Metric, Parsed, ReadError};

/// The start of each label, and the name of its metric. Some labels end with a host name or a path.
const LABELS: &[(&str, &str)] = &[
    ("Simple syscall", "lat_syscall.null"),
    ("Simple read", "lat_syscall.read"),
    ("Simple write", "lat_syscall.write"),
    ("Simple stat", "lat_syscall.stat"),
    ("Simple fstat", "lat_syscall.fstat"),
    ("Simple open/close", "lat_syscall.open"),
    ("Signal handler installation", "lat_sig.install"),
    ("Signal handler overhead", "lat_sig.catch"),
    ("Protection fault", "lat_sig.prot"),
    ("Pipe latency", "lat_pipe"),
    ("Fifo latency", "lat_fifo"),
    ("Semaphore latency", "lat_sem"),
    ("Fcntl lock latency", "lat_fcntl"),
    ("AF_UNIX sock stream latency", "lat_unix"),
    ("UNIX connection cost", "lat_unix_connect"),
    ("Procedure call", "lat_proc.procedure"),
    ("Process fork+exit", "lat_proc.fork"),
    ("Process fork+execve", "lat_proc.exec"),
    ("Process fork+/bin/sh", "lat_proc.shell"),
    ("Pagefaults on", "lat_pagefault"),
    ("UDP latency", "lat_udp"),
    ("TCP latency", "lat_tcp"),
    ("RPC/udp latency", "lat_rpc.udp"),
    ("RPC/tcp latency", "lat_rpc.tcp"),
    ("TCP/IP connection cost", "lat_connect"),
    ("Pipe bandwidth", "bw_pipe"),
    ("AF_UNIX sock stream bandwidth", "bw_unix"),
];

/// The headings of the tables whose rows are a size in MB and a rate in MB/s, and their metrics'
/// names.
const BANDWIDTHS: &[(&str, &str)] = &[
    ("Socket bandwidth using localhost", "bw_tcp"),
    ("read bandwidth", "bw_file_rd"),
    ("read open2close bandwidth", "bw_file_rd.open2close"),
    ("Mmap read bandwidth", "bw_mmap_rd"),
    ("Mmap read open2close bandwidth", "bw_mmap_rd.open2close"),
    ("libc bcopy aligned", "bw_mem.bcopy_aligned"),
    ("unrolled partial bcopy unaligned", "bw_mem.cp"),
    ("Memory partial read/write bandwidth", "bw_mem.rdwr"),
    ("libc bcopy unaligned", "bw_mem.bcopy"),
    ("unrolled bcopy unaligned", "bw_mem.fcp"),
    ("Memory bzero bandwidth", "bw_mem.bzero"),
    ("Memory read bandwidth", "bw_mem.frd"),
    ("Memory partial read bandwidth", "bw_mem.rd"),
    ("Memory write bandwidth", "bw_mem.fwr"),
    ("Memory partial write bandwidth", "bw_mem.wr"),
];

/// The kind of table that a heading starts, which gives the meaning of the numbers under it.
enum RawTable {
    Switches {
        size: String,
    },
    Files,
    Mappings,
    Bandwidth(&'static str),
    /// Memory load latencies. The string is the part of the metric's name before the size.
    Loads(String),
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    let mut parsed = Parsed::default();
    let (mut table, mut title, mut loads) = (None, None, "lat_mem_rd");
    let (mut unknown, mut empty) = (Vec::new(), Vec::new());
    for line in lines(text) {
        // The rest of a results file measures remote hosts, and reuses the same labels.
        if line.contains("Networking remote to") {
            unknown.push(line);
            break;
        }
        if line.starts_with(|c: char| c.is_ascii_digit()) {
            match table.as_ref().map(|table| row(table, line)).transpose()? {
                Some(metrics) if metrics.is_empty() => empty.push(line),
                Some(metrics) => parsed.metrics.extend(metrics),
                None => unknown.extend(title.take()),
            }
            continue;
        }
        let bare = line.trim_start_matches('"');
        match bare {
            "Memory load latency" => loads = "lat_mem_rd",
            "Random load latency" => loads = "lat_mem_rd.random",
            _ => {}
        }
        table = heading(bare).or_else(|| {
            let stride = slug(bare.strip_prefix("stride=")?);
            Some(RawTable::Loads(format!("{loads}.stride{stride}")))
        });
        title = Some(line);
        match labelled(line) {
            Err(ReadError::NotDone(_)) => empty.push(line),
            Ok(None) if has_a_figure(line) => unknown.push(line),
            metric => parsed.metrics.extend(metric?),
        }
        if line.starts_with("unable to") || line.contains("No such file") {
            parsed
                .warnings
                .push(format!("a test failed with {}", quote(line)));
        }
    }
    if parsed.metrics.is_empty() {
        return Err(ReadError::missing(
            "result with its label or heading; lmbench's programs write to stderr",
        ));
    }
    let empty = left_out(&empty).map(|list| format!("{list}, which show no result"));
    parsed
        .warnings
        .extend(empty.into_iter().chain(left_out(&unknown)));
    parsed.distinct()
}

/// Returns the table heading or the result label on a line. One run prints each of these only once.
pub fn test_label(line: &str) -> Option<&str> {
    let bare = line.trim_start_matches('"');
    match heading(bare) {
        Some(_) => bare.split(" ovr=").next(),
        None => Some(line.rsplit_once(':')?.0).filter(|_| !matches!(labelled(line), Ok(None))),
    }
}

/// Matches a result such as `tlb: 48 pages`, but not a configuration line such as `[MHZ: 2400]`.
fn has_a_figure(line: &str) -> bool {
    let after = line.split_once(": ").map(|(_, rest)| rest.trim_start());
    !line.starts_with('[') && after.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
}

fn heading(line: &str) -> Option<RawTable> {
    match line {
        "File system latency" => Some(RawTable::Files),
        "mappings" => Some(RawTable::Mappings),
        _ => match line.strip_prefix("size=") {
            Some(rest) => Some(RawTable::Switches {
                size: slug(rest.split_whitespace().next()?),
            }),
            None => BANDWIDTHS
                .iter()
                .find(|(title, _)| *title == line)
                .map(|(_, name)| RawTable::Bandwidth(name)),
        },
    }
}

fn labelled(line: &str) -> Result<Option<Metric>, ReadError> {
    let Some((label, rest)) = line.rsplit_once(':') else {
        return Ok(None);
    };
    let name = match label.split_whitespace().collect::<Vec<_>>()[..] {
        ["Select", "on", count, "tcp", _] => Some(format!("lat_select.tcp.{}", slug(count))),
        ["Select", "on", count, _] => Some(format!("lat_select.file.{}", slug(count))),
        ["File", .., "write", "bandwidth"] => Some("bw_file_wr".to_owned()),
        ["integer" | "int64" | "uint64" | "float" | "double", _] => {
            Some(format!("lat_ops.{}", slug(label)))
        }
        ["STREAM" | "STREAM2", _, _] => Some(slug(label).replace('-', ".")),
        _ => LABELS
            .iter()
            .find(|(start, _)| label.starts_with(start))
            .map(|&(_, name)| name.to_owned()),
    };
    let (figure, unit, better) = match rest.split_whitespace().collect::<Vec<_>>()[..] {
        [figure, "microseconds"] => (figure, "us", Better::Lower),
        [figure, "nanoseconds"] => (figure, "ns", Better::Lower),
        [figure, "KB/sec"] => (figure, "KB/s", Better::Higher),
        [figure, "MB/sec"] => (figure, "MB/s", Better::Higher),
        _ => return Ok(None),
    };
    name.map(|name| Ok(Metric::new(name, positive(figure, line)?, unit, better)))
        .transpose()
}

/// Parses one row of a table. A test that failed prints -1 or 0, and gives no metric.
fn row(table: &RawTable, line: &str) -> Result<Vec<Metric>, ReadError> {
    let value = |word: &str| match word {
        "-1" => Ok(0.0),
        _ => number(word, line),
    };
    let mut metrics = match (table, &line.split_whitespace().collect::<Vec<_>>()[..]) {
        (RawTable::Switches { size }, [processes, time]) => {
            let name = format!("lat_ctx.{}p.{size}", number(processes, line)?);
            vec![Metric::time(name, value(time)?, "us")]
        }
        (RawTable::Files, [size, _, created, deleted]) => {
            let name = |action| format!("lat_fs.{}.{action}", slug(size));
            vec![
                Metric::rate(name("create"), value(created)?, "files/s"),
                Metric::rate(name("delete"), value(deleted)?, "files/s"),
            ]
        }
        (RawTable::Mappings, [size, time]) => {
            let name = format!("lat_mmap.{}MB", number(size, line)?);
            vec![Metric::time(name, value(time)?, "us")]
        }
        (RawTable::Loads(prefix), [size, time]) => {
            let name = format!("{prefix}.{}MB", number(size, line)?);
            vec![Metric::time(name, value(time)?, "ns")]
        }
        (RawTable::Bandwidth(prefix), [size, rate] | [size, rate, "MB/sec"]) => {
            let name = format!("{prefix}.{}MB", number(size, line)?);
            vec![Metric::rate(name, value(rate)?, "MB/s")]
        }
        _ => Vec::new(),
    };
    metrics.retain(|metric| metric.value > 0.0);
    Ok(metrics)
}
