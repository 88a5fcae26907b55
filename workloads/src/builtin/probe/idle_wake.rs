//! Sleeps repeatedly, and measures how late the sleeps end.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::builtin::checked;
use crate::builtin::random::Random;
use crate::builtin::timing::{self, Timing};

/// A sleep must make the vCPU block. It is therefore longer than both the path into idle and the
/// 100 us minimum for which Linux programs Xen's timer.
///
/// Sleeps of one length can fall into step with the timer tick. Whether the ticks then wake the
/// vCPU separately depends on the variant, and the difference would pass for the cost of a switch.
const SLEEP_NANOSECONDS: Range<u64> = 200_000..300_000;

pub(super) fn measure(length: Duration) -> io::Result<Timing> {
    // By default Linux may end a sleep 50 us late, to gather timers.
    // SAFETY: this option takes one integer and changes only this thread's timer slack.
    checked(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) })?;
    let Range { start, end } = SLEEP_NANOSECONDS;
    let mut random = Random::new();
    let requested = Cell::new(Duration::ZERO);
    let sleep = || {
        let duration = Duration::from_nanos(start + random.below(end - start));
        requested.set(requested.get() + duration);
        std::thread::sleep(duration);
        Ok(())
    };
    timing::measure_excluding(length, sleep, || requested.take())
}
