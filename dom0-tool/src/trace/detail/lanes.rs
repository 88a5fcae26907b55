//! A queue of steps for each pCPU. What does not fit in memory waits in a temporary file.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::step::Step;
use crate::trace::{Cycles, Pcpu};

const CHUNK_STEPS: usize = 256;
const CHUNK_BYTES: usize = CHUNK_STEPS * Step::BYTES;
/// 24 MiB. Each pCPU has two chunks besides.
const MAX_CHUNKS_IN_MEMORY: usize = (24 << 20) / CHUNK_BYTES;

enum Chunk {
    Memory(Vec<Step>),
    /// An offset in the temporary file.
    Disk(u64),
}

/// Where the lanes keep their full chunks.
#[derive(Default)]
pub(super) struct Store {
    in_memory: usize,
    spare: Vec<Vec<Step>>,
    file: Option<File>,
    file_bytes: u64,
    free_offsets: Vec<u64>,
}

impl Store {
    /// Takes the steps of a full chunk, leaving it empty.
    fn put(&mut self, steps: &mut Vec<Step>) -> io::Result<Chunk> {
        if self.in_memory < MAX_CHUNKS_IN_MEMORY {
            self.in_memory += 1;
            let empty = self
                .spare
                .pop()
                .unwrap_or_else(|| Vec::with_capacity(CHUNK_STEPS));
            return Ok(Chunk::Memory(std::mem::replace(steps, empty)));
        }
        let offset = self.free_offsets.pop().unwrap_or(self.file_bytes);
        self.file_bytes = self.file_bytes.max(offset + CHUNK_BYTES as u64);
        let bytes: Vec<_> = steps.drain(..).map(Step::to_bytes).collect();
        self.file()?.write_all_at(bytes.as_flattened(), offset)?;
        Ok(Chunk::Disk(offset))
    }

    /// Puts a chunk's steps in `steps`, which is empty.
    fn take(&mut self, chunk: Chunk, steps: &mut Vec<Step>) -> io::Result<()> {
        match chunk {
            Chunk::Memory(held) => {
                self.in_memory -= 1;
                self.spare.push(std::mem::replace(steps, held));
            }
            Chunk::Disk(offset) => {
                let mut bytes = [[0; Step::BYTES]; CHUNK_STEPS];
                self.file()?
                    .read_exact_at(bytes.as_flattened_mut(), offset)?;
                self.free_offsets.push(offset);
                steps.extend(bytes.map(Step::from_bytes));
            }
        }
        Ok(())
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        Ok(self.file.insert(file))
    }
}

/// One pCPU's steps: `front[read..]`, then `middle`, then `back`.
#[derive(Default)]
pub(super) struct Lane {
    front: Vec<Step>,
    read: usize,
    middle: VecDeque<Chunk>,
    back: Vec<Step>,
    /// The time of the last step pushed.
    pub latest: Cycles,
}

impl Lane {
    fn push(&mut self, mut steps: &[Step], store: &mut Store) -> io::Result<()> {
        while !steps.is_empty() {
            let (now, later) = steps.split_at(steps.len().min(CHUNK_STEPS - self.back.len()));
            self.back.extend_from_slice(now);
            if self.back.len() == CHUNK_STEPS {
                self.middle.push_back(store.put(&mut self.back)?);
            }
            steps = later;
        }
        Ok(())
    }

    /// The next step, if `load` has been called since the last one was dropped.
    #[inline(always)]
    pub fn peek(&self) -> Option<&Step> {
        self.front.get(self.read)
    }

    #[inline(always)]
    pub fn load(&mut self, store: &mut Store) -> io::Result<()> {
        if self.read == self.front.len() {
            self.refill(store)?;
        }
        Ok(())
    }

    /// Drops the step that `peek` gave.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.read += 1;
    }

    #[cold]
    fn refill(&mut self, store: &mut Store) -> io::Result<()> {
        self.front.clear();
        self.read = 0;
        match self.middle.pop_front() {
            Some(chunk) => store.take(chunk, &mut self.front)?,
            None => std::mem::swap(&mut self.front, &mut self.back),
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    pub lanes: BTreeMap<Pcpu, Lane>,
    pub store: Store,
}

impl Lanes {
    pub fn push(&mut self, pcpu: Pcpu, steps: &[Step]) -> io::Result<()> {
        let Some(last) = steps.last() else {
            return Ok(());
        };
        let lane = self.lanes.entry(pcpu).or_default();
        lane.latest = last.at;
        lane.push(steps, &mut self.store)
    }
}
