//! Works out what share of the measured window a neighbour was busy for.

use std::ops::Range;

use xptibench_agent::protocol::Load;
use xptibench_workloads::Moment;

use crate::store::NeighbourRun;
use crate::units::Cycles;

/// `place` converts a reading of the neighbour's clock to the host's clock.
pub fn during(
    window: &Range<Cycles>,
    load: Load,
    place: impl Fn(Moment) -> Cycles,
) -> NeighbourRun {
    let inside = |ends: &[Moment; 2]| {
        let [start, end] = ends.map(|end| place(end).clamp(window.start, window.end));
        end.0.saturating_sub(start.0)
    };
    let busy = inside(&load.ran).saturating_sub(load.idle.iter().map(inside).sum());
    NeighbourRun {
        busy: busy as f64 / (window.end.0 - window.start.0) as f64,
        last: load.last,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_falls_in_the_window_counts() {
        let between = |ends: [u64; 2]| ends.map(|tsc| Moment { tsc, nanos: 0 });
        let busy = |ran, idle: &[[u64; 2]]| {
            let load = Load {
                ran: between(ran),
                idle: idle.iter().copied().map(between).collect(),
                last: None,
            };
            during(&(Cycles(100)..Cycles(200)), load, |it| Cycles(it.tsc)).busy
        };
        assert_eq!(busy([0, 300], &[[0, 90], [250, 300]]), 1.0);
        assert_eq!(busy([0, 300], &[[50, 110], [150, 160]]), 0.8);
        assert_eq!(busy([0, 150], &[]), 0.5);
        assert_eq!(busy([0, 150], &[[140, 300]]), 0.0);
    }
}
