//! A build of a generated C library, which creates many processes, files and page faults.

use std::time::Duration;

use super::Tool;
use super::shared::{DISK, built_in, printed_metric};
use crate::builtin::build::{FILES, FUNCTIONS, JOBS};
use crate::workload::{Invocation, Settings, args};
use crate::{Better, Needs, Workload};

pub(super) const TOOL: Tool = Tool {
    workloads: &[Workload {
        name: "software-build",
        summary: "make and GCC on a C library: processes, files, page faults",
        parameters: &[FILES, FUNCTIONS, JOBS, DISK],
        is_built_in: true,
        invocation,
        read: |_, text| printed_metric(text, "time", "s", Better::Lower).map(|it| vec![it]),
        ..Workload::DEFAULT
    }],
    parsers: &[],
};

fn invocation(settings: &Settings) -> Invocation {
    let [files, functions, jobs] = [FILES, FUNCTIONS, JOBS].map(|it| settings.integer(it));
    let mut needs = Needs::program("gcc", "gcc")
        .and_program("make", "make")
        .and_program("as", "binutils")
        .and_program("ar", "binutils");
    needs.packages.push("libc6-dev".to_owned());
    let mebibytes = files * (16 + 2 * functions) / 1024;
    let duration = Duration::from_millis(files * (80 + 20 * functions));
    Invocation {
        needs: needs.and_paths(&[
            "/usr/lib/gcc/x86_64-linux-gnu/*/cc1",
            "/usr/lib/gcc/x86_64-linux-gnu/*/include",
            "/usr/include",
        ]),
        parallelism: if jobs == 0 { u64::MAX } else { jobs },
        // The run is never shortened, because fewer files would keep fewer compilers busy.
        length: None,
        ..built_in(settings, args!["build"], mebibytes, duration)
    }
}
