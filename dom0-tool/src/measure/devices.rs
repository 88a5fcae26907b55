//! The scratch disks and the private bridge that some workloads need. Each is removed when it is
//! dropped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::plan::Plan;
use crate::sys::process;
use crate::sys::say;
use crate::units::Mebibytes;

pub struct Disk(pub PathBuf);

impl Disk {
    /// The space is taken now, so that no run can fill the file system.
    pub fn create(file: PathBuf, size: Mebibytes) -> Result<Self> {
        let disk = Self(file);
        let made = File::create(&disk.0)
            .and_then(|file| Ok(nix::fcntl::posix_fallocate(file, 0, (size.0 << 20) as i64)?));
        made.with_context(|| {
            format!(
                "cannot make the scratch disk {} of {size}",
                disk.0.display()
            )
        })?;
        Ok(disk)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // The work folder is removed whole when the plan ends.
        let _ = fs::remove_file(&self.0);
    }
}

/// Joins our guests to each other only: it has no port to the outside and no address in dom0.
pub struct Bridge(pub String);

impl Bridge {
    /// Names the plan's bridge, whether or not it exists.
    pub fn of(plan: &Plan) -> Self {
        Self(format!("xptib{}", plan.id))
    }

    pub fn create(plan: &Plan) -> Result<Self> {
        let bridge = Self::of(plan);
        ip(&["link", "add", "name", &bridge.0, "type", "bridge"])?;
        // A link-local address would let the guests reach dom0. The key is absent without IPv6.
        let _ = fs::write(
            format!("/proc/sys/net/ipv6/conf/{}/disable_ipv6", bridge.0),
            "1",
        );
        ip(&["link", "set", &bridge.0, "arp", "off", "up"])?;
        Ok(bridge)
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if Path::new("/sys/class/net").join(&self.0).exists()
            && let Err(error) = ip(&["link", "delete", &self.0])
        {
            say!("warning: the bridge {} is still there: {error:#}", self.0);
        }
    }
}

fn ip(args: &[&str]) -> Result<String> {
    process::run(
        process::installed("ip", "iproute2")?.args(args),
        Duration::from_secs(120),
    )
}
