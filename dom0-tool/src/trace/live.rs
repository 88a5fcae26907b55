//! Running totals from a trace that is still being written.

use std::collections::BTreeMap;
use std::io::Read;

use super::record::{Event, Runstate, decode};
use super::window::{Batch, Reader};
use super::{Cycles, DomId, TraceError};

/// What has been read so far. Rates come from the difference between two of these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Switches into each domain, the idle domain included.
    pub switches: BTreeMap<DomId, u64>,
    pub lost_records: u64,
    /// The latest time stamp.
    pub latest: Option<Cycles>,
}

/// Follows xentrace's output as it arrives. The mask must include 0x21000.
pub struct Follower<R> {
    reader: Reader<R>,
    batch: Batch,
    progress: Progress,
}

impl<R: Read> Follower<R> {
    pub fn new(input: R) -> Self {
        Self {
            reader: Reader::new(input),
            batch: Batch::default(),
            progress: Progress::default(),
        }
    }

    /// Waits for one window and counts it, with any others that have arrived. `None` once the
    /// writer has closed the pipe.
    pub fn advance(&mut self) -> Result<Option<&Progress>, TraceError> {
        if !self.reader.read(&mut self.batch)? {
            return Ok(None);
        }
        let progress = &mut self.progress;
        for piece in self.batch.pieces() {
            decode(&piece, |tsc, event| {
                progress.latest = progress.latest.max(Some(tsc));
                match event {
                    Event::Runstate {
                        vcpu,
                        new: Runstate::Running,
                        ..
                    } => {
                        *progress.switches.entry(vcpu.domain()).or_default() += 1;
                    }
                    Event::Lost { records, .. } => progress.lost_records += u64::from(records),
                    _ => {}
                }
            })?;
        }
        Ok(Some(progress))
    }
}
