//! Results on stdout.

use std::io::{self, Write};

use anyhow::Context;

use super::{Exit, Failure, OrExit};

/// Prints a command's result. A reader that left early, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written
            .context("cannot write to stdout")
            .or_exit(Exit::Failed),
    }
}
