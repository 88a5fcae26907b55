//! The `xptibench-agent` program, which runs as a service or as `/init` in a guest image that the
//! user supplies.

use std::io::{self, Write};
use std::process::ExitCode;

const USAGE: &str = "\
Usage: xptibench-agent

Runs the workloads that xptibench sends from dom0. Start it as root in a Xen guest, from
xptibench-agent.service. It takes no options.";

fn main() -> ExitCode {
    if xptibench_agent::init::is_init() {
        xptibench_agent::init::be_guest();
    }
    let args: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|arg| arg.to_string_lossy().into_owned())
        .collect();
    match args.first().map(String::as_str) {
        None => fail(3, &xptibench_agent::serve().to_string()),
        Some("builtin") => xptibench_workloads::builtin::main(&args[1..]),
        Some("-h" | "--help") => print(USAGE),
        Some("-V" | "--version") => print(concat!("xptibench-agent ", env!("CARGO_PKG_VERSION"))),
        Some(other) => fail(2, &format!("unexpected argument '{other}'\n\n{USAGE}")),
    }
}

fn print(text: &str) -> ExitCode {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            fail(3, &format!("cannot write to stdout: {error}"))
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Prints an error and returns `code`, even if stderr is closed or full.
fn fail(code: u8, why: &str) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {why}");
    ExitCode::from(code)
}
