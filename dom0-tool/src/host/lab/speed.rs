//! How long the lab's boots have lately taken on this machine, as a multiple of their estimate.
//! Emulation is twice as fast on one CPU as on another, which no constant can allow for.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use crate::image::Cache;
use crate::plan::Plan;
use crate::sys::files::replace_file;

/// A ratio outside this range is ignored, since the boot was probably suspended or hung.
const LIKELY: RangeInclusive<f64> = 0.2..=8.0;
/// The weight of the latest boot in the moving average.
const WEIGHT: f64 = 0.3;

/// Returns the factor to apply to the plan's time estimate. It is 1 before the first boot, and for
/// any other clock than the instruction clock.
pub fn slowness(plan: &Plan) -> f64 {
    let cache = Cache::find().ok().filter(|_| plan.uses_profiler());
    cache
        .and_then(|cache| read(&cache.lab_speed()))
        .unwrap_or(1.0)
}

pub(super) fn remember(plan: &Plan, slot: usize, took: Duration) {
    if let Some(cache) = Cache::find().ok().filter(|_| plan.uses_profiler()) {
        update(
            &cache.lab_speed(),
            took.div_duration_f64(plan.boot_time(slot)),
        );
    }
}

fn read(file: &Path) -> Option<f64> {
    let stored = fs::read_to_string(file).ok()?.trim().parse().ok();
    stored.filter(|slowness| LIKELY.contains(slowness))
}

fn update(file: &Path, latest: f64) {
    if LIKELY.contains(&latest) {
        let blend = read(file).map_or(latest, |before| before + WEIGHT * (latest - before));
        // A failure only makes the next estimate less accurate.
        let _ = replace_file(file, format!("{blend:.3}\n").as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_boots_count_most_and_an_outlier_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("speed");
        fs::write(&file, "NaN").unwrap();
        assert_eq!(read(&file), None);
        for latest in [2.0, 500.0, 1.0] {
            update(&file, latest);
        }
        assert_eq!(read(&file), Some(1.7));
    }
}
