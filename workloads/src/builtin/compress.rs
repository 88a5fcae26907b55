//! Times a compressor on one thread, from file to file, and checks the round trip.

use std::fs::{self, File};
use std::io;
use std::time::Instant;

use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};

use nix::sys::signal::Signal;

use super::supervise::{Place, Process, command};
use super::{Meter, corpus};

/// Each is also the name of its program.
pub const CODECS: &[&str] = &["zstd", "gzip", "bzip2", "xz"];

#[derive(Args)]
pub struct Options {
    /// The program to run, at its default level
    #[arg(long, default_value = CODECS[0], value_parser = PossibleValuesParser::new(CODECS))]
    codec: String,
    /// The size of the text
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u64).range(1..=4096))]
    mebibytes: u64,
    /// How many times to go through it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=100_000))]
    passes: u64,
    /// Time decompression instead
    #[arg(long)]
    decompress: bool,
    #[command(flatten)]
    place: Place,
}

pub fn run(options: &Options, meter: &mut Meter) -> io::Result<String> {
    let scratch = options.place.scratch()?;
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
        // Newer versions of these two take every CPU by default.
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
