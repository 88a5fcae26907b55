//! What measurement and `top` use: counts over a span, and running totals.

use xptibench::trace::{Cycles, DomId, Follower, count_span};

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
