//! Traces recorded from Xen 4.17, and their true counts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

pub struct Expected {
    pub file: String,
    pub cpu_mhz: String,
    pub switches: u64,
    /// `None` where the trace cannot say.
    pub scheduler_runs: Option<u64>,
    pub lost_records: u64,
    pub switches_in: BTreeMap<u16, u64>,
}

pub fn path(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/samples", file]
        .iter()
        .collect()
}

pub fn unpack(file: &str) -> Vec<u8> {
    let output = Command::new("xz").arg("-dc").arg(path(file)).output();
    let output = output.expect("xz, from xz-utils, unpacks the samples");
    assert!(output.status.success(), "xz failed on {file}");
    output.stdout
}

pub fn expected() -> Vec<Expected> {
    let rows: Vec<_> = include_str!("../samples/expected.tsv")
        .lines()
        .skip(1)
        .map(row)
        .collect();
    assert_eq!(rows.len(), 5);
    rows
}

fn row(line: &str) -> Expected {
    let cells: Vec<_> = line.split('\t').collect();
    let domain = |cell: &str| {
        let (domid, switches) = cell.split_once('=').unwrap();
        (domid.parse().unwrap(), switches.parse().unwrap())
    };
    Expected {
        file: cells[0].to_owned(),
        cpu_mhz: cells[1].to_owned(),
        switches: cells[2].parse().unwrap(),
        scheduler_runs: cells[3].parse().ok(),
        lost_records: cells[4].parse().unwrap(),
        switches_in: cells[5].split(',').map(domain).collect(),
    }
}
