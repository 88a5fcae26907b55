//! What any program needs of its operating system: processes, signals, files and text.

pub mod elf;
pub mod files;
pub mod interrupt;
pub mod process;
pub mod text;

/// `eprintln!`, except that a closed or full stderr loses the line and does not panic, and that no
/// name from a file can send the terminal an escape code.
macro_rules! say {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
        let line = format!($($line)*).replace(is_unsafe, "\u{fffd}");
        // The test harness captures only what goes through the macro.
        if cfg!(test) {
            eprintln!("{line}");
        } else {
            let _ = writeln!(std::io::stderr(), "{line}");
        }
    }};
}
pub(crate) use say;
