//! Tests `--detail` against a simple reference, which sorts the whole trace in memory.

use std::collections::BTreeMap;

use xptibench::trace::{Detail, FullLazyCounts, Summary, TraceWarning, count_span, summarize};
use xptibench::units::Cycles;

use crate::records::{IDLE, RUNNING, Record, Window, encode, masked, side_by_side};
use crate::{CPU_MHZ, detailed, sample, summary};

#[derive(Default)]
struct ExpectedVcpu {
    last: Option<(u32, u64)>,
    pcpu: Option<u32>,
    migrations: u64,
    cycles: [u64; 4],
    waits: Vec<u64>,
}

/// Computes each vCPU's expected statistics. The trace must have no lost records.
fn reference_stats(windows: &[Window]) -> BTreeMap<u32, ExpectedVcpu> {
    let mut records: Vec<_> = windows
        .iter()
        .flat_map(|window| {
            window
                .records
                .iter()
                .map(|record| (record.tsc.unwrap(), window.pcpu, record))
        })
        .collect();
    records.sort_by_key(|(tsc, ..)| *tsc);
    let mut by_vcpu = BTreeMap::<u32, ExpectedVcpu>::new();
    for &(tsc, pcpu, record) in &records {
        let stayed = (record.id == 0x21002).then_some((RUNNING, RUNNING));
        let Some((old, new)) = record.states().or(stayed) else {
            continue;
        };
        let expected = by_vcpu.entry(record.words[0]).or_default();
        if let Some((state, since)) = expected.last.replace((new, tsc)) {
            assert_eq!(state, old);
            expected.cycles[old as usize] += tsc - since;
            expected
                .waits
                .extend(((old, new) == (1, RUNNING)).then_some(tsc - since));
        }
        if old == RUNNING || new == RUNNING {
            expected.migrations +=
                u64::from(expected.pcpu.replace(pcpu).is_some_and(|last| last != pcpu));
        }
    }
    for expected in by_vcpu.values_mut() {
        let (state, since) = expected.last.unwrap();
        expected.cycles[state as usize] += records.last().unwrap().0 - since;
        expected.waits.sort_unstable();
    }
    by_vcpu
}

fn guests(summary: &Summary) -> BTreeMap<u32, &Detail> {
    let mut details = BTreeMap::new();
    for domain in summary
        .domains
        .iter()
        .filter(|domain| u32::from(domain.domid.0) != IDLE)
    {
        for vcpu in &domain.vcpus {
            details.insert(
                u32::from(domain.domid.0) << 16 | u32::from(vcpu.vcpu),
                vcpu.detail.as_ref().unwrap(),
            );
        }
    }
    details
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!(
        (found - expected).abs() <= expected * share,
        "{found} is not {expected}"
    );
}

fn assert_matches_reference(windows: &[Window]) {
    let (found, by_vcpu) = (summary(windows), reference_stats(windows));
    assert_eq!(found.warnings, []);
    assert!(
        guests(&found)
            .keys()
            .eq(by_vcpu.keys().filter(|vcpu| *vcpu >> 16 != IDLE))
    );
    for (vcpu, detail) in guests(&found) {
        let expected = &by_vcpu[&vcpu];
        assert!(found.core_scheduling || detail.migrations == expected.migrations);
        let times = [
            detail.running_seconds,
            detail.runnable_seconds,
            detail.blocked_seconds,
        ];
        for (seconds, cycles) in times.into_iter().zip(expected.cycles) {
            assert_near(seconds.unwrap() * CPU_MHZ * 1e6, cycles as f64, 1e-12);
        }
        let waits = detail.wait_us.as_ref().unwrap();
        assert_eq!(waits.count, expected.waits.len() as u64);
        for (wait, percent) in [
            (waits.p50, 50),
            (waits.p90, 90),
            (waits.p99, 99),
            (waits.max, 100),
        ] {
            let exact = expected.waits[(expected.waits.len() * percent).div_ceil(100) - 1];
            assert_near(wait * CPU_MHZ, exact as f64, 0.016);
        }
    }
}

/// Counts full and lazy switches by Xen's rule, which uses `curr_vcpu` and `dirty_cpu`.
fn reference_full_and_lazy(windows: &[Window]) -> [u64; 2] {
    let records = windows.iter().flat_map(|window| {
        window
            .records
            .iter()
            .map(|record| (record.tsc, window.pcpu, record))
    });
    let mut records: Vec<_> = records.collect();
    records.sort_by_key(|(tsc, ..)| *tsc);
    let (mut loaded, mut kinds) = (BTreeMap::<u32, u32>::new(), [0, 0]);
    for (_, pcpu, record) in records {
        let stayed = (record.id == 0x21002).then_some((RUNNING, RUNNING));
        let Some((old, new)) = record
            .states()
            .or(stayed)
            .filter(|(old, new)| [old, new].contains(&&RUNNING))
        else {
            continue;
        };
        let vcpu = record.words[0];
        let is_lazy = vcpu >> 16 == IDLE || loaded.get(&pcpu) == Some(&vcpu);
        kinds[usize::from(is_lazy)] += u64::from(old != new && new == RUNNING);
        if !is_lazy {
            loaded.retain(|_, loaded_vcpu| *loaded_vcpu != vcpu);
            loaded.insert(pcpu, vcpu);
        }
    }
    kinds
}

#[test]
fn full_and_lazy_switches_are_told_apart_in_a_trace_and_in_a_run() {
    for name in ["hackbench-16vcpu", "pipe-probe", "runstate-only"] {
        let windows = sample(name);
        let (found, [full, lazy]) = (summary(&windows), reference_full_and_lazy(&windows));
        assert!(
            full > 0 && lazy > 0 && Some(full + lazy) == found.switches,
            "{name}"
        );
        assert_eq!(
            (found.kinds.full_switches, found.kinds.lazy_switches),
            (Some(full), Some(lazy)),
            "{name}"
        );
        let span = count_span(&encode(&windows)[..], Cycles(0)..Cycles(u64::MAX), &[], 0).unwrap();
        assert_eq!(span.loads, Some(FullLazyCounts { full, lazy }), "{name}");
    }
    for name in ["core-scheduling", "lost-records"] {
        assert_eq!(summary(&sample(name)).kinds.full_switches, None, "{name}");
    }
}

#[test]
fn the_samples_match_the_reference() {
    for name in [
        "hackbench-16vcpu",
        "pipe-probe",
        "runstate-only",
        "core-scheduling",
    ] {
        assert_matches_reference(&sample(name));
    }
}

#[test]
fn a_trace_that_is_merged_as_it_streams_matches_the_reference() {
    let windows = masked(&sample("hackbench-16vcpu"), 0x21000);
    assert_matches_reference(&side_by_side(&windows, 10, 1_234_567));
}

/// Builds a trace, with one window per pCPU, in which d1v0 visits each of `pcpus` in turn. Each
/// time it runs for 10 cycles and then waits for 10.
fn migrating_vcpu(pcpus: &[u32], turns: u64, start: u64) -> Vec<Window> {
    let window = |(index, pcpu): (usize, &u32)| {
        let records = (index as u64..turns).step_by(pcpus.len()).flat_map(|turn| {
            let record = |id, after| Record {
                id,
                tsc: Some(start + 20 * turn + after),
                words: vec![1 << 16],
            };
            [record(0x21101, 0), record(0x21011, 10)]
        });
        Window {
            pcpu: *pcpu,
            records: records.collect(),
        }
    };
    pcpus.iter().enumerate().map(window).collect()
}

#[test]
fn windows_too_large_for_memory_go_through_a_file() {
    let found = summary(&migrating_vcpu(&[0, 1], 900_000, 0));
    let detail = found.detail.unwrap();
    assert_eq!((detail.migrations, found.warnings), (899_999, vec![]));
    assert_near(detail.running_seconds.unwrap() * CPU_MHZ * 1e6, 9e6, 1e-12);
}

#[test]
fn a_silent_pcpu_neither_stalls_the_merge_nor_is_left_behind() {
    let rounds = (0..30).flat_map(|round| {
        let pcpus = if round % 29 == 0 {
            &[0, 1, 2][..]
        } else {
            &[0, 2]
        };
        migrating_vcpu(pcpus, 12_000, round * 240_000)
    });
    assert_matches_reference(&rounds.collect::<Vec<_>>());
}

#[test]
fn a_trace_whose_time_runs_backwards_gets_counts_but_no_detail() {
    let windows = sample("runstate-only");
    let found = summary(&[&windows[..], &windows].concat());
    assert_eq!((found.switches, found.detail), (Some(2 * 1381), None));
    assert_eq!(found.warnings, [TraceWarning::OutOfOrder]);
}

#[test]
fn an_untraced_pcpu_is_noticed() {
    let mut windows = sample("pipe-probe");
    windows.retain(|window| window.pcpu == 0);
    assert!(matches!(
        summary(&windows).warnings[..],
        [TraceWarning::Contradictions(_)]
    ));
}

#[test]
fn mask_0x28000_gives_nearly_the_same_detail() {
    for name in ["hackbench-16vcpu", "pipe-probe", "lost-records"] {
        let windows = sample(name);
        let [exact, derived] = [0x21000, 0x28000].map(|mask| summary(&masked(&windows, mask)));
        assert_eq!(derived.warnings, exact.warnings);
        let [exact, derived] = [exact, derived].map(|found| found.detail.unwrap());
        assert_eq!(derived.migrations, exact.migrations);
        let times = |detail: &Detail| {
            [
                detail.running_seconds,
                detail.runnable_seconds,
                detail.blocked_seconds,
            ]
        };
        for (derived, exact) in times(&derived).into_iter().zip(times(&exact)) {
            assert_near(derived.unwrap(), exact.unwrap(), 0.01);
        }
        assert_near(
            derived.wait_us.unwrap().p90,
            exact.wait_us.unwrap().p90,
            0.04,
        );
    }
}

#[test]
fn under_core_scheduling_the_pcpu_that_writes_a_record_is_not_where_the_vcpu_runs() {
    let mut tsc = 0;
    let mut switch = |pcpu, prev: u32, next: u32| {
        tsc += 10;
        let record = |id, vcpu| Record {
            id,
            tsc: Some(tsc),
            words: vec![vcpu],
        };
        Window {
            pcpu,
            records: vec![record(0x21011, prev), record(0x21101, next)],
        }
    };
    let (guest, idle) = (1 << 16, |pcpu| IDLE << 16 | pcpu);
    let windows = [
        switch(0, idle(1), guest),
        switch(0, guest, idle(1)),
        switch(1, idle(1), guest),
        switch(0, guest, idle(1)),
        switch(2, idle(3), guest),
    ];
    assert_eq!(summary(&windows).detail.unwrap().migrations, 1);
}

#[test]
fn time_in_which_records_are_missing_is_left_out() {
    let pcpu_seconds = |found: &Summary| -> f64 {
        let running = |detail: &Option<Detail>| detail.as_ref().unwrap().running_seconds.unwrap();
        found
            .domains
            .iter()
            .map(|domain| running(&domain.detail))
            .sum()
    };
    // From the first of the sample's two lost-records records to the end of the second's gap.
    let gap = (76_582_756_282_u64 - 70_169_746_899) as f64 / (CPU_MHZ * 1e6);
    let lossy = summary(&sample("lost-records"));
    assert_eq!(lossy.warnings, [TraceWarning::LostRecords(22653)]);
    assert_near(
        pcpu_seconds(&lossy),
        2.0 * (lossy.seconds.unwrap() - gap),
        0.005,
    );
    assert!(
        lossy
            .timeline
            .iter()
            .all(|bin| bin.complete == bin.switch_rate.is_some())
    );
    assert!(lossy.timeline.iter().any(|bin| !bin.complete));

    let bytes = encode(&sample("pipe-probe"));
    let cut = summarize(&bytes[..300_001], detailed()).unwrap();
    assert_eq!(cut.warnings, [TraceWarning::CutShort { offset: 300_001 }]);
}
