//! An append-only file of JSON lines with a single writer. Each line is synced to disk before the
//! writer continues.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use fs_err::{File, OpenOptions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sys::files;

/// The limit is high because one line holds the output of a run in every guest.
const MAX_LINE_MIB: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("line {line} of {} is damaged ({why}); restore the file from a copy", .path.display())]
    Damaged {
        path: PathBuf,
        line: usize,
        why: serde_json::Error,
    },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
struct TimedRecord<T> {
    time: jiff::Timestamp,
    #[serde(flatten)]
    record: T,
}

pub struct Journal<T> {
    file: File,
    records: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// Opens a journal for appending. A partly written last line is removed, so that the next
    /// record starts on a new line.
    pub fn open(path: &Path) -> Result<Self, JournalError> {
        let mut reader = Reader::<T>::new(path);
        reader.try_for_each(|record| record.map(drop))?;
        let mut file = OpenOptions::new().create(true).append(true).open(path)?;
        if file.metadata()?.len() > reader.offset {
            file.set_len(reader.offset)?;
        }
        if reader.lacks_newline {
            file.write_all(b"\n")?;
        }
        files::sync_folder_of(path)?;
        Ok(Self {
            file,
            records: PhantomData,
        })
    }

    pub fn append(&mut self, record: &T) -> io::Result<()> {
        let time = jiff::Timestamp::now();
        let line = serde_json::to_string(&TimedRecord { time, record })? + "\n";
        files::append(&mut self.file, line.as_bytes())
    }
}

/// Reads a journal one record at a time. The file may not exist yet, and a call after `None`
/// returns any records added since. A partly written last line is ignored; any other bad line is an
/// error.
pub struct Reader<T> {
    path: PathBuf,
    /// The open file, positioned at `offset`.
    file: Option<BufReader<File>>,
    offset: u64,
    lines: usize,
    /// Whether the last record read has no newline.
    lacks_newline: bool,
    /// The time at which the last record read was written.
    time: Option<jiff::Timestamp>,
    records: PhantomData<T>,
}

impl<T: DeserializeOwned> Reader<T> {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            file: None,
            offset: 0,
            lines: 0,
            lacks_newline: false,
            time: None,
            records: PhantomData,
        }
    }

    /// Iterates over the records, each with the time at which it was written.
    pub fn timed(
        mut self,
    ) -> impl Iterator<Item = Result<(T, Option<jiff::Timestamp>), JournalError>> {
        std::iter::from_fn(move || Some(self.next()?.map(|record| (record, self.time))))
    }

    fn damaged(&self, why: serde_json::Error) -> JournalError {
        let (path, line) = (self.path.clone(), self.lines + 1);
        JournalError::Damaged { path, line, why }
    }

    fn read(&mut self) -> Result<Option<T>, JournalError> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => match File::open(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => {
                    let mut file = BufReader::new(opened?);
                    file.seek(SeekFrom::Start(self.offset))?;
                    file
                }
            },
        };
        let mut line = Vec::new();
        let max_length = MAX_LINE_MIB << 20;
        while (&mut file).take(max_length).read_until(b'\n', &mut line)? > 0 {
            if line.len() as u64 == max_length {
                let why = format!("it is over {MAX_LINE_MIB} MiB long");
                return Err(self.damaged(serde::de::Error::custom(why)));
            }
            let record = match serde_json::from_slice::<TimedRecord<T>>(&line) {
                Ok(parsed) => {
                    self.time = Some(parsed.time);
                    Some(parsed.record)
                }
                Err(_) if line.trim_ascii().is_empty() => None,
                Err(_) if !line.ends_with(b"\n") || file.fill_buf()?.is_empty() => break,
                Err(why) => return Err(self.damaged(why)),
            };
            self.offset += line.len() as u64;
            self.lacks_newline = !line.ends_with(b"\n");
            self.lines += usize::from(!self.lacks_newline);
            if record.is_some() {
                self.file = Some(file);
                return Ok(record);
            }
            line.clear();
        }
        Ok(None)
    }
}

impl<T: DeserializeOwned> Iterator for Reader<T> {
    type Item = Result<T, JournalError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::PlanEvent;

    fn written(events: &[PlanEvent]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        let mut journal = Journal::open(&path).unwrap();
        events
            .iter()
            .for_each(|event| journal.append(event).unwrap());
        (folder, path)
    }

    #[test]
    fn a_line_past_the_limit_is_refused() {
        let (_folder, path) = written(&[]);
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        file.set_len((MAX_LINE_MIB << 20) + 2).unwrap();
        let error = Reader::<PlanEvent>::new(&path).next().unwrap().unwrap_err();
        assert!(format!("{:#}", anyhow::Error::from(error)).contains("over 256 MiB"));
    }

    #[test]
    fn a_cut_at_any_byte_loses_only_the_last_record() {
        let (_folder, path) = written(&[PlanEvent::Aborted, PlanEvent::Resumed]);
        let whole = std::fs::read(&path).unwrap();
        let first = whole.iter().position(|&byte| byte == b'\n').unwrap();
        for cut in first..whole.len() - 1 {
            std::fs::write(&path, &whole[..cut]).unwrap();
            Journal::open(&path)
                .unwrap()
                .append(&PlanEvent::Finished)
                .unwrap();
            let events: Vec<PlanEvent> = Reader::new(&path).map(Result::unwrap).collect();
            assert_eq!(
                events,
                [PlanEvent::Aborted, PlanEvent::Finished],
                "cut at {cut}"
            );
        }
    }

    #[test]
    fn damage_in_the_middle_is_refused_with_its_line() {
        let (_folder, path) =
            written(&[PlanEvent::Aborted, PlanEvent::Resumed, PlanEvent::Finished]);
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, text.replace("\"resumed\"", "")).unwrap();
        let error = Reader::<PlanEvent>::new(&path)
            .find_map(Result::err)
            .unwrap();
        assert!(error.to_string().starts_with("line 2 of"), "{error}");
    }
}
