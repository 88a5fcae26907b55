//! Unpacked packages seen as one root file system, and picking files out of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use super::apt::{Apt, Package};
use super::archive::{Archive, Entry};
use crate::sys::elf;

/// Links to their namesakes in /usr, whichever side a package puts its files on.
const MERGED: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
const LIBRARIES: [&str; 2] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib"];
const PROGRAMS: [&str; 2] = ["/usr/sbin", "/usr/bin"];
/// Nothing runs these.
const UNUSED: [&str; 5] = [
    "/usr/share/doc",
    "/usr/share/man",
    "/usr/share/info",
    "/usr/share/locale",
    "/usr/share/lintian",
];
const MOST_LINKS: usize = 40;

pub struct Tree<'a> {
    files: BTreeMap<PathBuf, (Entry, Option<&'a Package>)>,
}

/// An archive in the making, and the packages that it has drawn on.
#[derive(Clone)]
pub struct Picker<'a> {
    tree: &'a Tree<'a>,
    pub archive: Archive,
    pub used: BTreeSet<&'a Package>,
}

impl<'a> Tree<'a> {
    pub fn index(apt: &Apt, packages: &'a [Package]) -> Result<Self> {
        let merged = MERGED.map(|name| {
            (
                Path::new("/").join(name),
                (Entry::Link(Path::new("usr").join(name)), None),
            )
        });
        let mut files = BTreeMap::from(merged);
        for package in packages {
            let root = apt.folder_of(package);
            for found in walkdir::WalkDir::new(&root).min_depth(1) {
                let found = found?;
                let inner = found.path().strip_prefix(&root)?;
                let in_usr = MERGED.iter().any(|name| inner.starts_with(name));
                let path = Path::new(if in_usr { "/usr" } else { "/" }).join(inner);
                let entry = match found.file_type() {
                    // A /bin link that a package ships would land on /usr/bin.
                    kind if kind.is_dir() || in_usr && found.depth() == 1 => Entry::Folder,
                    kind if kind.is_symlink() => {
                        let target = fs::read_link(found.path())?;
                        if Path::new("/usr").join(target.strip_prefix("/").unwrap_or(&target))
                            == path
                            || target == path
                        {
                            continue;
                        }
                        Entry::Link(target)
                    }
                    _ => Entry::File(found.into_path()),
                };
                files.entry(path).or_insert((entry, Some(package)));
            }
        }
        Ok(Self { files })
    }

    pub fn picker(&self) -> Picker<'_> {
        let mut archive = Archive::default();
        for name in MERGED {
            archive.add(Path::new("/usr").join(name), Entry::Folder);
            archive.add(
                Path::new("/").join(name),
                Entry::Link(Path::new("usr").join(name)),
            );
        }
        Picker {
            tree: self,
            archive,
            used: BTreeSet::new(),
        }
    }

    /// Every link on the way to `path`, and then the file or folder itself.
    fn resolve(&self, path: &Path) -> Option<Vec<PathBuf>> {
        let (mut chain, mut path) = (Vec::new(), path.to_owned());
        'links: while chain.len() < MOST_LINKS {
            let mut here = PathBuf::from("/");
            let mut parts = path.components();
            while let Some(part) = parts.next() {
                match part {
                    Component::Normal(name) => here.push(name),
                    Component::ParentDir => drop(here.pop()),
                    _ => {}
                }
                if here.parent().is_some()
                    && let Entry::Link(target) = &self.files.get(&here)?.0
                {
                    path = here.parent()?.join(target).join(parts.as_path());
                    chain.push(here);
                    continue 'links;
                }
            }
            chain.push(here);
            return Some(chain);
        }
        None
    }

    /// Paths that match `pattern`, in which a component `*` is any name, and all below them.
    fn below(&self, pattern: &Path) -> impl Iterator<Item = &PathBuf> {
        self.files.keys().filter(move |path| {
            let mut parts = path.iter();
            (pattern.iter())
                .all(|want| parts.next().is_some_and(|part| want == "*" || want == part))
        })
    }
}

impl Picker<'_> {
    /// Takes `path` with all that it needs in order to run. False if there is no such path.
    pub fn take(&mut self, path: &Path) -> Result<bool> {
        let Some(chain) = self.tree.resolve(path) else {
            return Ok(false);
        };
        for step in chain {
            let Some((entry, package)) = self.tree.files.get(&step) else {
                continue;
            };
            if self.archive.add(&step, entry.clone())
                && let Entry::File(source) = entry
            {
                self.used.extend(package);
                self.take_needs_of(source, &step)?;
            }
        }
        Ok(true)
    }

    /// For the file `source` of this machine, which is `path` in the image.
    pub fn take_needs_of(&mut self, source: &Path, path: &Path) -> Result<()> {
        if !elf::is_elf(source) {
            return Ok(());
        }
        let links = elf::links(&fs::read(source)?);
        if let Some(interpreter) = &links.interpreter {
            self.take(Path::new(interpreter))?;
        }
        let origin = path.parent().unwrap_or(path).to_string_lossy();
        let search: Vec<String> = (links.search.iter())
            .map(|folder| {
                folder
                    .replace("${ORIGIN}", &origin)
                    .replace("$ORIGIN", &origin)
            })
            .chain(LIBRARIES.map(String::from))
            .collect();
        // A library that is missing may be one that only an unused plug-in wants.
        for library in &links.libraries {
            self.take_first(&search, library)?;
        }
        Ok(())
    }

    fn take_first(&mut self, folders: &[impl AsRef<Path>], name: &str) -> Result<bool> {
        for folder in folders {
            if self.take(&folder.as_ref().join(name))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn take_library(&mut self, name: &str) -> Result<()> {
        let found = self.take_first(&LIBRARIES, name)?.then_some(());
        found.with_context(|| format!("no package has {name}"))
    }

    pub fn take_program(&mut self, name: &str) -> Result<()> {
        let found = self.take_first(&PROGRAMS, name)?.then_some(());
        found.with_context(|| format!("no package has the program {name}"))
    }

    pub fn take_below(&mut self, pattern: &str) -> Result<()> {
        let merged = MERGED
            .iter()
            .any(|name| Path::new(pattern).starts_with(Path::new("/").join(name)));
        let pattern = PathBuf::from(if merged {
            format!("/usr{pattern}")
        } else {
            pattern.to_owned()
        });
        let mut found = None;
        for path in self.tree.below(&pattern) {
            found = Some(self.take(path)?);
        }
        found
            .map(drop)
            .with_context(|| format!("no package has {}", pattern.display()))
    }

    pub fn take_whole(&mut self, packages: &[Package]) -> Result<()> {
        for (path, (_, package)) in &self.tree.files {
            let wanted = package.is_some_and(|package| packages.binary_search(package).is_ok());
            if wanted && !UNUSED.iter().any(|folder| path.starts_with(folder)) {
                self.take(path)?;
            }
        }
        Ok(())
    }
}
