//! The servers of one run, and the folder that they work in.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::account::Account;
use crate::builtin::Doing;
use crate::builtin::supervise::{Process, Scratch, command};

/// How long a server's death may follow the client's failure that it caused.
pub const DYING: Duration = Duration::from_millis(200);

pub struct Stack {
    /// Dropped, and so stopped, before their folder.
    servers: Vec<Process>,
    account: Account,
    scratch: Scratch,
}

/// An address on `host` that nothing listens on.
pub fn free_address(host: Ipv4Addr) -> io::Result<SocketAddrV4> {
    let listener = TcpListener::bind((host, 0)).doing(format_args!("listen on {host}"))?;
    Ok(SocketAddrV4::new(host, listener.local_addr()?.port()))
}

impl Stack {
    pub fn new(scratch: Scratch) -> io::Result<Self> {
        Ok(Self {
            servers: Vec::new(),
            account: Account::owning(scratch.path())?,
            scratch,
        })
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        let path = self.folder().join(name);
        fs::write(&path, contents).doing(format_args!("write {}", path.display()))?;
        self.account.give(&path)?;
        Ok(path)
    }

    /// A command that runs in the folder, as the servers' user.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = command(program);
        command.current_dir(self.folder());
        self.account.adopt(&mut command);
        command
    }

    /// Starts a server and waits until `ready` says so.
    pub fn start(
        &mut self,
        server: Command,
        stop_signal: Signal,
        ready: impl Fn() -> bool,
    ) -> io::Result<()> {
        let server = Process::start(server, stop_signal)?.until_ready(ready)?;
        // The last to start is the first to stop.
        self.servers.insert(0, server);
        Ok(())
    }

    pub fn check(&mut self) -> io::Result<()> {
        self.servers.iter_mut().try_for_each(Process::check_running)
    }

    /// A client's result stands only if every server outlived it, with all its workers.
    pub fn judge(&mut self, result: io::Result<String>) -> io::Result<String> {
        // nginx and Apache replace a worker that crashes, and say so only in their logs.
        const CRASHES: [&str; 2] = ["exited on signal", " exit signal "];
        if result.is_err() {
            std::thread::sleep(DYING);
        }
        self.check()?;
        for server in &self.servers {
            let log = server.output()?;
            if CRASHES.iter().any(|sign| log.contains(sign)) {
                return Err(server.blame("lost a worker"));
            }
        }
        result
    }
}
