//! fio on one file of the scratch disk, with presets for what aio-stress and iozone measure.
//!
//! Every preset but `reread` waits for the disk, so its requests pass through dom0's backend.

use std::time::Duration;

use super::shared::{disk_option, with_room, words};
use crate::tools::fio;
use crate::{
    Kind, Metric, Needs, Output, Parameter, Parsed, Program, ReadError, Settings, Workload,
};

const PRESET: Parameter = Parameter {
    name: "preset",
    help: "aio-stress's random writes, or one of iozone's passes",
    kind: Kind::Choice(&[
        "aio-random-write",
        "write",
        "rewrite",
        "read",
        "reread",
        "random-read",
        "random-write",
    ]),
};
const MEBIBYTES: Parameter =
    Parameter::integer("mebibytes", "size of the file", [2048, 48], 1..=1 << 20);
const RECORD: Parameter = Parameter::integer("record", "KiB in one request", [64, 64], 4..=1024);
const DIRECT: Parameter = Parameter {
    name: "direct",
    help: "bypass the page cache",
    kind: Kind::Flag,
};

/// fio times itself in whole milliseconds, which below this are coarser than 5%.
const SHORTEST_MILLISECONDS: f64 = 20.0;
/// Rereading is so quick that one pass would be too short.
const REREADS: u64 = 8;

pub struct Fio;

impl Workload for Fio {
    fn name(&self) -> &'static str {
        "fio"
    }

    fn summary(&self) -> &'static str {
        "Reading or writing one large file on a disk"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[PRESET, MEBIBYTES, RECORD, DIRECT]
    }

    fn program(&self, settings: &Settings) -> Program {
        let preset = settings.value(&PRESET).to_string();
        let rereads = format!("--loops={REREADS}");
        let options: &[&str] = match &*preset {
            "aio-random-write" => &[
                "--rw=randwrite",
                "--ioengine=libaio",
                "--iodepth=64",
                "--iodepth_batch_submit=8",
            ],
            "write" => &["--rw=write", "--fallocate=none"],
            "rewrite" => &["--rw=write", "--overwrite=1"],
            "random-write" => &["--rw=randwrite", "--overwrite=1"],
            "random-read" => &["--rw=randread"],
            "reread" => &["--rw=read", "--invalidate=0", &rereads],
            _ => &["--rw=read"],
        };
        // Laying the file out is no part of the measurement, unless it is the measurement.
        let mut arguments = [words(&["run"]), disk_option(self.scratch_disk(settings))].concat();
        match &*preset {
            "aio-random-write" | "write" => {}
            "reread" => arguments.push("--prepare-with=--loops=1".to_owned()),
            _ => arguments.push("--prepare-with=--create_only=1".to_owned()),
        }
        arguments.extend(words(&[
            "--",
            "fio",
            "--output-format=json",
            "--eta=never",
            "--name=scratch",
        ]));
        arguments.extend(words(&[
            "--clocksource=clock_gettime",
            "--disk_util=0",
            "--end_fsync=1",
        ]));
        arguments.extend(words(options));
        arguments.extend([
            format!("--size={}M", settings.value(&MEBIBYTES)),
            format!("--bs={}K", settings.value(&RECORD)),
            format!("--direct={}", u8::from(settings.flag(&DIRECT))),
        ]);
        Program::BuiltIn(arguments)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::program("fio", "fio")
    }

    fn scratch_disk(&self, settings: &Settings) -> Option<u64> {
        Some(with_room(settings.integer(&MEBIBYTES)))
    }

    /// 100 MiB a second, and 200 us more for each request.
    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        let mebibyte_us = 10_000 + 200 * 1024 / settings.integer(&RECORD).max(1);
        Duration::from_micros(settings.integer(&MEBIBYTES) * mebibyte_us) + Duration::from_secs(1)
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let Ok([direction]) = <[_; 1]>::try_from(fio::directions(text)?) else {
            return Err(ReadError::SeveralRuns);
        };
        // fio leaves out a last request that would not fit.
        let record = settings.integer(&RECORD).max(1) << 10;
        let asked = (settings.integer(&MEBIBYTES) << 20) / record * record;
        if direction.bytes.is_none_or(|bytes| bytes < asked as f64) {
            return Err(ReadError::NotDone(format!(
                "fio did not {} {asked} bytes",
                direction.name
            )));
        }
        if direction
            .milliseconds
            .is_none_or(|time| time < SHORTEST_MILLISECONDS)
        {
            return Err(ReadError::TooShort(
                "fio counts whole milliseconds; raise `mebibytes`".to_owned(),
            ));
        }
        Parsed {
            metrics: direction.metrics,
            ..Parsed::default()
        }
        .for_run("bandwidth", &["clat_p99"])
    }

    /// Its rate covers only the I/O, which may be a small part of its process's life.
    fn operations(&self, settings: &Settings, _output: &Output) -> Option<u64> {
        Some((settings.integer(&MEBIBYTES) << 10) / settings.integer(&RECORD).max(1))
    }
}
