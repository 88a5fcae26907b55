//! Puts kernel modules into an image, numbered in an order in which they load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fs_err as fs;
use xptibench_agent::init::MODULES;

use super::archive::{Archive, Entry};
use crate::sys::process;

/// A kernel package's modules by name.
pub struct Modules {
    files: BTreeMap<String, PathBuf>,
    built_in: Vec<String>,
}

fn name_of(path: &str) -> Option<String> {
    Some(
        path.rsplit('/')
            .next()?
            .split_once(".ko")?
            .0
            .replace('-', "_"),
    )
}

impl Modules {
    pub fn index(package: &Path) -> Result<Self> {
        let mut modules = Self {
            files: BTreeMap::new(),
            built_in: Vec::new(),
        };
        for found in walkdir::WalkDir::new(package) {
            let found = found?;
            if found.file_name() == "modules.builtin" {
                let list = fs::read_to_string(found.path())?;
                modules.built_in.extend(list.lines().filter_map(name_of));
            } else if let Some(name) = name_of(&found.file_name().to_string_lossy()) {
                modules.files.insert(name, found.into_path());
            }
        }
        Ok(modules)
    }

    pub fn add_to(&self, archive: &mut Archive, names: &[&str]) -> Result<()> {
        let mut ordered = Vec::new();
        for name in names {
            self.gather(&name.replace('-', "_"), &mut ordered)?;
        }
        for (number, (name, bytes)) in ordered.into_iter().enumerate() {
            archive.add(
                format!("{MODULES}/{number:03}-{name}.ko"),
                Entry::Program(bytes),
            );
        }
        Ok(())
    }

    fn gather(&self, name: &str, ordered: &mut Vec<(String, Vec<u8>)>) -> Result<()> {
        if self.built_in.iter().any(|known| known == name)
            || ordered.iter().any(|(known, _)| known == name)
        {
            return Ok(());
        }
        let file = self
            .files
            .get(name)
            .with_context(|| format!("the kernel has no module {name}"))?;
        let bytes = if file.extension().is_some_and(|end| end == "xz") {
            let mut xz = process::installed("xz", "xz-utils")?;
            process::run_for_bytes(xz.arg("-dc").arg(file), Duration::from_secs(600))?
        } else {
            fs::read(file)?
        };
        let strings = || {
            bytes
                .split(|&byte| byte == 0)
                .filter_map(|s| str::from_utf8(s).ok())
        };
        let hard = strings()
            .filter_map(|s| s.strip_prefix("depends="))
            .flat_map(|list| list.split(','));
        // A soft dependency may be an alias. Checksums are the ones that file systems cannot do without.
        let soft = strings()
            .any(|s| s.starts_with("softdep=") && s.contains("crc32c"))
            .then_some("crc32c_generic");
        let soft = soft.filter(|name| self.files.contains_key(*name));
        for needed in hard.chain(soft).filter(|name| !name.is_empty()) {
            self.gather(&needed.replace('-', "_"), ordered)?;
        }
        ordered.push((name.to_owned(), bytes));
        Ok(())
    }
}
