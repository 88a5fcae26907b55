//! Copies the running xptibench binary into an image as `/init`, with the shared libraries that it
//! uses.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use fs_err as fs;

use super::archive::{Archive, ArchiveEntry};
use crate::sys::elf;

/// The folder for `/init`'s libraries. The build script sets it as the binary's DT_RPATH.
const FOLDER: &str = env!("INIT_LIBRARIES");

/// The files that make up `/init`, each with its path in the image.
pub struct InitProgram(Vec<(String, Vec<u8>)>);

impl InitProgram {
    pub fn read() -> Result<Self> {
        let program = fs::read("/proc/self/exe")?;
        let interpreter = format!("{FOLDER}/ld.so");
        let stripped = elf::trim_program(&program, &interpreter)?;
        let mut files = vec![("/init".to_owned(), stripped)];
        let links = elf::links(&program);
        if let Some(linker) = links.interpreter {
            files.push((interpreter, fs::read(linker)?));
        }
        let maps = fs::read_to_string("/proc/self/maps")?;
        let folders: BTreeSet<&Path> = (maps.lines())
            .filter_map(|line| Path::new(&line[line.find('/')?..]).parent())
            .collect();
        let find = |name: &str| elf::find_in(&folders, name);
        for (name, file) in elf::needed_closure(links.libraries, find)? {
            if !name.starts_with("ld-linux") {
                let file =
                    file.with_context(|| format!("cannot find {name}, which xptibench uses"))?;
                files.push((format!("{FOLDER}/{name}"), fs::read(file)?));
            }
        }
        Ok(Self(files))
    }

    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|(_, bytes)| &bytes[..])
    }

    pub fn add_to(&self, archive: &mut Archive) {
        for (path, bytes) in &self.0 {
            archive.add(path, ArchiveEntry::Program(bytes.clone()));
        }
    }
}
