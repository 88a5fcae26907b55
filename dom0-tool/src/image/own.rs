//! Puts this very program into an image as `/init`, with the libraries that it runs on now.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::archive::{Archive, Entry};
use crate::sys::elf;

/// The build script gives the program this run path.
const FOLDER: &str = env!("OWN_LIBRARIES");

/// Paths in the image, and their bytes.
pub struct Own(pub Vec<(String, Vec<u8>)>);

impl Own {
    pub fn read() -> Result<Self> {
        let program = fs::read("/proc/self/exe").context("cannot read this program's own file")?;
        let interpreter = format!("{FOLDER}/ld.so");
        let mut files = vec![(
            "/init".to_owned(),
            elf::trim_program(&program, &interpreter)?,
        )];
        let links = elf::links(&program);
        if let Some(linker) = links.interpreter {
            files.push((interpreter, fs::read(linker)?));
        }
        let maps = fs::read_to_string("/proc/self/maps")?;
        let folders: BTreeSet<&Path> = (maps.lines())
            .filter_map(|line| Path::new(&line[line.find('/')?..]).parent())
            .collect();
        let mut wanted = links.libraries;
        while let Some(name) = wanted.pop() {
            let path = format!("{FOLDER}/{name}");
            if name.starts_with("ld-linux") || files.iter().any(|(known, _)| *known == path) {
                continue;
            }
            let bytes = folders
                .iter()
                .find_map(|folder| fs::read(folder.join(&name)).ok());
            let bytes =
                bytes.with_context(|| format!("cannot find {name}, which this program uses"))?;
            wanted.extend(elf::links(&bytes).libraries);
            files.push((path, bytes));
        }
        Ok(Self(files))
    }

    pub fn add_to(&self, archive: &mut Archive) {
        for (path, bytes) in &self.0 {
            archive.add(path, Entry::Program(bytes.clone()));
        }
    }
}
