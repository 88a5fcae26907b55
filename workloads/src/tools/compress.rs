//! Compression and decompression of generated text, which stay mostly in user mode.

use std::time::Duration;

use super::Tool;
use super::shared::{DISK, built_in, printed_metric};
use crate::builtin::compress::{CODEC, MEBIBYTES, passes};
use crate::parameter::{Defaults, Length};
use crate::workload::{Invocation, Settings, args};
use crate::{Better, Needs, Parameter, Workload};

pub(super) const TOOL: Tool = Tool {
    workloads: &[
        COMPRESS,
        Workload {
            name: "decompress",
            summary: "Decompressing text: user mode, writes and page faults",
            test: "decompress",
            parameters: &[CODEC, MEBIBYTES, DECOMPRESSIONS, DISK],
            ..COMPRESS
        },
    ],
    parsers: &[],
};

const COMPRESS: Workload = Workload {
    name: "compress",
    summary: "Compressing text: mostly user mode",
    parameters: &[CODEC, MEBIBYTES, COMPRESSIONS, DISK],
    is_built_in: true,
    invocation,
    read: |_, text| printed_metric(text, "throughput", "MiB/s", Better::Higher).map(|it| vec![it]),
    ..Workload::DEFAULT
};

const COMPRESSIONS: Parameter = passes(Defaults { full: 10, lab: 1 });
const DECOMPRESSIONS: Parameter = passes(Defaults { full: 40, lab: 1 });

fn invocation(settings: &Settings) -> Invocation {
    let (codec, mebibytes) = (settings.text(CODEC), settings.integer(MEBIBYTES));
    let (package, mebibyte_ms) = match &*codec {
        "zstd" => ("zstd", 30),
        "xz" => ("xz-utils", 1000),
        other => (other, 150),
    };
    let compression = Duration::from_millis(mebibytes.saturating_mul(mebibyte_ms));
    let (command, passes, preparation, pass) = match settings.workload.test {
        "decompress" => (
            args!["compress", "--decompress"],
            DECOMPRESSIONS,
            compression,
            compression / 4,
        ),
        _ => (args!["compress"], COMPRESSIONS, Duration::ZERO, compression),
    };
    let duration = pass
        .saturating_mul(settings.integer(passes) as u32)
        .saturating_add(preparation);
    Invocation {
        needs: Needs::program(&codec, package),
        length: Some(Length::with_minimum(passes, 1)),
        ..built_in(settings, command, mebibytes.saturating_mul(3), duration)
    }
}
