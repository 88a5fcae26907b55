//! Tests the counts over a span, which measurement uses, and the running totals, which `top` uses.

use xptibench::trace::{Follower, count_span};
use xptibench::units::{Cycles, DomId};

use crate::samples;

#[test]
fn a_span_over_everything_gives_the_true_counts() {
    for expected in samples::expected() {
        let bytes = samples::unpack(&expected.file);
        let counts = count_span(&bytes[..], Cycles(0)..Cycles(u64::MAX), &[DomId(1)], 4).unwrap();
        assert_eq!(counts.host_switches, expected.switches, "{}", expected.file);
        assert_eq!(counts.guest_switches, expected.switches_in[&1]);
        assert_eq!(counts.dom0_switches, expected.switches_in[&0]);
        assert_eq!(counts.lost_records, expected.lost_records);
        let runs = (!counts.core_scheduling).then_some(counts.scheduler_runs);
        assert_eq!(runs, expected.scheduler_runs);
        assert_eq!(counts.timeline.iter().sum::<u64>(), counts.guest_switches);
        assert!(!counts.truncated);
    }
}

#[test]
fn a_follower_ends_with_the_true_counts() {
    for expected in samples::expected() {
        let bytes = samples::unpack(&expected.file);
        let mut follower = Follower::new(&bytes[..]);
        let mut last = None;
        while let Some(progress) = follower.advance().unwrap() {
            last = Some(progress.clone());
        }
        let last = last.unwrap();
        let switches = last.switches.iter().map(|(domain, n)| (domain.0, *n));
        assert!(switches.eq(expected.switches_in), "{}", expected.file);
        assert_eq!(last.lost_records, expected.lost_records);
    }
}

#[test]
fn running_time_is_cut_to_the_span() {
    let bytes = samples::unpack("hackbench-16vcpu.trace.xz");
    let count = |span| count_span(&bytes[..], span, &[DomId(1)], 1).unwrap();
    let whole = count(Cycles(0)..Cycles(u64::MAX)).extent.unwrap();
    let middle = Cycles(whole.start.0.midpoint(whole.end.0));
    let [all, first, second] = [whole.clone(), whole.start..middle, middle..whole.end].map(count);
    assert_eq!(all.guest_time.0, first.guest_time.0 + second.guest_time.0);
    assert_eq!(all.dom0_time.0, first.dom0_time.0 + second.dom0_time.0);
    // That host had two pCPUs, and was busy.
    let pcpus = (all.guest_time.0 + all.dom0_time.0) as f64 / (whole.end.0 - whole.start.0) as f64;
    assert!(
        (1.0..=2.0).contains(&pcpus) && all.dom0_time.0 > 0,
        "{pcpus}"
    );
}
