//! Walks a folder of saved output, and reads each file by the programs that wrote it.

use std::fs::File;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use walkdir::WalkDir;
use xptibench_workloads::saved::{self, Fault, Run};

use crate::import::{InputError, phoronix};
use crate::store::Folder;
use crate::sys::text;

/// A day of dbench's progress lines is 6 MiB.
pub const LARGEST_MIB: u64 = 64;
/// In one input.
const MOST_FILES: usize = 20_000;

/// One input, before its workloads have names.
#[derive(Default)]
pub struct Scan {
    pub outputs: Vec<Output>,
    /// The files that gave nothing, and why.
    pub unread: Vec<(PathBuf, String)>,
}

/// What one program wrote in one file.
pub struct Output {
    pub file: PathBuf,
    /// The subfolder that the file is in, or else the input itself.
    pub boot: PathBuf,
    pub tool: &'static str,
    /// It is `perf stat`'s, beside the output of the program that it watched.
    pub is_watcher: bool,
    pub runs: Result<Vec<Run>, Fault>,
}

impl Scan {
    pub fn of_folder(root: &Path) -> Result<Self, InputError> {
        let mut scan = Self::default();
        // A file manager's or an editor's own files, and `.git`.
        let is_hidden = |path: &Path| {
            let name = path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(b".")
        };
        let entries = WalkDir::new(root).follow_links(true).sort_by_file_name();
        let entries =
            (entries.into_iter()).filter_entry(|it| it.path() == root || !is_hidden(it.path()));
        for (count, entry) in entries.enumerate() {
            if count > MOST_FILES {
                return Err(InputError::TooManyFiles(root.into(), MOST_FILES));
            }
            let path = match entry {
                Ok(entry) => entry.path().to_owned(),
                Err(error) => {
                    let why = error.io_error().map_or(
                        "it links back to its own folder".into(),
                        ToString::to_string,
                    );
                    scan.unread.push((error.path().unwrap_or(root).into(), why));
                    continue;
                }
            };
            if path.is_dir() {
                if Folder::is_at(&path) || path.join(phoronix::FILE).is_file() {
                    return Err(InputError::Nested(root.into(), path));
                }
                continue;
            }
            match read(&path) {
                Ok(text) => scan.add(&path, boot_of(root, &path), &text),
                Err(error) => scan.unread.push((path, format!("{error:#}"))),
            }
        }
        Ok(scan)
    }

    pub fn of_file(path: &Path, text: &str) -> Self {
        let mut scan = Self::default();
        scan.add(path, path, text);
        scan
    }

    fn add(&mut self, file: &Path, boot: &Path, text: &str) {
        let programs = saved::recognise(text);
        if programs.is_empty() {
            let why = match text.trim().is_empty() {
                true => "it is empty",
                false => "it is not the output of a program that `parse` reads",
            };
            self.unread.push((file.into(), why.into()));
        }
        self.outputs.extend(programs.iter().map(|program| Output {
            file: file.into(),
            boot: boot.into(),
            tool: program.tool,
            is_watcher: program.tool == "perf-stat" && programs.len() > 1,
            runs: program.runs(text),
        }));
    }

    pub fn tools(&self) -> String {
        self.outputs.iter().map(|it| it.tool).unique().join(" and ")
    }
}

pub fn boot_of<'a>(root: &'a Path, file: &'a Path) -> &'a Path {
    let mut folders = file.ancestors().skip(1);
    folders.find(|it| it.parent() == Some(root)).unwrap_or(root)
}

fn read(path: &Path) -> anyhow::Result<String> {
    // Opening a pipe would wait for its writer.
    anyhow::ensure!(path.is_file(), "it is not a regular file");
    text::read(File::open(path)?, LARGEST_MIB)
}

/// Whether `file` holds output that would be read.
pub fn is_output(file: &Path) -> bool {
    read(file).is_ok_and(|text| !saved::recognise(&text).is_empty())
}
