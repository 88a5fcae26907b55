//! Reads the host's [`Tuning`] from Xen, or from sysfs on plain Linux.

use std::fs;

use crate::store::Tuning;
use crate::xen::{BootLog, Power, XlInfo};

pub fn of_xen(info: &XlInfo, log: &BootLog<'_>, power: Power) -> Tuning {
    Tuning {
        microcode: log.microcode().map(str::to_owned).or_else(microcode),
        governor: power.governor,
        turbo: power.turbo,
        deepest_c_state: power.deepest_c_state.map(|state| format!("C{state}")),
        threads_per_core: Some(info.threads_per_core),
        numa_nodes: Some(info.numa_nodes),
        built_in_command_line: (log.has_its_start())
            .then(|| log.built_in_command_line().unwrap_or_default().to_owned()),
    }
}

pub fn of_linux() -> Tuning {
    let read = |file: &str| {
        Some(
            fs::read_to_string(format!("/sys/devices/system/{file}"))
                .ok()?
                .trim()
                .to_owned(),
        )
    };
    let of_state = |state: u32, file| read(&format!("cpu/cpu0/cpuidle/state{state}/{file}"));
    let states = (0..).map_while(|state| of_state(state, "name").zip(of_state(state, "disable")));
    // In a mask, each CPU or node is one bit.
    let bits = |mask: String| {
        mask.chars()
            .filter_map(|digit| digit.to_digit(16))
            .map(u32::count_ones)
            .sum()
    };
    let nodes = (0..)
        .map_while(|node| read(&format!("node/node{node}/cpulist")))
        .count();
    Tuning {
        microcode: microcode(),
        governor: read("cpu/cpu0/cpufreq/scaling_governor"),
        turbo: (read("cpu/intel_pstate/no_turbo").map(|off| off == "0"))
            .or(read("cpu/cpufreq/boost").map(|on| on == "1")),
        deepest_c_state: states
            .filter(|(_, disabled)| disabled == "0")
            .last()
            .map(|(name, _)| name),
        threads_per_core: read("cpu/cpu0/topology/thread_siblings").map(bits),
        numa_nodes: (nodes > 0).then_some(nodes as u32),
        built_in_command_line: None,
    }
}

fn microcode() -> Option<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("microcode"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
