//! Measures how far dom0's time-stamp counter is behind the host's, which stamps the trace.
//!
//! Xen starts every HVM and PVH domain's counter at zero, a PVH dom0's too, and tells no domain its
//! offset. So dom0 sleeps for unequal times while Xen is traced, and reads its counter after each
//! sleep. Only one offset puts a switch into dom0 just before every one of those readings.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use xptibench_workloads::Moment;

use crate::trace::switches_into;
use crate::units::{Cycles, DomId, Mhz};
use crate::xen::Tools;
use crate::xen::xentrace::Buffer;

/// No two runs of consecutive sleeps have a similar total, and none is a multiple of a timer tick.
const SLEEP_MICROS: [u64; 12] = [
    23_300, 11_700, 47_100, 17_900, 61_300, 13_100, 37_700, 29_500, 53_900, 19_300, 41_500, 31_100,
];
/// The longest delay from a switch into dom0 to its reading that three sleeps in four may have. It
/// is tens of microseconds on hardware; this leaves room for an emulator.
const LATEST_SECONDS: f64 = 0.002;
/// If wake-ups are slower or more uneven than that, the sleeps are lengthened by these factors.
const SCALES: [u64; 3] = [1, 4, 16];
/// Any other offset must fit this many times worse.
const CLEARLY_BEST: u64 = 3;

/// Returns what to add to dom0's counter, or `None` if the trace does not show it. The last try is
/// then saved in `evidence`, as `dom0-clock.trace` and `dom0-clock.txt`.
pub fn measure(
    tools: &Tools,
    buffer: Buffer,
    cpu_mhz: Mhz,
    evidence: &Path,
) -> Result<Option<u64>> {
    let mut last = Default::default();
    for scale in SCALES {
        let sleep = |micros| {
            thread::sleep(Duration::from_micros(micros * scale));
            Moment::now().tsc
        };
        last = tools.trace_during(buffer, || SLEEP_MICROS.map(sleep))?;
        let switches = switches_into(&last.0[..], DomId::DOM0)?;
        let latest = (LATEST_SECONDS / cpu_mhz.seconds(1.0)) as u64 * scale;
        if let Some(offset) = offset(&switches, &last.1, latest) {
            return Ok(Some(offset));
        }
    }
    fs_err::write(evidence.join("dom0-clock.trace"), last.0)?;
    fs_err::write(evidence.join("dom0-clock.txt"), format!("{:?}\n", last.1))?;
    Ok(None)
}

/// Finds the offset that fits best. `switches` are in order of time. The result is too small by the
/// delay of the quickest wake-up.
fn offset(switches: &[Cycles], readings: &[u64], latest: u64) -> Option<u64> {
    let misfit = |offset: u64| {
        let delay = |reading: &u64| {
            let at = Cycles(reading.wrapping_add(offset));
            let before = switches[..switches.partition_point(|switch| *switch <= at)].last();
            before.map_or(u64::MAX, |switch| at.0 - switch.0)
        };
        let mut delays: Vec<u64> = readings.iter().map(delay).collect();
        delays.sort_unstable();
        delays[delays.len() * 3 / 4]
    };
    let candidates = readings.iter().flat_map(|reading| {
        switches
            .iter()
            .map(|switch| switch.0.wrapping_sub(*reading))
    });
    let fits: Vec<(u64, u64)> = candidates.map(|offset| (misfit(offset), offset)).collect();
    let &(least, best) = fits.iter().min()?;
    let is_rival = |&(misfit, offset): &(u64, u64)| {
        offset.abs_diff(best) > 2 * latest && misfit / CLEARLY_BEST <= least
    };
    (least <= latest && !fits.iter().any(is_rival)).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEHIND: u64 = 71_234_567_890;

    #[test]
    fn the_offset_is_found_among_a_recorded_dom0s_switches_or_not_at_all() {
        let sample = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/samples/runstate-only.trace.xz"
        );
        let trace = std::process::Command::new("xz")
            .args(["-dc", sample])
            .output()
            .unwrap()
            .stdout;
        let recorded = switches_into(&trace[..], DomId::DOM0).unwrap();
        let latest = 2_000_000;
        let mut now = recorded[0].0;
        let wake_ups = SLEEP_MICROS.map(|micros| {
            now += micros * 1000;
            now
        });
        let mut switches = [&recorded[..], &wake_ups.map(Cycles)].concat();
        switches.sort();
        // Each reading is 20 to 60 us late, and two of them far later.
        let late = |sleep: usize| {
            if sleep % 6 == 5 {
                5_000_000
            } else {
                20_000 + 10_000 * (sleep as u64 % 6)
            }
        };
        let readings: Vec<u64> = (wake_ups.iter().zip(0..))
            .map(|(at, sleep)| (at + late(sleep)).wrapping_sub(BEHIND))
            .collect();
        assert_eq!(offset(&switches, &readings, latest), Some(BEHIND - 20_000));

        let ticks: Vec<Cycles> = (0..1000).map(|tick| Cycles(tick * 1_000_000)).collect();
        assert_eq!(offset(&ticks, &readings, latest), None);
        assert_eq!(offset(&[], &readings, latest), None);
    }
}
