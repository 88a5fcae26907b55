//! The user's files that a plan keeps a copy of, so that a rebuild cannot change a variant between
//! two of its boots.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fs_err as fs;

use crate::image::kernel;
use crate::sys::{elf, text};
use crate::xen::Build;
use crate::xen::toolset::Toolset;

#[derive(Clone, Debug)]
pub struct Attachment {
    /// As the matrix names it.
    pub original: PathBuf,
    /// In the results folder.
    pub copy: PathBuf,
    canonical: PathBuf,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Hypervisor(Build),
    Tools,
    Config,
    Kernel,
    /// A bzImage takes longer to unpack itself under emulation than to boot.
    UnpackedKernel,
}

/// Gives the path of the copy. Variants that name the same file share one.
pub(super) fn attach(all: &mut Vec<Attachment>, original: &Path, kind: Kind) -> Result<PathBuf> {
    let canonical = fs::canonicalize(original)?;
    if let Some(known) = all
        .iter()
        .find(|known| known.canonical == canonical && known.kind == kind)
    {
        return Ok(known.copy.clone());
    }
    let name = match kind {
        Kind::Hypervisor(_) => "xen",
        Kind::Tools => "tools",
        Kind::Config => "guest.cfg",
        Kind::Kernel => "kernel",
        Kind::UnpackedKernel => "vmlinux",
    };
    let copy = PathBuf::from(format!("files/{}-{name}", all.len() + 1));
    all.push(Attachment {
        original: original.to_owned(),
        copy: copy.clone(),
        canonical,
        kind,
    });
    Ok(copy)
}

impl Attachment {
    /// Where [`Self::keep_dwarf`] puts the debug information for the attachment at `copy`.
    pub fn dwarf_in(work: &Path, copy: &Path) -> PathBuf {
        (work.join(copy.file_name().unwrap_or_default())).with_extension("debug")
    }

    /// Keeps the build's DWARF, if it has any, for as long as the plan is unfinished.
    pub fn keep_dwarf(&self, work: &Path) -> Result<()> {
        let candidates = match &self.kind {
            Kind::Hypervisor(_) => xen_syms_beside(&self.original),
            Kind::Kernel | Kind::UnpackedKernel => vec![self.original.clone()],
            Kind::Tools | Kind::Config => Vec::new(),
        };
        let is_of_this_build = |bytes: &Vec<u8>| match &self.kind {
            Kind::Hypervisor(build) => elf::build_id(bytes).is_some_and(|id| id == build.id),
            _ => true,
        };
        let mut contents = candidates.iter().filter_map(|file| fs::read(file).ok());
        if let Some(bytes) = contents.find(|it| elf::has_line_table(it) && is_of_this_build(it)) {
            fs::write(Self::dwarf_in(work, &self.copy), bytes)?;
        }
        Ok(())
    }

    pub fn copy_into(&self, root: &Path) -> Result<()> {
        let (from, to) = (&self.original, root.join(&self.copy));
        fs::create_dir_all(to.with_file_name(""))?;
        match &self.kind {
            Kind::Hypervisor(build) => {
                fs::write(&to, Build::unpack(from)?)?;
                ensure!(
                    Build::read(&to)? == *build,
                    "{} changed while it was read; run this again",
                    from.display()
                );
            }
            Kind::Tools => Toolset::find(from)?.copy_to(&to)?,
            Kind::Config => fs::write(to, text::read_settings(from)?)?,
            Kind::Kernel => fs::write(to, fs::read(from)?)?,
            // Xen's loader knows more formats than we do, and is only slower.
            Kind::UnpackedKernel => {
                fs::write(to, kernel::unpack(from).or_else(|_| fs::read(from))?)?
            }
        }
        Ok(())
    }
}

/// A build leaves `xen-syms` beside `xen`. `make install` puts `xen-syms-VERSION` in `/usr/lib/debug`,
/// and Debian in `boot` below that.
fn xen_syms_beside(hypervisor: &Path) -> Vec<PathBuf> {
    let beside = hypervisor.with_file_name(".");
    let folders = [
        &*beside,
        "/usr/lib/debug".as_ref(),
        "/usr/lib/debug/boot".as_ref(),
    ];
    let entries = folders
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("xen-syms"))
        .map(|entry| entry.path())
        .collect()
}
