//! One task in dom0, as PID 1 of namespaces of its own and with the image as its root.
//!
//! dom0's side makes those. All that is mounted or started here ends with this process.

use std::io::{self, Write};

use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};

use crate::execute::execute_alone;
use crate::init;
use crate::protocol::{QUIET, Reply, Task};

/// The minor numbers of the memory devices. No disk of the host's is within reach.
const DEVICES: [(&str, u64); 5] = [
    ("null", 3),
    ("zero", 5),
    ("full", 7),
    ("random", 8),
    ("urandom", 9),
];

/// Reads a [`Task`] from stdin, and writes the [`Reply`] to stdout.
pub fn serve_one() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("only xptibench itself can start this"));
    }
    let task: Task = serde_json::from_reader(io::stdin().lock())?;
    let outcome = furnish().and_then(|()| {
        std::thread::sleep(QUIET);
        execute_alone(&task)
    });
    std::thread::sleep(QUIET);
    let reply = outcome.map_or_else(|error| Reply::Unable(error.to_string()), Reply::Finished);
    io::stdout().write_all(&serde_json::to_vec(&reply)?)
}

fn furnish() -> io::Result<()> {
    for (kind, at) in [
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("tmpfs", "/dev"),
        ("tmpfs", "/dev/shm"),
        ("tmpfs", "/tmp"),
    ] {
        init::mount_at(kind, kind, at, "")?;
    }
    umask(Mode::empty());
    for (name, minor) in DEVICES {
        let (path, mode) = (format!("/dev/{name}"), Mode::from_bits_truncate(0o666));
        mknod(&*path, SFlag::S_IFCHR, mode, makedev(1, minor))?;
    }
    umask(Mode::from_bits_truncate(0o022));
    init::prepare_programs()
}
