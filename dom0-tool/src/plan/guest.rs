//! The `[guest]` table, and a variant's overrides of it.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::document::{Node, Result};
use super::variants::{existing_file, options};
use super::{Options, Workload};
pub use crate::units::Mebibytes;

const KEYS: &[&str] = &[
    "type", "vcpus", "memory", "count", "cpus", "kernel", "linux", "config",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guest {
    #[serde(rename = "type")]
    pub kind: GuestType,
    pub vcpus: u32,
    pub memory: Mebibytes,
    pub count: u32,
    /// The pCPUs that its vCPUs may use, as xl writes them.
    pub cpus: Option<String>,
    pub kernel: Option<PathBuf>,
    /// What `uname -r` gives under `kernel`.
    pub release: Option<String>,
    pub linux: Options,
    /// The user's own xl.cfg, which then decides the type and size.
    pub config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestType {
    Pv,
    Pvh,
    Hvm,
    /// No hypervisor and no guest: the workloads run on Linux itself.
    None,
}

impl GuestType {
    pub const NAMES: [(&str, Self); 4] = [
        ("pv", Self::Pv),
        ("pvh", Self::Pvh),
        ("hvm", Self::Hvm),
        ("none", Self::None),
    ];
}

impl fmt::Display for GuestType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

impl Mebibytes {
    const LEAST: f64 = 256.0;
    const MOST: f64 = 16.0 * 1024.0 * 1024.0;

    /// A bare number is MiB, as in xl.cfg.
    pub(super) fn read(node: Node<'_>) -> Result<Self> {
        let size = node.unsigned().map(|size| size as f64);
        size.or_else(|| Self::with_unit(node.value.as_str()?))
            .filter(|size| (Self::LEAST..=Self::MOST).contains(size))
            .map(|size| Self(size as u64))
            .ok_or_else(|| node.must_be("a size from 256M to 16T, such as \"512M\" or \"1.5G\""))
    }

    fn with_unit(text: &str) -> Option<f64> {
        let text = text.trim().to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let scale = match unit {
            "m" | "mb" | "mib" => 1.0,
            "g" | "gb" | "gib" => 1024.0,
            "t" | "tb" | "tib" => 1024.0 * 1024.0,
            _ => return None,
        };
        Some(number.trim().parse::<f64>().ok()? * scale)
    }
}

impl Default for Guest {
    /// The guest of the 2018 Xen report.
    fn default() -> Self {
        Self {
            kind: GuestType::Pv,
            vcpus: 16,
            memory: Mebibytes(10 * 1024),
            count: 1,
            cpus: None,
            kernel: None,
            release: None,
            linux: Options::default(),
            config: None,
        }
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == GuestType::None {
            return f.write_str("plain Linux");
        }
        let Self {
            count,
            kind,
            vcpus,
            memory,
            ..
        } = self;
        write!(f, "{count} x {kind}, {vcpus} vCPUs, {memory}")?;
        match &self.cpus {
            Some(cpus) => write!(f, ", on pCPUs {cpus}"),
            None => Ok(()),
        }
    }
}

impl Guest {
    /// Whether its options keep Linux from using all its vCPUs.
    pub fn limits_its_cpus(&self) -> bool {
        let names = ["maxcpus", "nr_cpus", "possible_cpus", "nosmp", "nosmt"];
        names
            .iter()
            .any(|name| self.linux.values(name).next().is_some())
    }

    /// For all guests of a boot, with the client guest if a workload needs one.
    pub fn memory_for(&self, workloads: &[Workload]) -> Mebibytes {
        let client = workloads
            .iter()
            .any(|workload| workload.job.peer().is_some());
        Mebibytes(self.memory.0 * (u64::from(self.count) + u64::from(client)))
    }

    /// This guest with the table's keys laid over it. Paths start at `base`.
    pub(super) fn with(&self, node: Node<'_>, base: &Path) -> Result<Self> {
        let table = node.table(KEYS)?;
        let mut guest = self.clone();
        if let Some(config) = table.get("config") {
            let file = existing_file(config, base)?;
            let shape = crate::xen::config::read_shape(&file)
                .map_err(|error| config.error(format!("{error:#}")))?;
            (guest.kind, guest.vcpus, guest.memory) = shape;
            guest.config = Some(file);
        }
        for entry in &table.entries {
            match super::document::normal(entry.key).as_str() {
                "type" => guest.kind = entry.choice(&GuestType::NAMES)?,
                "vcpus" => guest.vcpus = entry.number(1..=512)?,
                "memory" => guest.memory = Mebibytes::read(*entry)?,
                "count" => guest.count = entry.number(1..=64)?,
                "cpus" => guest.cpus = Some(cpu_list(*entry)?),
                "kernel" => {
                    let file = existing_file(*entry, base)?;
                    guest.release = Some(kernel_release(&file).ok_or_else(|| {
                        entry.must_be("an x86-64 Linux kernel: a bzImage, vmlinuz or vmlinux")
                    })?);
                    guest.kernel = Some(file);
                }
                "linux" => guest.linux = options(*entry, &guest.linux)?,
                _ => {}
            }
        }
        if guest.config.is_some() && guest.count > 1 {
            return Err(node.error("copies of one `config` would share its disks; set count = 1"));
        }
        Ok(guest)
    }
}

fn kernel_release(file: &Path) -> Option<String> {
    // A vmlinux with all its debug symbols is under 1 GiB.
    (file.metadata().ok()?.len() < 2 << 30).then_some(())?;
    crate::image::kernel::release(&std::fs::read(file).ok()?)
}

fn cpu_list(node: Node<'_>) -> Result<String> {
    let parts = node.items().into_iter().map(|item| match item.unsigned() {
        Some(cpu) => Ok(cpu.to_string()),
        None => item
            .string()
            .map(|text| text.replace(' ', "").to_lowercase()),
    });
    let list = parts.collect::<Result<Vec<_>>>()?.join(",");
    let valid = |part: &str| {
        let part = part.strip_prefix('^').unwrap_or(part);
        let part = part
            .trim_start_matches("nodes:")
            .trim_start_matches("node:");
        part == "all" || part.splitn(2, '-').all(|end| end.parse::<u16>().is_ok())
    };
    if !list.split(',').all(valid) {
        return Err(node.must_be("a list of pCPUs such as \"4-11\", \"0-7,^2\" or \"node:1\""));
    }
    Ok(list)
}
