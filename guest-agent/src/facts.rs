//! What the guest's kernel says about itself.

use std::fs;

use crate::protocol::GuestFacts;

pub fn gather() -> GuestFacts {
    let cpuinfo = read("/proc/cpuinfo");
    let lines = |key: &'static str| {
        cpuinfo
            .as_deref()
            .map(|text| text.lines().filter(move |line| line.starts_with(key)))
    };
    GuestFacts {
        kernel: read("/proc/sys/kernel/osrelease"),
        command_line: read("/proc/cmdline"),
        clocksource: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
        vcpus: lines("processor").map(|found| found.count() as u32),
        pti: lines("flags")
            .and_then(|mut found| found.next())
            .map(|flags| flags.split(' ').any(|flag| flag == "pti")),
        lsms: read("/sys/kernel/security/lsm"),
    }
}

/// Linux's count of its own context switches since it booted.
pub fn task_switches() -> Option<u64> {
    read("/proc/stat")?
        .lines()
        .find_map(|line| line.strip_prefix("ctxt ")?.parse().ok())
}

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}
