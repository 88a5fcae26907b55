//! The internal commands `run` and `perf`, which run an installed program in a scratch folder or
//! under `perf stat`.

use std::io;

use clap::{Args, Parser, value_parser};

use super::steady::{self, Window};
use super::supervise::{ScratchOptions, check_status, output};
use super::{BuiltInCli, IoContext, Meter};
use crate::process::from_words;

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    storage: ScratchOptions,
    /// Run the program once beforehand, unmeasured, with this argument added
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true)]
    prepare_with: Option<String>,
    /// Measure only while the program's Nth process or thread exists
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    only_child: Option<u64>,
    /// The program and its arguments; it starts in the scratch folder
    #[arg(last = true, required = true)]
    program: Vec<String>,
}

pub fn run(options: &RunOptions, meter: &mut Meter) -> io::Result<String> {
    let scratch = options.storage.scratch()?;
    let in_scratch = |more: Option<&String>| {
        let mut program = from_words(&options.program)?;
        program.args(more).current_dir(scratch.path());
        io::Result::Ok(program)
    };
    if let Some(argument) = &options.prepare_with {
        output(in_scratch(Some(argument))?)?;
    }
    let program = in_scratch(None)?;
    match options.only_child {
        Some(nth) => steady::measure(program, &Window::of_child(nth), meter),
        None => meter.measure(|| output(program)),
    }
}

#[derive(Args)]
pub struct PerfOptions {
    /// The arguments name a built-in benchmark
    #[arg(long)]
    builtin: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    program: Vec<String>,
}

pub fn under_perf(options: &PerfOptions, meter: &mut Meter) -> io::Result<String> {
    if options.builtin {
        let cli = BuiltInCli::try_parse_from(&options.program).map_err(io::Error::other)?;
        meter.add_perf()?;
        return cli.benchmark.run_with(meter);
    }
    let mut program = from_words(&options.program)?;
    meter.add_perf()?;
    // The program inherits stdout and stderr, so its output is the same as without perf.
    let status = meter.measure(|| program.status().context("start the program"))?;
    check_status(&program, status)
}
