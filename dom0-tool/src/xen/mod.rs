//! The only code that runs Xen's tools or reads what they print.

mod bootlog;
mod build;
pub mod config;
mod daemons;
mod domain_config;
mod info;
mod mitigations;
pub mod options;
pub mod pasted;
mod power;
pub mod toolset;
pub mod xenperf;
pub mod xentrace;
mod xl;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub use bootlog::{BootLog, Xpti};
pub use build::{Build, BuiltFrom, Release};
pub use config::{GuestType, Shape};
pub use domain_config::{DomainConfig, VirtualDisk};
pub use info::XlInfo;
pub use mitigations::Mitigations;
pub use options::Options;
pub use power::Power;
pub use xl::{Affinity, Credit2, Domain};

use crate::sys::process;

/// Xen's programs: the host's, or a variant's own.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    /// Laid out by `Toolset::copy_to`.
    own: Option<PathBuf>,
}

impl Tools {
    pub fn new(own: Option<PathBuf>) -> Self {
        Self { own }
    }

    fn command(&self, program: &str) -> Command {
        if let Some(folder) = &self.own {
            let mut command = Command::new(folder.join("bin").join(program));
            command.env("LD_LIBRARY_PATH", folder.join("lib"));
            return command;
        }
        // Debian keeps each release's tools apart, with shell wrappers for some of them.
        let versioned = Release::running().map(|release| release.debian_folder().join(program));
        let found = (versioned.and_then(process::which))
            .or_else(|| process::which(program))
            .or_else(|| {
                let private = [
                    "/usr/local/lib/xen/bin",
                    "/usr/lib/xen/bin",
                    "/usr/libexec/xen/bin",
                ];
                private
                    .iter()
                    .find_map(|folder| process::which(format!("{folder}/{program}")))
            });
        Command::new(found.unwrap_or_else(|| program.into()))
    }
}

/// What this kernel runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XenRole {
    NoXen,
    Guest,
    Dom0,
}

pub fn role() -> XenRole {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let features = read("/sys/hypervisor/properties/features");
    // XENFEAT_dom0 is bit 11 of the first word, which is printed last.
    let first_word = features
        .trim()
        .get(features.trim().len().saturating_sub(8)..);
    let flagged = first_word.and_then(|word| u32::from_str_radix(word, 16).ok());
    if read("/sys/hypervisor/type").trim() != "xen" {
        XenRole::NoXen
    } else if flagged.is_some_and(|word| word & 1 << 11 != 0)
        || read("/proc/xen/capabilities").contains("control_d")
    {
        XenRole::Dom0
    } else {
        XenRole::Guest
    }
}

/// The frequency of the time-stamp counter, where Xen can be asked.
pub fn cpu_mhz() -> Option<f64> {
    (role() == XenRole::Dom0).then(|| Some(Tools::default().info().ok()?.cpu_mhz))?
}

/// The running hypervisor's own symbols, as `nm` would print them. Empty where dom0's kernel lacks
/// `CONFIG_XEN_SYMS`.
pub fn symbols() -> Vec<u8> {
    fs::read("/proc/xen/xensyms").unwrap_or_default()
}
