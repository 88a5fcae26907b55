//! Cuts a stream into batches of whole records, each record with its pCPU.
//!
//! xentrace writes a series of windows: a header naming a pCPU and a length, then what that pCPU's
//! buffer held. A window can be as large as the buffer, so large ones are handed on in pieces.

use std::io::{self, Read};
use std::ops::Range;

use super::record::{self, word};
use super::{Fault, Pcpu, TraceError};

const HEADER_BYTES: usize = 12;
const MAGIC: [u8; 4] = 0x2001_f003_u32.to_le_bytes();
/// Xen keeps a buffer's size in pages in 16 bits.
const MAX_WINDOW_BYTES: u32 = 4096 << 16;
/// The most that Xen's `NR_CPUS` can be configured to, rounded up.
pub(super) const MAX_PCPUS: u32 = 1 << 14;
/// Small enough to be still in the CPU's cache when it is decoded.
const READ_BYTES: usize = 128 << 10;
const MAX_PIECE_BYTES: usize = 256 << 10;

const COMPRESSORS: [(&[u8], &str); 4] = [
    (b"\xfd7zXZ", "xz"),
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh", "bzip2"),
];

/// Consecutive records of one pCPU: a window, or part of one.
pub(super) struct Piece<'a> {
    pub pcpu: Pcpu,
    pub records: &'a [u8],
    /// Where `records` starts in the stream.
    pub offset: u64,
    pub window_offset: u64,
    pub window_bytes: usize,
    /// The stream ended here, perhaps inside a record.
    pub cut_short: bool,
}

#[derive(Clone, Copy)]
struct Window {
    pcpu: Pcpu,
    offset: u64,
    bytes: usize,
}

/// A stretch of the stream. It keeps its memory from one use to the next.
#[derive(Default)]
pub(super) struct Batch {
    buffer: Vec<u8>,
    filled: usize,
    offset: u64,
    pieces: Vec<(Window, Range<usize>)>,
    cut_short: bool,
}

impl Batch {
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.pieces.iter().map(|(window, range)| Piece {
            pcpu: window.pcpu,
            records: &self.buffer[range.clone()],
            offset: self.offset + range.start as u64,
            window_offset: window.offset,
            window_bytes: window.bytes,
            cut_short: self.cut_short && range.end == self.filled,
        })
    }

    /// Reads until `least` bytes are held, taking up to `most`. False if the stream ends first.
    fn fill(
        &mut self,
        input: &mut impl Read,
        least: usize,
        most: usize,
    ) -> Result<bool, TraceError> {
        if self.buffer.len() < most {
            self.buffer.resize(most, 0);
        }
        while self.filled < least {
            match input.read(&mut self.buffer[self.filled..most]) {
                Ok(0) => return Ok(false),
                Ok(bytes) => self.filled += bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(source) => {
                    let offset = self.offset + self.filled as u64;
                    return Err(TraceError::Read { offset, source });
                }
            }
        }
        Ok(true)
    }
}

pub(super) struct Reader<R> {
    input: R,
    offset: u64,
    /// The latest window, and how many of its bytes are still to come.
    window: Option<(Window, usize)>,
    ended: bool,
    /// Held back until the pieces before it have been decoded, as they may hold an earlier fault.
    error: Option<TraceError>,
    cut_at: Option<u64>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            offset: 0,
            window: None,
            ended: false,
            error: None,
            cut_at: None,
        }
    }

    /// The stream's length, if it ended inside a window.
    pub fn cut_at(&self) -> Option<u64> {
        self.cut_at
    }

    /// Puts the next stretch in `batch`, or gives false at the end. On a pipe it waits for no more
    /// than the rest of the window that is arriving.
    pub fn read(&mut self, batch: &mut Batch) -> Result<bool, TraceError> {
        batch.pieces.clear();
        (batch.filled, batch.offset, batch.cut_short) = (0, self.offset, false);
        if !self.ended {
            self.error = self.split(batch).err();
            self.offset += batch.filled as u64;
            self.ended = self.error.is_some() || batch.cut_short || batch.filled == 0;
            self.cut_at = batch.cut_short.then_some(self.offset);
        }
        if batch.pieces.is_empty() {
            return self.error.take().map_or(Ok(false), Err);
        }
        Ok(true)
    }

    fn split(&mut self, batch: &mut Batch) -> Result<(), TraceError> {
        if !batch.fill(&mut self.input, 1, READ_BYTES)? {
            let (_, left) = self.window.ok_or(Fault::Empty.at(0))?;
            batch.cut_short = left > 0;
        }
        let mut start = 0;
        while start < batch.filled {
            let (window, left) = match self.window {
                Some(open @ (_, 1..)) => open,
                _ => match self.open_window(batch, start)? {
                    Some(window) => {
                        start += HEADER_BYTES;
                        (window, window.bytes)
                    }
                    None => {
                        batch.cut_short = true;
                        break;
                    }
                },
            };
            let end = self.finish_piece(batch, start, left)?;
            batch.pieces.push((window, start..end));
            self.window = Some((window, left - (end - start)));
            start = end;
        }
        Ok(())
    }

    /// `None` if the stream ends inside the header.
    fn open_window(
        &mut self,
        batch: &mut Batch,
        start: usize,
    ) -> Result<Option<Window>, TraceError> {
        let end = start + HEADER_BYTES;
        let whole = batch.fill(&mut self.input, end, end)?;
        let header = &batch.buffer[start..end.min(batch.filled)];
        let offset = batch.offset + start as u64;
        let has_magic = MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]);
        match self.window {
            None if !(has_magic && whole) => return Err(foreign_format(header).at(0)),
            Some((
                Window {
                    offset: previous, ..
                },
                _,
            )) if !has_magic => {
                return Err(Fault::NoWindow { previous }.at(offset));
            }
            _ => {}
        }
        let (Some(pcpu), Some(bytes)) = (word(header, 4), word(header, 8)) else {
            return Ok(None);
        };
        if pcpu >= MAX_PCPUS {
            return Err(Fault::PcpuNumber(pcpu).at(offset));
        }
        if bytes > MAX_WINDOW_BYTES || bytes % 4 != 0 {
            return Err(Fault::WindowLength(bytes).at(offset));
        }
        Ok(Some(Window {
            pcpu: Pcpu(pcpu as u16),
            offset,
            bytes: bytes as usize,
        }))
    }

    /// Reads on to the end of the window, or of a record if that is too far. Gives the piece's end.
    fn finish_piece(
        &mut self,
        batch: &mut Batch,
        start: usize,
        left: usize,
    ) -> Result<usize, TraceError> {
        let mut end = start + left;
        if left > MAX_PIECE_BYTES {
            let held = batch.filled.next_multiple_of(4);
            batch.fill(&mut self.input, held, held)?;
            end = start;
            while let Some(header) = word(&batch.buffer[..batch.filled], end) {
                end += record::size(header);
            }
            end = end.max(held);
        }
        batch.cut_short = !batch.fill(&mut self.input, end, end)?;
        Ok(end.min(batch.filled))
    }
}

fn foreign_format(opening: &[u8]) -> Fault {
    COMPRESSORS
        .iter()
        .find(|(magic, _)| opening.starts_with(magic))
        .map_or(Fault::NotATrace, |(_, program)| Fault::Compressed(program))
}
