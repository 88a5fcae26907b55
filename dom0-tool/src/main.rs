//! The one xptibench program. As PID 1 it is the init of the lab machine or of a guest, and
//! otherwise it is the command-line tool.

use std::process::ExitCode;

use xptibench::lab_init as lab;
use xptibench_agent::init;

fn main() -> ExitCode {
    match init::is_init() {
        true if lab::is_here() => lab::be_init(),
        true => init::be_guest(),
        false => xptibench::cli::main(),
    }
}
