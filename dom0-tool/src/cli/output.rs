//! Results on stdout.

use std::io::{self, Write};

use anyhow::Context;

use super::{Exit, Failure, OrExit};

/// Prints a command's result. A reader that left early, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    match try_print(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written
            .context("cannot write to stdout")
            .or_exit(Exit::Failed),
    }
}

pub fn try_print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
