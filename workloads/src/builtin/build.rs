//! Times `make` and GCC on a generated C library, which is identical on every machine.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Instant;

use clap::Args;

use super::Meter;
use super::options::ParameterArg;
use super::random::Random;
use super::supervise::{ScratchOptions, output};
use crate::Parameter;
use crate::parameter::Defaults;
use crate::process::command;

pub const FILES: Parameter = Parameter::integer(
    "files",
    "source files",
    Defaults { full: 1000, lab: 4 },
    1..=10_000,
);
pub const FUNCTIONS: Parameter = Parameter::integer(
    "functions",
    "functions in each file",
    Defaults { full: 20, lab: 2 },
    1..=1000,
);
pub const JOBS: Parameter = Parameter::integer(
    "jobs",
    "compilers at a time; 0 is one for each vCPU",
    Defaults { full: 0, lab: 0 },
    0..=4096,
);

const LIBRARY: &str = "library.a";
const MAKEFILE: &str = "library.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rcs $@ $^\n\
                        %.o: %.c\n\tgcc -O2 -c $< -o $@\n";

#[derive(Args)]
pub struct BuildOptions {
    #[arg(long, parameter = FILES)]
    files: u64,
    #[arg(long, parameter = FUNCTIONS)]
    functions: u64,
    #[arg(long, parameter = JOBS)]
    jobs: u64,
    #[command(flatten)]
    storage: ScratchOptions,
}

pub fn run(options: &BuildOptions, meter: &mut Meter) -> io::Result<String> {
    let scratch = options.storage.scratch()?;
    generate(scratch.path(), options)?;
    let jobs = match options.jobs {
        0 => std::thread::available_parallelism()?.get() as u64,
        jobs => jobs,
    };
    let mut make = command("make");
    make.args(["--silent", "--no-builtin-rules", &format!("--jobs={jobs}")])
        .current_dir(scratch.path());
    make.env_remove("MAKEFLAGS").env("TMPDIR", scratch.path());
    let seconds = meter.measure(|| {
        let start = Instant::now();
        output(make).map(|_| start.elapsed().as_secs_f64())
    })?;
    let bytes = fs::metadata(scratch.path().join(LIBRARY))?.len();
    Ok(format!(
        "build (timed by xptibench)\ntime: {seconds:.6} s\nlibrary: {bytes} bytes\n"
    ))
}

fn generate(folder: &Path, options: &BuildOptions) -> io::Result<()> {
    fs::write(folder.join("Makefile"), MAKEFILE)?;
    let mut random = Random::new();
    for file in 0..options.files {
        let mut source =
            "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n".to_owned();
        for function in 0..options.functions {
            let [factor, shift, limit] = [1000, 13, 5000].map(|limit| 2 + random.below(limit));
            source += &format!(
                "
unsigned unit{file}_step{function}(const char *text, unsigned *table, size_t size) {{
    unsigned sum = {limit};
    for (size_t i = 0; i < strlen(text); i++) {{
        sum = sum * {factor} + (unsigned char)text[i];
        if (sum % {shift} == 0)
            table[sum % size] ^= sum >> {shift};
        else if (table[i % size] > {limit})
            sum += strtoul(text + i, NULL, 10);
    }}
    if (sum == {factor})
        fprintf(stderr, \"%s: %u\\n\", text, sum);
    return sum;
}}
"
            );
        }
        fs::write(folder.join(format!("unit{file}.c")), source)?;
    }
    Ok(())
}
