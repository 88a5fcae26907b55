//! Parameters that several workloads have, and how they reach a supervisor.

use std::time::Duration;

use crate::{Kind, Needs, Parameter, Program, Settings};

pub const DISK: Parameter = Parameter {
    name: "disk",
    help: "keep its files on the scratch disk, not in memory",
    kind: Kind::Flag,
};

pub const STEADY: Parameter = Parameter {
    name: "steady",
    help: "leave the making of its workers out of all counts",
    kind: Kind::LabFlag,
};

/// `argv`, under `builtin steady` with `options` if the job asks for that.
pub fn steady(settings: &Settings, options: &[&str], argv: Vec<String>) -> Program {
    if !settings.flag(&STEADY) {
        return Program::Installed(argv);
    }
    Program::BuiltIn([words(&["steady"]), words(options), words(&["--"]), argv].concat())
}

pub const fn milliseconds(help: &'static str, defaults: [u64; 2]) -> Parameter {
    Parameter::integer("milliseconds", help, defaults, 10..=3_600_000)
}

pub fn seconds(settings: &Settings) -> Duration {
    Duration::from_secs(settings.integer(&Parameter::SECONDS))
}

/// `mebibytes`, if the job asks for the disk.
pub fn disk_if_asked(settings: &Settings, mebibytes: u64) -> Option<u64> {
    settings.flag(&DISK).then(|| with_room(mebibytes))
}

/// The size of a file system that holds this much, with its journal and tables.
pub fn with_room(mebibytes: u64) -> u64 {
    mebibytes + mebibytes / 4 + 32
}

/// The option that tells a built-in to use the scratch disk.
pub fn disk_option(mebibytes: Option<u64>) -> Vec<String> {
    Vec::from_iter(mebibytes.map(|size| format!("--disk={size}")))
}

/// What making and mounting that file system takes.
pub fn with_disk(needs: Needs) -> Needs {
    let mut needs = needs.and_program("mke2fs", "e2fsprogs");
    // ext4 asks for its checksum by name when it mounts, and nothing is there to load it then.
    needs.modules = ["crc32c_generic", "ext4"].map(str::to_owned).into();
    needs
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
