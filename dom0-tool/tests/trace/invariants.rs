//! Checks the invariants that must hold for any input. The property tests and the fuzzer share it.

use std::io::{self, Read};
use std::num::NonZeroUsize;

use xptibench::trace::{Follower, RecordSource, ScanOptions, Summary, count_span, summarize};
use xptibench::units::{Cycles, DomId, Mhz};

/// Gives a few bytes at a time, as a slow pipe does.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(37);
        self.0.read(&mut buffer[..most])
    }
}

fn read(input: impl Read + Send) -> (Result<Summary, String>, Vec<u8>) {
    let mut timeline = Vec::new();
    let options = ScanOptions {
        cpu_mhz: Mhz::new(1000.0).ok(),
        detail: true,
        threads: Some(NonZeroUsize::MIN),
        perfetto: Some(&mut timeline),
    };
    (
        summarize(input, options).map_err(|error| error.to_string()),
        timeline,
    )
}

/// Runs every reader on `bytes` and checks the results. Returns the summary if the bytes are a
/// trace.
pub fn check(bytes: &[u8]) -> Option<Summary> {
    let (found, timeline) = read(bytes);
    assert_eq!(found, read(Trickle(bytes)).0);
    let span = count_span(bytes, Cycles(0)..Cycles(u64::MAX), &[DomId(1)], 4);
    let mut follower = Follower::new(bytes);
    while let Ok(Some(_)) = follower.advance() {}
    let found = found.ok()?;

    assert!(timeline.ends_with(b"]}\n"));
    assert_eq!(
        span.as_ref().ok().map(|span| span.truncated),
        Some(found.truncated)
    );
    if let Some(detail) = &found.detail
        && found.source == Some(RecordSource::Switches)
    {
        assert_eq!(detail.offline_seconds, None, "only mask 0x21000 tells this");
    }
    if let Some(switches) = found.switches {
        let by_pcpu = found.pcpus.iter().map(|pcpu| pcpu.switches);
        let by_domain = found.domains.iter().map(|domain| domain.switches_in);
        assert_eq!(by_pcpu.sum::<Option<u64>>(), Some(switches));
        assert_eq!(by_domain.sum::<Option<u64>>(), Some(switches));
        let in_time: u64 = found.timeline.iter().map(|bin| bin.switches).sum();
        assert!(in_time == switches || found.cycles == Cycles(0));
        // A span is half-open, so it omits switches at the largest possible time stamp.
        let in_span = span.map_or(0, |span| span.host_switches);
        assert!(found.source != Some(RecordSource::Runstates) || in_span <= switches);
    }
    Some(found)
}
