//! fio on one file of the scratch disk, with presets for what aio-stress and iozone measure.
//!
//! Every preset except `reread` waits for the disk, so its requests pass through dom0's backend.

mod json;
mod saved;
mod text;

use std::collections::HashSet;
use std::time::Duration;

use super::Tool;
use super::shared::{SHORTEST_SECONDS, disk_size};
use crate::parameter::Defaults;
use crate::reading::{check_errors, lines, slug};
use crate::saved::tests_by_prefix;
use crate::workload::{Invocation, Settings, args};
use crate::{Metric, Needs, Parameter, Parsed, Parser, Program, ReadError, Workload};

pub(super) const TOOL: Tool = Tool {
    workloads: &[Workload {
        name: "fio",
        summary: "Reading or writing one large file on a disk",
        parameters: &[PRESET, MEBIBYTES, RECORD, DIRECT, STEADY],
        invocation,
        read,
        // fio's rate covers only the I/O, which may be a small part of the process's lifetime.
        operations: |settings, _| Some(requests(settings)),
        ..Workload::DEFAULT
    }],
    parsers: &[Parser {
        is_signature: saved::is_signature,
        run_starts: saved::run_starts,
        setting: saved::setting,
        tests: |_, metrics| {
            tests_by_prefix("fio", metrics.into_iter().map(Metric::in_milliseconds))
        },
        ..Parser::new("fio", parse)
    }],
};

const PRESET: Parameter = Parameter::choice(
    "preset",
    "aio-stress's random writes, or one of iozone's passes",
    &[
        "aio-random-write",
        "write",
        "rewrite",
        "read",
        "reread",
        "random-read",
        "random-write",
    ],
);
const MEBIBYTES: Parameter = Parameter::integer(
    "mebibytes",
    "size of the file",
    Defaults {
        full: 2048,
        lab: 48,
    },
    1..=1 << 20,
);
const RECORD: Parameter = Parameter::integer(
    "record",
    "KiB in one request",
    Defaults { full: 64, lab: 64 },
    4..=1024,
);
const DIRECT: Parameter = Parameter::flag("direct", "bypass the page cache");
/// fio calibrates its clock as it starts, by calling `clock_gettime` for a fixed time. At the lab's
/// size that would be most of its system calls, and a slower variant would make fewer of them.
const STEADY: Parameter = Parameter {
    is_described_at_full_default: false,
    ..Parameter::STEADY
};

/// The number of requests in one pass. fio omits a last request that would not fit in the file.
fn requests(settings: &Settings) -> u64 {
    (settings.integer(MEBIBYTES) << 10) / settings.integer(RECORD).max(1)
}

fn invocation(settings: &Settings) -> Invocation {
    let [mebibytes, record] = [MEBIBYTES, RECORD].map(|it| settings.integer(it));
    // An untimed run of fio creates the file first, unless creating it is what the preset measures.
    let create = Some("--create_only=1");
    let (preparation, options) = match &*settings.text(PRESET) {
        "aio-random-write" => (
            None,
            "--rw=randwrite --ioengine=libaio --iodepth=64 --iodepth_batch_submit=8",
        ),
        "write" => (None, "--rw=write --fallocate=none"),
        "rewrite" => (create, "--rw=write --overwrite=1"),
        "random-write" => (create, "--rw=randwrite --overwrite=1"),
        "random-read" => (create, "--rw=randread"),
        // Reading cached data is so fast that one pass would be too short.
        "reread" => (Some("--loops=1"), "--rw=read --invalidate=0 --loops=8"),
        _ => (create, "--rw=read"),
    };
    let disk = disk_size(mebibytes);
    let mut command = args!["run", format!("--disk={disk}")];
    command.extend(preparation.map(|option| format!("--prepare-with={option}")));
    // fio starts a helper thread, and then the process that does the I/O.
    command.extend(settings.flag(STEADY).then(|| "--only-child=2".to_owned()));
    let fio = format!(
        "-- fio --output-format=json --eta=never --name=scratch --clocksource=clock_gettime \
         --disk_util=0 --end_fsync=1 {options} --size={mebibytes}M --bs={record}K --direct={}",
        u8::from(settings.flag(DIRECT))
    );
    command.extend(fio.split(' ').map(str::to_owned));
    // Assume 100 MiB a second, plus 200 us for each request and a second to start.
    let mebibyte_us = 10_000 + 200 * 1024 / record.max(1);
    let duration =
        Duration::from_micros(mebibytes.saturating_mul(mebibyte_us)) + Duration::from_secs(1);
    Invocation {
        needs: Needs::program("fio", "fio"),
        scratch_disk: Some(disk),
        ..Invocation::new(Program::BuiltIn(command), duration)
    }
}

fn read(settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
    let Ok([direction]) = <[_; 1]>::try_from(directions(text)?) else {
        return Err(ReadError::SeveralRuns);
    };
    let asked = (requests(settings) * settings.integer(RECORD)) << 10;
    if direction.bytes.is_none_or(|bytes| bytes < asked as f64) {
        let why = format!("fio did not {} {asked} bytes", direction.name);
        return Err(ReadError::NotDone(why));
    }
    if direction.milliseconds.unwrap_or(0.0) < SHORTEST_SECONDS * 1e3 {
        let why = "fio counts whole milliseconds; raise `mebibytes`";
        return Err(ReadError::TooShort(why.to_owned()));
    }
    Parsed::from(direction.metrics).workload_metrics("bandwidth", &["clat_p99"])
}

/// The results of one fio job, or one group of jobs, in one I/O direction.
struct FioTransfer {
    job: String,
    /// `read`, `write` or `trim`.
    name: &'static str,
    /// Only the JSON report gives the exact size and duration.
    bytes: Option<f64>,
    milliseconds: Option<f64>,
    metrics: Vec<Metric>,
}

const DIRECTIONS: [&str; 3] = ["read", "write", "trim"];

/// Parses a JSON or text report of fio 2 or 3, and returns each direction in which there was I/O.
fn directions(text: &str) -> Result<Vec<FioTransfer>, ReadError> {
    let is_failure = |line: &str| {
        let has = |signs: [&str; 2]| signs.iter().any(|sign| line.contains(sign));
        (line.starts_with("fio:") && has(["error", "terminating on signal"]))
            || line.starts_with("verify: ")
            || has([": verify failed at ", ": verify type mismatch"])
    };
    check_errors(text, "fio", is_failure)?;
    let directions = if lines(text).any(|line| line.starts_with('{')) {
        json::directions(text)?
    } else {
        text::directions(text)?
    };
    if directions.is_empty() {
        check_errors(text, "fio", |line| line.starts_with("fio: "))?;
        if lines(text).any(|line| line.contains(";fio-")) {
            return Err(ReadError::OtherForm(
                "this is fio's terse output; run it with --output-format=json".to_owned(),
            ));
        }
        return Err(ReadError::missing(
            "job of fio's that read or wrote anything",
        ));
    }
    Ok(directions)
}

/// Names the metrics like `write.iops`, or `JOB.write.iops` if there are several jobs.
fn parse(text: &str) -> Result<Parsed, ReadError> {
    let directions = directions(text)?;
    let mut seen = HashSet::new();
    if !directions
        .iter()
        .all(|one| seen.insert((slug(&one.job), one.name)))
    {
        return Err(ReadError::missing(
            "single report for each job's name; run fio with --group_reporting and without --status-interval, and put each run in a file of its own",
        ));
    }
    let one_job = directions.windows(2).all(|pair| pair[0].job == pair[1].job);
    let mut parsed = Parsed::default();
    for FioTransfer {
        job, name, metrics, ..
    } in directions
    {
        for metric in metrics {
            let metric = metric.prefixed(name);
            parsed.push(if one_job {
                metric
            } else {
                metric.prefixed(&slug(&job))
            });
        }
    }
    parsed.distinct()
}
