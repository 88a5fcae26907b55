//! Writes a command's result to stdout.

use std::io::{self, Write};

use anyhow::Context;

use super::{Exit, Failure, OrExit};

/// Prints a command's result. A broken pipe is not an error, because `head` closes its input early.
pub fn print(text: &str) -> Result<(), Failure> {
    match try_print(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written
            .context("cannot write to stdout")
            .or_exit(Exit::Failed),
    }
}

/// Prints `text` and returns any error, for a caller that must stop when the pipe is closed.
pub fn try_print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
