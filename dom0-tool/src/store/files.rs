//! Copies the files that a plan names into its folder, so that a rebuild cannot change a variant
//! between two of its boots.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::image::kernel;
use crate::plan::{GuestType, Plan, Site};
use crate::xen::Build;
use crate::xen::toolset::Toolset;

/// Afterwards the plan's paths start at `root`.
pub fn take_in(plan: &mut Plan, root: &Path) -> Result<()> {
    let in_lab = matches!(plan.site, Site::Lab(_));
    let mut copies = Copies {
        root,
        made: Vec::new(),
    };
    for variant in &mut plan.variants {
        if let Some(hypervisor) = &mut variant.hypervisor {
            copies.take(&mut hypervisor.file, "xen", |from, to| {
                fs::write(to, Build::unpack(from)?)?;
                ensure!(
                    Build::read(to)? == hypervisor.build,
                    "{} changed while it was read; run this again",
                    from.display()
                );
                Ok(())
            })?;
        }
        if let Some(tools) = &mut variant.tools {
            copies.take(tools, "tools", |from, to| Toolset::find(from)?.copy_to(to))?;
        }
        let guest = &mut variant.guest;
        if let Some(file) = &mut guest.config {
            copies.take(file, "guest.cfg", |from, to| {
                Ok(fs::write(to, crate::sys::text::read_settings(from)?)?)
            })?;
        }
        if let Some(file) = &mut guest.kernel {
            let unpack = in_lab && matches!(guest.kind, GuestType::Pv | GuestType::Pvh);
            copies.take(
                file,
                if unpack { "vmlinux" } else { "kernel" },
                |from, to| {
                    // Xen's loader knows more formats than we do, and is only slower.
                    let unpacked = unpack.then(|| kernel::unpack(from).ok()).flatten();
                    Ok(fs::write(to, unpacked.map_or_else(|| fs::read(from), Ok)?)?)
                },
            )?;
        }
    }
    Ok(())
}

struct Copies<'a> {
    root: &'a Path,
    made: Vec<(PathBuf, &'static str)>,
}

impl Copies<'_> {
    /// Variants that name the same file share one copy.
    fn take(
        &mut self,
        path: &mut PathBuf,
        name: &'static str,
        copy: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<()> {
        let key = (path.canonicalize()?, name);
        let known = self.made.iter().position(|made| *made == key);
        let inner = PathBuf::from(format!(
            "files/{}-{name}",
            known.unwrap_or(self.made.len()) + 1
        ));
        if known.is_none() {
            fs::create_dir_all(self.root.join("files"))?;
            copy(path, &self.root.join(&inner))?;
            self.made.push(key);
        }
        *path = inner;
        Ok(())
    }
}
