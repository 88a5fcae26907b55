//! A file of JSON lines with one writer. A line is on disk before the next step is taken.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Line<T> {
    time: jiff::Timestamp,
    #[serde(flatten)]
    record: T,
}

pub struct Journal<T> {
    file: File,
    path: PathBuf,
    records: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// Cuts off a torn last line, so that the next record starts on a line of its own.
    pub fn open(path: &Path) -> Result<Self> {
        let mut reader = Reader::<T>::new(path);
        reader.news()?;
        let open = || {
            let mut file = OpenOptions::new().create(true).append(true).open(path)?;
            if file.metadata()?.len() > reader.offset {
                file.set_len(reader.offset)?;
            }
            if reader.unended {
                file.write_all(b"\n")?;
            }
            crate::sys::files::sync_folder_of(path)?;
            io::Result::Ok(file)
        };
        Ok(Self {
            file: open().with_context(|| format!("cannot write {}", path.display()))?,
            path: path.to_owned(),
            records: PhantomData,
        })
    }

    pub fn append(&mut self, record: &T) -> Result<()> {
        let time = jiff::Timestamp::now();
        let line = serde_json::to_string(&Line { time, record })? + "\n";
        let length = self.file.metadata()?.len();
        let written = self
            .file
            .write_all(line.as_bytes())
            .and_then(|()| self.file.sync_data());
        if written.is_err() {
            // Half a line must not end up before a later record. If this fails too, so will that.
            let _ = self.file.set_len(length);
        }
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Reads a journal that may still be growing, or may not exist yet.
pub struct Reader<T> {
    path: PathBuf,
    offset: u64,
    lines: usize,
    /// The last record read has no line end.
    unended: bool,
    records: PhantomData<T>,
}

impl<T: DeserializeOwned> Reader<T> {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            offset: 0,
            lines: 0,
            unended: false,
            records: PhantomData,
        }
    }

    /// The records since the last call. Only the last line may be torn.
    pub fn news(&mut self) -> Result<Vec<T>> {
        let shown = self.path.display();
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => BufReader::new(opened.with_context(|| format!("cannot read {shown}"))?),
        };
        file.seek(SeekFrom::Start(self.offset))?;
        let (mut records, mut line) = (Vec::new(), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 {
            match serde_json::from_slice::<Line<T>>(&line) {
                Ok(parsed) => records.push(parsed.record),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) if !line.ends_with(b"\n") || file.fill_buf()?.is_empty() => break,
                Err(error) => bail!(
                    "line {} of {shown} is damaged ({error}); restore the file from a copy",
                    self.lines + 1
                ),
            }
            self.offset += line.len() as u64;
            self.unended = !line.ends_with(b"\n");
            self.lines += usize::from(!self.unended);
            line.clear();
        }
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Event;

    fn written(events: &[Event]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        let mut journal = Journal::open(&path).unwrap();
        events
            .iter()
            .for_each(|event| journal.append(event).unwrap());
        (folder, path)
    }

    #[test]
    fn a_cut_at_any_byte_loses_only_the_last_record() {
        let (_folder, path) = written(&[Event::Aborted, Event::Resumed]);
        let whole = std::fs::read(&path).unwrap();
        let first = whole.iter().position(|&byte| byte == b'\n').unwrap();
        for cut in first..whole.len() - 1 {
            std::fs::write(&path, &whole[..cut]).unwrap();
            Journal::open(&path)
                .unwrap()
                .append(&Event::Finished)
                .unwrap();
            let events: Vec<Event> = Reader::new(&path).news().unwrap();
            assert_eq!(events, [Event::Aborted, Event::Finished], "cut at {cut}");
        }
    }

    #[test]
    fn damage_in_the_middle_is_refused_with_its_line() {
        let (_folder, path) = written(&[Event::Aborted, Event::Resumed, Event::Finished]);
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, text.replace("\"resumed\"", "")).unwrap();
        let error = Reader::<Event>::new(&path).news().unwrap_err();
        assert!(error.to_string().starts_with("line 2 of"), "{error}");
    }
}
