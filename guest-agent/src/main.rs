//! `xptibench-agent`, for guest images of the user's own: as a service, or as `/init`.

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
        None => {
            eprintln!("error: {}", xptibench_agent::serve());
            ExitCode::from(3)
        }
        Some("builtin") => xptibench_workloads::builtin::main(&args[1..]),
        Some("-h" | "--help") => {
            println!("{USAGE}");
            ExitCode::SUCCESS
        }
        Some("-V" | "--version") => {
            println!("xptibench-agent {}", env!("CARGO_PKG_VERSION"));
            ExitCode::SUCCESS
        }
        Some(other) => {
            eprintln!("error: unexpected argument '{other}'\n\n{USAGE}");
            ExitCode::from(2)
        }
    }
}
