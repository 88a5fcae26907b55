//! Times a compressor on one thread, from file to file, and checks the round trip.

use std::fs::{self, File};
use std::io;
use std::time::Instant;

use clap::Args;
use nix::sys::signal::Signal;

use super::options::ParameterArg;
use super::supervise::{Process, ScratchOptions};
use super::{Meter, corpus};
use crate::Parameter;
use crate::parameter::Defaults;
use crate::process::command;

pub const CODEC: Parameter = Parameter::choice(
    "codec",
    "the program, run on one thread at its default level",
    &["zstd", "gzip", "bzip2", "xz"],
);
/// The lab makes fewer passes over a text of the same size. Each pass starts the program and faults
/// its buffers in, and with a short text that would be most of what a mitigation slows.
pub const MEBIBYTES: Parameter = Parameter::integer(
    "mebibytes",
    "size of the text",
    Defaults { full: 64, lab: 64 },
    1..=4096,
);

pub(crate) const fn passes(defaults: Defaults) -> Parameter {
    Parameter::integer("passes", "times to process the text", defaults, 1..=100_000)
}

#[derive(Args)]
pub struct CompressOptions {
    #[arg(long, parameter = CODEC)]
    codec: String,
    #[arg(long, parameter = MEBIBYTES)]
    mebibytes: u64,
    #[arg(long, parameter = passes(Defaults { full: 1, lab: 1 }))]
    passes: u64,
    /// Time decompression instead
    #[arg(long)]
    decompress: bool,
    #[command(flatten)]
    storage: ScratchOptions,
}

pub fn run(options: &CompressOptions, meter: &mut Meter) -> io::Result<String> {
    let scratch = options.storage.scratch()?;
    let [plain, packed, back] = ["plain", "packed", "back"].map(|name| scratch.path().join(name));
    let text = corpus::text((options.mebibytes << 20) as usize);
    fs::write(&plain, &text)?;
    let pass = |decompress: bool| {
        let (flag, from, to) = if decompress {
            ("-dc", &packed, &back)
        } else {
            ("-c", &plain, &packed)
        };
        let mut codec = command(&options.codec);
        // Newer versions of xz and zstd use every CPU by default.
        codec
            .arg(flag)
            .args(matches!(&*options.codec, "xz" | "zstd").then_some("-T1"))
            .stdin(File::open(from)?);
        Process::start_into(codec, Signal::SIGTERM, Some(File::create(to)?))?
            .finish(|_| Ok(()), None)
            .map(drop)
    };
    if options.decompress {
        pass(false)?;
    }
    let seconds = meter.measure(|| {
        let start = Instant::now();
        (0..options.passes).try_for_each(|_| pass(options.decompress))?;
        Ok(start.elapsed().as_secs_f64())
    })?;
    if !options.decompress {
        pass(true)?;
    }
    if fs::read(&back)? != text {
        return Err(io::Error::other(format!(
            "{} did not give back the text that it was given",
            options.codec
        )));
    }
    Ok(format!(
        "{} (timed by xptibench)\nthroughput: {:.4} MiB/s\nratio: {:.3} to 1\n",
        options.codec,
        (options.mebibytes * options.passes) as f64 / seconds,
        text.len() as f64 / fs::metadata(&packed)?.len() as f64,
    ))
}
