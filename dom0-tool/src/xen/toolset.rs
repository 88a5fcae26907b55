//! Finds the toolstack programs in a Xen build's folder, and copies them with their libraries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use super::{Release, Tools};
use crate::sys::elf;

pub const REQUIRED: [&str; 5] = [
    "xl",
    "xentrace",
    "xenstored",
    "xen-init-dom0",
    "xenconsoled",
];
pub const OPTIONAL: [&str; 1] = ["xenperf"];

/// These libraries must match the dynamic linker, so they are never copied with the tools.
pub const GLIBC: [&str; 7] = [
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "librt.so.1",
    "libutil.so.1",
    "libpthread.so.0",
];

const SYSTEM_LIBRARIES: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];

/// The limit on files to search. A fully built Xen source tree has about 15,000.
const MAX_FILES: usize = 200_000;

pub struct Toolset {
    /// Programs and libraries by file name.
    files: BTreeMap<String, PathBuf>,
}

impl Toolset {
    pub fn find(folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let mut files = BTreeMap::new();
        let entries = walkdir::WalkDir::new(folder).sort_by_file_name();
        for (seen, entry) in entries.into_iter().enumerate() {
            ensure!(
                seen < MAX_FILES,
                "{shown} holds over {MAX_FILES} files; name the build's dist/install folder"
            );
            let entry = entry.with_context(|| format!("cannot read the tools folder {shown}"))?;
            let name = entry.file_name().to_string_lossy();
            if (name.contains(".so") || is_program(&name)) && elf::is_elf(entry.path()) {
                files.entry(name.into_owned()).or_insert(entry.into_path());
            }
        }
        let missing: Vec<&str> = REQUIRED
            .into_iter()
            .filter(|name| !files.contains_key(*name))
            .collect();
        ensure!(
            missing.is_empty(),
            "{shown} lacks {}; name the dist/install folder that `make dist-tools` fills",
            missing.join(", ")
        );
        Ok(Self { files })
    }

    pub fn release(&self) -> Option<Release> {
        release_of(self.files.get("xl")?)
    }

    /// Copies the programs to `folder/bin` and their libraries to `folder/lib`. A library that the
    /// build lacks is taken from this machine.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        let find = |name: &str| {
            let copied = !GLIBC.contains(&name) && !name.contains('/');
            let on_machine = || elf::find_in(SYSTEM_LIBRARIES, name);
            copied.then(|| self.files.get(name).cloned().or_else(on_machine))?
        };
        let programs = REQUIRED.into_iter().chain(OPTIONAL).map(String::from);
        for (name, source) in elf::needed_closure(programs.collect(), find)? {
            let target = folder.join(if is_program(&name) { "bin" } else { "lib" });
            if let Some(source) = source.filter(|_| !target.join(&name).exists()) {
                fs::create_dir_all(&target)?;
                fs::copy(source, target.join(name))?;
            }
        }
        Ok(())
    }
}

fn is_program(name: &str) -> bool {
    REQUIRED.contains(&name) || OPTIONAL.contains(&name)
}

/// Reads the release of an `xl` binary from the name of the libxenlight that it links to.
fn release_of(xl: &Path) -> Option<Release> {
    let libraries = elf::links(&fs::read(xl).ok()?).libraries;
    let version = |name: &String| Release::parse(name.strip_prefix("libxenlight.so.")?);
    libraries.iter().find_map(version)
}

/// Whether this machine has a toolstack for the given Xen release.
pub fn host_has(release: Release) -> bool {
    let xl = Tools::default().command("xl");
    let current = release_of(Path::new(xl.get_program())).or_else(Release::running);
    current == Some(release) || release.debian_folder().join("xl").exists()
}
