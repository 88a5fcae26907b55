//! Operating-system utilities: processes, signals, files, ELF and text decoding.

pub mod elf;
pub mod files;
pub mod interrupt;
pub mod process;
pub mod text;

/// Prints a line to stderr. Unlike `eprintln!`, it does not panic if stderr is closed or full. It
/// also replaces control characters, so that a name from a file cannot send escape codes to the
/// terminal.
macro_rules! say {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
        let line = format!($($line)*).replace(is_unsafe, "\u{fffd}");
        // The test harness only captures output that goes through `eprintln!`.
        if cfg!(test) {
            eprintln!("{line}");
        } else {
            let _ = writeln!(std::io::stderr(), "{line}");
        }
    }};
}
pub(crate) use say;
