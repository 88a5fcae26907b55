use std::process::ExitCode;

fn main() -> ExitCode {
    xptibench::cli::main()
}
