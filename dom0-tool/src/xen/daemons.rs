//! Starts the daemons that dom0 needs to create domains, if they are not already running.
//!
//! They are missing in the lab, and on a host whose installed toolstack does not match the booted
//! hypervisor.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use fs_err as fs;

use super::{TOOL_TIMEOUT, Tools};
use crate::sys::process;

const STUBDOM_TIMEOUT: Duration = Duration::from_secs(10);

impl Tools {
    /// Whether xenstored is running. Without it, most xl commands hang.
    pub fn has_store(&self) -> bool {
        // A xenstore stub domain has no socket in dom0. xl reaches it through the kernel.
        let in_stub = || {
            let list = || process::run(self.command("xl").arg("list"), STUBDOM_TIMEOUT);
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
            // Ignore failure: the modules may be built in, and a missing one causes an error below.
            let mut modprobe = Command::new(modprobe);
            process::finish(modprobe.arg("-qa").args(modules), TOOL_TIMEOUT)?;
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
        let start =
            |program, args: &[&str]| process::run(self.command(program).args(args), TOOL_TIMEOUT);
        start("xenstored", &["--pid-file", "/run/xenstored.pid"])?;
        start("xen-init-dom0", &[])?;
        start("xenconsoled", &[])?;
        Ok(())
    }
}
