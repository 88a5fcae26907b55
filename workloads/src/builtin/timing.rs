//! Times an operation in batches, since reading the clock can itself be a system call.

use std::io;
use std::time::{Duration, Instant};

/// How a run is divided into batches. Each batch lasts at least 1/`most` of the run, and at most
/// about twice that.
struct Batches {
    most: u32,
    /// A run of a very slow operation continues past its time until it has this many batches.
    fewest: usize,
}

/// A long run has enough batches for a useful median.
const LONG_RUN: Batches = Batches {
    most: 40,
    fewest: 9,
};
/// The lab counts each clock reading as work, and forty readings would be 1% of a short run.
const SHORT_RUN: Batches = Batches { most: 4, fewest: 3 };
const SHORT: Duration = Duration::from_millis(100);

pub struct Timing {
    /// The median over batches, which ignores batches that a timer or a daemon disturbed.
    pub median_ns: f64,
    pub mean_ns: f64,
    /// The number of operations, including the warm-up.
    pub operations: u64,
    pub elapsed: Duration,
}

/// Repeats `operation` for `length`. The batch size grows until a batch is long enough to time, and
/// the shorter batches serve as the warm-up.
pub fn measure(length: Duration, operation: impl FnMut() -> io::Result<()>) -> io::Result<Timing> {
    measure_excluding(length, operation, || Duration::ZERO)
}

/// Like [`measure`], but leaves time out of the median and the mean. `take_excluded` returns the
/// time to leave out of the operations since its previous call.
pub fn measure_excluding(
    length: Duration,
    mut operation: impl FnMut() -> io::Result<()>,
    mut take_excluded: impl FnMut() -> Duration,
) -> io::Result<Timing> {
    // The first operation is not timed, because it also waits for partners to start and for page
    // faults.
    operation()?;
    take_excluded();
    let (mut operations, mut size) = (1, 1_u64);
    let (mut timed_operations, mut timed) = (0, Duration::ZERO);
    let Batches { most, fewest } = if length < SHORT { SHORT_RUN } else { LONG_RUN };
    let share = length / most;
    let mut batches = Vec::with_capacity(2 * most as usize);
    let start = Instant::now();
    let mut elapsed = Duration::ZERO;
    while elapsed < length || batches.len() < fewest {
        crate::process::signals::check_stop()?;
        for _ in 0..size {
            operation()?;
        }
        let took = start.elapsed() - elapsed;
        elapsed += took;
        operations += size;
        let counted = took.saturating_sub(take_excluded());
        if took < share {
            let growth = (1.05 * share.div_duration_f64(took)).min(32.0);
            size = (size as f64 * growth).ceil() as u64;
        } else {
            batches.push(counted.as_nanos() as f64 / size as f64);
            timed_operations += size;
            timed += counted;
        }
    }
    batches.sort_by(f64::total_cmp);
    Ok(Timing {
        median_ns: batches[batches.len() / 2],
        mean_ns: timed.as_nanos() as f64 / timed_operations as f64,
        operations,
        elapsed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operation_is_counted() {
        let mut calls = 0;
        let length = Duration::from_millis(20);
        let timing = measure(length, || {
            calls = std::hint::black_box(calls + 1);
            Ok(())
        })
        .unwrap();
        assert_eq!(timing.operations, calls);
        assert!(timing.elapsed >= length);
    }

    #[test]
    fn excluded_time_counts_towards_the_length_but_not_towards_the_latency() {
        let length = Duration::from_millis(20);
        let sleep = || {
            std::thread::sleep(Duration::from_millis(1));
            Ok(())
        };
        let timing = measure_excluding(length, sleep, || Duration::MAX).unwrap();
        assert_eq!((timing.median_ns, timing.mean_ns), (0.0, 0.0));
        assert!(timing.elapsed >= length);
    }
}
