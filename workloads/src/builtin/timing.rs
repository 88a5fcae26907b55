//! Times an operation in batches, since reading the clock can itself be a system call.

use std::io;
use std::time::{Duration, Instant};

/// How a run is divided. A batch lasts at least its share, and at most about twice as long.
struct Batches {
    most: u32,
    /// A very slow operation overruns its time to make this many.
    fewest: usize,
}

/// Enough for a useful median.
const OF_A_LONG_RUN: Batches = Batches {
    most: 40,
    fewest: 9,
};
/// The lab counts each reading of the clock as work, and in its short runs forty would be 1% of it.
const OF_A_SHORT_RUN: Batches = Batches { most: 4, fewest: 3 };
const SHORT: Duration = Duration::from_millis(100);

pub struct Timing {
    /// Over batches, which leaves out those that a stray timer or daemon disturbed.
    pub median_ns: f64,
    pub mean_ns: f64,
    /// Warm-up included.
    pub operations: u64,
    pub elapsed: Duration,
}

/// Batches grow until they are long enough to count; the shorter ones are the warm-up.
pub fn measure(
    length: Duration,
    mut operation: impl FnMut() -> io::Result<()>,
) -> io::Result<Timing> {
    // The first operation also waits for partners to start and pages to arrive.
    operation()?;
    let (mut operations, mut size) = (1, 1_u64);
    let (mut timed_operations, mut timed) = (0, Duration::ZERO);
    let Batches { most, fewest } = if length < SHORT {
        OF_A_SHORT_RUN
    } else {
        OF_A_LONG_RUN
    };
    let share = length / most;
    let mut batches = Vec::with_capacity(2 * most as usize);
    let start = Instant::now();
    let mut elapsed = Duration::ZERO;
    while elapsed < length || batches.len() < fewest {
        super::supervise::check_stop()?;
        for _ in 0..size {
            operation()?;
        }
        let took = start.elapsed() - elapsed;
        elapsed += took;
        operations += size;
        if took < share {
            let growth = (1.05 * share.div_duration_f64(took)).min(32.0);
            size = (size as f64 * growth).ceil() as u64;
        } else {
            batches.push(took.as_nanos() as f64 / size as f64);
            timed_operations += size;
            timed += took;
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
}
