//! Runs one task in dom0, as PID 1 of private namespaces whose root is the guest image.
//!
//! The dom0 tool creates the namespaces. Every mount and process made here ends when this process
//! does.

use std::io::{self, Write};

use xptibench_workloads::host_protection::mount_devices_without_disks;

use crate::execute::execute_as_init;
use crate::init;
use crate::protocol::{QUIET, Reply, Task};

/// Reads a [`Task`] from stdin, and writes the [`Reply`] to stdout.
pub fn serve_one() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("only xptibench itself can start this"));
    }
    let task: Task = serde_json::from_reader(io::stdin().lock())?;
    let outcome = prepare_namespace().and_then(|()| {
        std::thread::sleep(QUIET);
        execute_as_init(&task)
    });
    std::thread::sleep(QUIET);
    let reply = outcome.map_or_else(|error| Reply::Unable(error.to_string()), Reply::Finished);
    io::stdout().write_all(&serde_json::to_vec(&reply)?)
}

fn prepare_namespace() -> io::Result<()> {
    for (kind, at) in [("proc", "/proc"), ("sysfs", "/sys"), ("tmpfs", "/tmp")] {
        init::mount_at(kind, kind, at, "")?;
    }
    mount_devices_without_disks()?;
    init::prepare_programs()
}
