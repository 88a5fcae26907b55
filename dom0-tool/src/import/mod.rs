//! The inputs of `report`, read by kind and joined into one dataset.

mod convention;
mod copies;
pub mod csv;
pub mod folder;
mod levels;
mod merge;
mod names;
mod overwrite;
pub mod phoronix;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use self::convention::Assumed;
pub use self::convention::is_named_by_a_plan;
use self::csv::CsvError;
use self::merge::{MergeError, merge};
pub use self::overwrite::is_part_of;
use self::phoronix::PhoronixError;
use crate::dataset::{Dataset, Text};
use crate::store::Folder;
use crate::sys::text::decode;

const LARGEST_FILE: u64 = 512 << 20;
/// In one file.
const MOST_SAMPLES: usize = 5_000_000;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read {0}")]
    Unreadable(PathBuf, #[source] io::Error),
    #[error("{0} is larger than {mib} MiB; report on a part of it", mib = LARGEST_FILE >> 20)]
    TooLarge(PathBuf),
    #[error("{0} is {1}; give a results folder, a CSV table or a Phoronix composite.xml")]
    OtherKind(PathBuf, &'static str),
    #[error("{0}")]
    Csv(PathBuf, #[source] CsvError),
    #[error("{0}")]
    Phoronix(PathBuf, #[source] PhoronixError),
    #[error(transparent)]
    Folder(anyhow::Error),
    #[error(transparent)]
    Merge(#[from] MergeError),
}

/// One input's dataset.
#[derive(Debug, Default)]
pub struct Loaded {
    pub dataset: Dataset,
    /// The line of each run, where the input has lines.
    pub lines: Vec<u32>,
    assumed: Assumed,
    /// The boots, by the names that their plan gave them, of which the input holds only means.
    averaged_boots: Vec<Text>,
}

/// Where the runs of a joined dataset came from.
#[derive(Debug, Default)]
pub struct Origins(Vec<(PathBuf, Range<usize>, Vec<u32>)>);

impl Origins {
    /// The input and line of the run at `position`.
    pub fn of(&self, position: usize) -> Option<String> {
        let (path, range, lines) = self.0.iter().find(|input| input.1.contains(&position))?;
        Some(place(path, lines.get(position - range.start)))
    }
}

fn place(path: &Path, line: Option<&u32>) -> String {
    match line {
        Some(line) => format!("{}, line {line}", path.display()),
        None => path.display().to_string(),
    }
}

/// Reads and joins the inputs. `baseline` overrides the one that they name.
pub fn load(paths: &[PathBuf], baseline: Option<&str>) -> Result<(Dataset, Origins), InputError> {
    let (mut inputs, mut origins, mut start) = (Vec::new(), Origins::default(), 0);
    for path in paths {
        let input = load_one(path)?;
        let end = start + input.dataset.runs.len();
        origins
            .0
            .push((path.clone(), start..end, input.lines.clone()));
        inputs.push((path.as_path(), input));
        start = end;
    }
    Ok((merge(inputs, baseline)?, origins))
}

fn load_one(path: &Path) -> Result<Loaded, InputError> {
    let other_kind = |kind| Err(InputError::OtherKind(path.into(), kind));
    if path.is_dir() {
        let composite = path.join(phoronix::FILE);
        if composite.is_file() {
            return load_one(&composite);
        }
        if !Folder::is_at(path) {
            return other_kind("a folder that holds no results");
        }
        let dataset = Folder::open(path).and_then(|folder| folder::dataset(&folder));
        return Ok(Loaded {
            dataset: dataset.map_err(InputError::Folder)?,
            ..Loaded::default()
        });
    }
    let bytes = read(path)?;
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return other_kind("a workbook or an archive, not text (save it as CSV, or unpack it)");
    }
    let mut text = decode(&bytes);
    drop(bytes);
    // Spreadsheets and web pages put these in numbers and names, where they mean a space.
    if text.contains('\u{a0}') {
        text = text.replace('\u{a0}', " ");
    }
    match text.trim_start().chars().next() {
        None => other_kind("empty"),
        _ if text.contains('\0') => {
            other_kind("not text (or is UTF-16 with no byte-order mark: save it as UTF-8)")
        }
        Some('<') => {
            phoronix::read(&text).map_err(|error| InputError::Phoronix(path.into(), error))
        }
        Some('{') => other_kind("JSON, which holds no samples"),
        _ => csv::read(&text).map_err(|error| InputError::Csv(path.into(), error)),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, InputError> {
    let unreadable = |error| InputError::Unreadable(path.into(), error);
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let mut bytes = Vec::new();
    if size <= LARGEST_FILE {
        // A pipe has no size, so the reading is bounded too.
        bytes.reserve(size as usize);
        file.take(LARGEST_FILE + 1)
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
    }
    match size.max(bytes.len() as u64) > LARGEST_FILE {
        true => Err(InputError::TooLarge(path.into())),
        false => Ok(bytes),
    }
}
