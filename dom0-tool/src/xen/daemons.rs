//! Starts what dom0 needs before it can make a domain, where nothing else has.
//!
//! That is so in the lab, and on a host whose installed toolstack does not match the hypervisor booted.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fs_err as fs;

use super::Tools;
use crate::sys::process;

const LIMIT: Duration = Duration::from_secs(120);
const STUB_LIMIT: Duration = Duration::from_secs(10);

impl Tools {
    /// Without xenstore, most of xl waits for ever.
    pub fn has_store(&self) -> bool {
        // In a stub domain it has no socket, and xl reaches it through the kernel.
        let in_stub = || {
            let list = || process::run(self.command("xl").arg("list"), STUB_LIMIT);
            Path::new("/proc/xen/capabilities").exists()
                && list().is_ok_and(|list| list.contains("Xenstore"))
        };
        UnixStream::connect("/run/xenstored/socket").is_ok() || in_stub()
    }

    pub fn ensure_daemons(&self) -> Result<()> {
        if self.has_store() {
            return Ok(());
        }
        if let Some(modprobe) = process::which("modprobe") {
            let modules = [
                "xen-evtchn",
                "xen-privcmd",
                "xen-gntdev",
                "xen-gntalloc",
                "xenfs",
            ];
            // They may be built in. One that is really missing shows below.
            process::finish(
                std::process::Command::new(modprobe)
                    .arg("-qa")
                    .args(modules),
                LIMIT,
            )?;
        }
        if !fs::exists("/proc/xen/capabilities")? {
            xptibench_agent::init::mount_at("xenfs", "xenfs", "/proc/xen", "")?;
        }
        for folder in [
            "/run/xen",
            "/run/xenstored",
            "/var/lib/xen",
            "/var/lib/xenstored",
            "/var/log/xen",
        ] {
            fs::create_dir_all(folder)?;
        }
        process::run(
            self.command("xenstored")
                .args(["--pid-file", "/run/xenstored.pid"]),
            LIMIT,
        )?;
        process::run(&mut self.command("xen-init-dom0"), LIMIT)?;
        process::run(&mut self.command("xenconsoled"), LIMIT)?;
        Ok(())
    }
}
