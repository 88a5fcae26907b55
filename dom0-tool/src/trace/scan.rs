//! One pass over a whole trace, on several threads.

use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::thread;

use super::assemble::{Scanned, assemble};
use super::detail::{Export, Merger, Steps};
use super::stitch::Stitcher;
use super::tally::{Seams, Tally};
use super::window::Batch;
use super::{Cycles, Mhz, Summary, TraceError, pipeline};

/// One thread reads at a time, and a few keep up with it.
const DEFAULT_THREADS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(3);

#[derive(Default)]
pub struct Options<'a> {
    /// Without it the summary has no times.
    pub cpu_mhz: Option<Mhz>,
    pub detail: bool,
    /// The summary is the same for any number.
    pub threads: Option<NonZeroUsize>,
    /// Where to write a timeline for Perfetto. Takes effect only with `cpu_mhz` and `detail`.
    pub perfetto: Option<&'a mut (dyn Write + Send)>,
}

#[derive(Default)]
struct Decoded {
    seams: Seams,
    steps: Steps,
}

/// Reads a trace to its end, in memory that does not grow with its length.
pub fn summarize(input: impl Read + Send, options: Options<'_>) -> Result<Summary, TraceError> {
    let Options {
        cpu_mhz,
        detail,
        threads,
        perfetto,
    } = options;
    let threads = threads.unwrap_or_else(|| {
        thread::available_parallelism().map_or(NonZeroUsize::MIN, |n| n.min(DEFAULT_THREADS))
    });
    let export = perfetto
        .zip(cpu_mhz)
        .map(|(out, mhz)| Export::new(out, mhz));
    let mut merger = detail.then(|| Merger::new(export, Cycles(0)..Cycles(u64::MAX)));
    let mut stitcher = Stitcher::default();
    let decode = if detail { count_and_list } else { count };
    let outcome = pipeline::run(input, threads, decode, |decoded| {
        stitcher.add(&decoded.seams)?;
        merger
            .as_mut()
            .map_or(Ok(()), |merger| merger.add(&decoded.steps))
    })?;

    let mut tally = Tally {
        vcpus: std::mem::take(&mut stitcher.vcpus),
        ..Tally::default()
    };
    for worker in outcome.workers {
        tally.merge(&worker)?;
    }
    let start = stitcher.extents().map(|extent| extent.start).min();
    let end = stitcher.extents().map(|extent| extent.end).max();
    let (lives, export) = match merger {
        Some(merger) => {
            let (lives, export) =
                merger.finish(end.unwrap_or_default(), outcome.cut_at.is_some())?;
            (Some(lives), export)
        }
        None => (None, None),
    };
    let summary = assemble(Scanned {
        tally,
        stitcher,
        lives,
        cut_at: outcome.cut_at,
        cpu_mhz,
    });
    if let Some(export) = export {
        export.finish(&summary, start.unwrap_or_default())?;
    }
    Ok(summary)
}

fn count(tally: &mut Tally, batch: &Batch, out: &mut Decoded) -> Result<(), TraceError> {
    out.seams.clear();
    for piece in batch.pieces() {
        tally.count(&piece, &mut out.seams, |_, _, _| {})?;
    }
    Ok(())
}

fn count_and_list(tally: &mut Tally, batch: &Batch, out: &mut Decoded) -> Result<(), TraceError> {
    out.seams.clear();
    out.steps.clear();
    for piece in batch.pieces() {
        tally.count(
            &piece,
            &mut out.seams,
            #[inline(always)]
            |tsc, event, seen_runstates| out.steps.push(tsc, event, seen_runstates),
        )?;
        out.steps.end_piece(&piece);
    }
    Ok(())
}
