//! The `[guest]` table, and a variant's overrides of it.

use std::path::Path;

use super::Platform;
use super::document::{NamedPath, Node, Result, Table, normal};
use super::variants::options;
use crate::units::Mebibytes;
use crate::xen::{GuestType, Options};

const KEYS: &[&str] = &[
    "type", "vcpus", "memory", "count", "cpus", "kernel", "linux", "config",
];
const TYPES: [(&str, Option<GuestType>); 4] = [
    ("pv", Some(GuestType::Pv)),
    ("pvh", Some(GuestType::Pvh)),
    ("hvm", Some(GuestType::Hvm)),
    ("none", None),
];
const MEMORY_MIB: std::ops::RangeInclusive<f64> = 256.0..=16.0 * 1024.0 * 1024.0;

/// The keys in force for one variant. What is `None` comes from `config`, or else is the default.
#[derive(Clone, Debug, Default)]
pub struct GuestKeys {
    /// `type = "none"` is written here, though it holds for the whole matrix.
    pub(super) platform: Platform,
    pub kind: Option<GuestType>,
    pub vcpus: Option<u32>,
    pub memory: Option<Mebibytes>,
    pub count: Option<u32>,
    pub cpus: Option<String>,
    pub kernel: Option<NamedPath>,
    pub linux: Options,
    pub config: Option<NamedPath>,
}

impl GuestKeys {
    pub fn has_copies(&self) -> bool {
        self.count > Some(1)
    }

    /// These keys with the table's laid over them. Paths start at `base`.
    pub(super) fn with(&self, node: Node<'_>, base: &Path) -> Result<Self> {
        self.with_table(&node.table(KEYS)?, base)
    }

    /// Passes over keys that are not a guest's.
    pub(super) fn with_table(&self, table: &Table<'_>, base: &Path) -> Result<Self> {
        let mut guest = self.clone();
        if let Some(config) = table.get("config") {
            guest.platform = Platform::Xen;
            (guest.kind, guest.vcpus, guest.memory) = (None, None, None);
            guest.config = Some(config.path(base)?);
        }
        for entry in &table.entries {
            match normal(entry.key).as_str() {
                "type" => {
                    guest.kind = entry.choice(&TYPES)?;
                    guest.platform = guest.kind.map_or(Platform::PlainLinux, |_| Platform::Xen);
                }
                "vcpus" => guest.vcpus = Some(entry.number(1..=512)?),
                "memory" => guest.memory = Some(memory(*entry)?),
                "count" => guest.count = Some(entry.number(1..=64)?),
                "cpus" => guest.cpus = Some(cpu_list(*entry)?),
                "kernel" => guest.kernel = Some(entry.path(base)?),
                "linux" => guest.linux = options(*entry, &guest.linux)?,
                _ => {}
            }
        }
        if guest.config.is_some() && guest.has_copies() {
            return Err(table
                .node
                .error("copies of one `config` would share its disks; set count = 1"));
        }
        Ok(guest)
    }
}

/// A bare number is MiB, as in xl.cfg.
pub(super) fn memory(node: Node<'_>) -> Result<Mebibytes> {
    let size = node.unsigned().map(|size| size as f64);
    size.or_else(|| with_unit(node.value.as_str()?))
        .filter(|size| MEMORY_MIB.contains(size))
        .map(|size| Mebibytes(size as u64))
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
