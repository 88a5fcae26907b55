//! Workloads that one built-in command times, and whose parameters are that command's options.
//!
//! `compress` and `decompress` stay mostly in user mode. `software-build` adds processes, files and page
//! faults. The `unix` and `os` tests each stress one service of the kernel.

use std::time::Duration;

use super::shared::{DISK, disk_if_asked, disk_option, milliseconds, words};
use crate::builtin::{BANDWIDTH_TESTS, CODECS, LATENCY_TESTS, UNIX_TESTS};
use crate::reading::figure;
use crate::tools::unixbench::EIGHT;
use crate::{
    Better, Kind, Length, Metric, Needs, Parameter, Program, ReadError, Settings, Workload,
};

pub struct Timed {
    name: &'static str,
    summary: &'static str,
    command: &'static [&'static str],
    parameters: &'static [Parameter],
    needs: fn(&Settings) -> Needs,
    /// The room that its files take.
    mebibytes: fn(&Settings) -> u64,
    length: Option<Length>,
    /// Given the number of pCPUs.
    expected: fn(&Settings, u32) -> Duration,
    read: fn(&Settings, &str) -> Result<Vec<Metric>, ReadError>,
}

const fn choice(
    name: &'static str,
    help: &'static str,
    choices: &'static [&'static str],
) -> Parameter {
    Parameter {
        name,
        help,
        kind: Kind::Choice(choices),
    }
}

/// The metric on the line that starts with its name.
fn metric(text: &str, name: &str, unit: &str, better: Better) -> Result<Metric, ReadError> {
    Ok(Metric::new(
        name,
        figure(text, &format!("{name}:"), unit)?,
        unit,
        better,
    ))
}

const CODEC: Parameter = choice(
    "codec",
    "the program, run on one thread at its default level",
    CODECS,
);
const TEXT: Parameter = Parameter::integer("mebibytes", "size of the text", [64, 2], 1..=4096);
const fn passes(defaults: [u64; 2]) -> Parameter {
    Parameter::integer("passes", "times to go through it", defaults, 1..=100_000)
}
const PACKINGS: Parameter = passes([10, 3]);
const UNPACKINGS: Parameter = passes([40, 8]);

pub static COMPRESS: Timed = Timed {
    name: "compress",
    summary: "Compressing text: mostly user mode",
    command: &["compress"],
    parameters: &[CODEC, TEXT, PACKINGS, DISK],
    length: Some(Length::of(PACKINGS, 1)),
    needs: |settings| {
        let codec = settings.value(&CODEC).to_string();
        Needs::program(&codec, if codec == "xz" { "xz-utils" } else { &codec })
    },
    mebibytes: |settings| 3 * settings.integer(&TEXT),
    expected: |settings, _| packing_time(settings) * settings.integer(&PACKINGS) as u32,
    read: |_, text| Ok(vec![metric(text, "throughput", "MiB/s", Better::Higher)?]),
};
pub static DECOMPRESS: Timed = Timed {
    name: "decompress",
    summary: "Decompressing it: user mode, writes and page faults",
    command: &["compress", "--decompress"],
    parameters: &[CODEC, TEXT, UNPACKINGS, DISK],
    length: Some(Length::of(UNPACKINGS, 1)),
    expected: |settings, _| packing_time(settings) / 4 * (4 + settings.integer(&UNPACKINGS) as u32),
    ..COMPRESS
};

fn packing_time(settings: &Settings) -> Duration {
    let milliseconds_a_mebibyte = match &*settings.value(&CODEC).to_string() {
        "zstd" => 30,
        "xz" => 1000,
        _ => 150,
    };
    Duration::from_millis(milliseconds_a_mebibyte * settings.integer(&TEXT))
}

const FILES: Parameter = Parameter::integer("files", "C files", [1000, 4], 1..=10_000);
const FUNCTIONS: Parameter =
    Parameter::integer("functions", "functions in each", [20, 2], 1..=1000);
const JOBS: Parameter = Parameter::integer(
    "jobs",
    "compilers at a time; 0 is one for each vCPU",
    [0, 0],
    0..=4096,
);

pub static BUILD: Timed = Timed {
    name: "software-build",
    summary: "make and GCC on a C library: processes, files, page faults",
    command: &["build"],
    parameters: &[FILES, FUNCTIONS, JOBS, DISK],
    // Fewer files would keep fewer compilers busy.
    length: None,
    needs: |_| {
        let mut needs = Needs::program("gcc", "gcc").and_program("make", "make");
        needs = needs
            .and_program("as", "binutils")
            .and_program("ar", "binutils");
        needs.packages.push("libc6-dev".to_owned());
        needs.and_paths(&[
            "/usr/lib/gcc/x86_64-linux-gnu/*/cc1",
            "/usr/lib/gcc/x86_64-linux-gnu/*/include",
            "/usr/include",
        ])
    },
    mebibytes: |settings| settings.integer(&FILES) * (16 + 2 * settings.integer(&FUNCTIONS)) / 1024,
    expected: |settings, pcpus| {
        let jobs = Some(settings.integer(&JOBS))
            .filter(|&jobs| jobs > 0)
            .unwrap_or(u64::MAX);
        let file_ms = 80 + 20 * settings.integer(&FUNCTIONS);
        Duration::from_millis(settings.integer(&FILES) * file_ms / jobs.min(pcpus.into()))
    },
    read: |_, text| Ok(vec![metric(text, "time", "s", Better::Lower)?]),
};

const UNIX_TEST: Parameter = choice("test", "the operation to repeat", UNIX_TESTS);
const LENGTH: Parameter = milliseconds("length of the run", [5000, 300]);
const LENGTH_OF_EACH: Parameter = milliseconds("length of each of the eight tests", [5000, 100]);

fn length(settings: &Settings, _pcpus: u32) -> Duration {
    Duration::from_millis(settings.integer(&LENGTH))
}

pub static UNIX: Timed = Timed {
    name: "unix",
    summary: "One of eight UnixBench-style tests",
    command: &["unix"],
    parameters: &[UNIX_TEST, LENGTH, DISK],
    length: Some(Length::of(LENGTH, 50)),
    needs: |_| {
        let utilities = ["env", "true", "sort", "od", "tee", "wc", "rm"].into_iter();
        let needs = utilities.fold(Needs::default(), |needs, program| {
            needs.and_program(program, "coreutils")
        });
        needs.and_program("sh", "dash").and_program("grep", "grep")
    },
    mebibytes: |_| 16,
    expected: length,
    read: |settings, text| {
        let name = settings.value(&UNIX_TEST).to_string();
        let unit = EIGHT
            .iter()
            .find(|test| test.name == name)
            .map_or("", |test| test.unit);
        let rate = metric(text, &name, unit, Better::Higher)?;
        Ok(vec![Metric {
            name: "throughput".to_owned(),
            ..rate
        }])
    },
};
pub static UNIX_INDEX: Timed = Timed {
    name: "unix-index",
    summary: "All eight of them, and their index",
    parameters: &[LENGTH_OF_EACH, DISK],
    length: Some(Length::of(LENGTH_OF_EACH, 50)),
    expected: |settings, pcpus| 8 * length(settings, pcpus),
    read: |_, text| {
        let rows = [("index", "points")]
            .into_iter()
            .chain(EIGHT.iter().map(|test| (test.name, test.unit)));
        rows.map(|(name, unit)| metric(text, name, unit, Better::Higher))
            .collect()
    },
    ..UNIX
};

const LATENCY_TEST: Parameter = choice("test", "the operation to time", LATENCY_TESTS);
const BANDWIDTH_TEST: Parameter = choice("test", "the way to move data", BANDWIDTH_TESTS);
const KIBIBYTES: Parameter = Parameter::integer(
    "kibibytes",
    "size of the file, buffer or working set; 0 is the test's own",
    [0, 0],
    0..=1 << 22,
);
const PROCESSES: Parameter = Parameter::integer(
    "processes",
    "processes in the ring of context-switch",
    [2, 2],
    2..=256,
);

pub static OS_LATENCY: Timed = Timed {
    name: "os-latency",
    summary: "One lmbench-style latency, from a null call to a shell",
    command: &["os-latency"],
    parameters: &[LATENCY_TEST, LENGTH, KIBIBYTES, PROCESSES, DISK],
    length: Some(Length::of(LENGTH, 50)),
    needs: |settings| match &*settings.value(&LATENCY_TEST).to_string() {
        "exec" | "shell" => Needs::program("true", "coreutils").and_program("sh", "dash"),
        _ => Needs::default(),
    },
    // file-create and file-delete keep 256 files of that size.
    mebibytes: |settings| 16 + settings.integer(&KIBIBYTES) / 4,
    expected: length,
    read: |_, text| Ok(vec![metric(text, "latency", "us", Better::Lower)?]),
};
pub static OS_BANDWIDTH: Timed = Timed {
    name: "os-bandwidth",
    summary: "One lmbench-style bandwidth: pipe, socket, file or memory",
    command: &["os-bandwidth"],
    parameters: &[BANDWIDTH_TEST, LENGTH, KIBIBYTES, DISK],
    length: Some(Length::of(LENGTH, 50)),
    needs: |_| Needs::default(),
    mebibytes: |settings| 16 + settings.integer(&KIBIBYTES) / 1024,
    expected: length,
    read: |_, text| Ok(vec![metric(text, "throughput", "MB/s", Better::Higher)?]),
};

impl Workload for Timed {
    fn name(&self) -> &'static str {
        self.name
    }

    fn summary(&self) -> &'static str {
        self.summary
    }

    fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    fn program(&self, settings: &Settings) -> Program {
        let options = settings.options(
            self.parameters
                .iter()
                .filter(|parameter| parameter.name != DISK.name),
        );
        Program::BuiltIn(
            [
                words(self.command),
                options,
                disk_option(self.scratch_disk(settings)),
            ]
            .concat(),
        )
    }

    fn needs(&self, settings: &Settings) -> Needs {
        (self.needs)(settings)
    }

    fn is_built_in(&self, _settings: &Settings) -> bool {
        true
    }

    fn scratch_disk(&self, settings: &Settings) -> Option<u64> {
        disk_if_asked(settings, (self.mebibytes)(settings))
    }

    fn length(&self, _settings: &Settings) -> Option<Length> {
        self.length
    }

    fn expected(&self, settings: &Settings, pcpus: u32) -> Duration {
        (self.expected)(settings, pcpus)
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        (self.read)(settings, text)
    }
}
