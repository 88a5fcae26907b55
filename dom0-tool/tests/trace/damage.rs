//! Checks that corrupt and random traces give a result or an error, however the bytes arrive.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xptibench::trace::{TraceError, summarize};

use crate::invariants::check;
use crate::records::{IDLE, Record, Window, encode};
use crate::{detailed, sample};

fn record() -> impl Strategy<Value = Record> {
    let id = prop_oneof![
        4 => (0..4_u32, 0..4_u32).prop_map(|(old, new)| 0x21001 | old << 8 | new << 4),
        4 => prop::sample::select(&[0x21002, 0x28004, 0x2800a, 0x28006, 0x28011, 0x20100d, 0x1f001, 0x1f002]),
    ];
    let tsc = prop_oneof![20 => 0..1000_u64, 1 => any::<u64>(), 1 => Just(u64::MAX)];
    let word = prop::sample::select(&[0, 1, IDLE, 1 << 16, IDLE << 16, IDLE << 16 | 1, u32::MAX]);
    (id, tsc, prop::collection::vec(word, 4)).prop_map(|(id, tsc, words)| Record {
        id,
        tsc: Some(tsc),
        words,
    })
}

fn window() -> impl Strategy<Value = Window> {
    (0..3_u32, prop::collection::vec(record(), 0..8))
        .prop_map(|(pcpu, records)| Window { pcpu, records })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_well_formed_records_are_read(windows in prop::collection::vec(window(), 1..8)) {
        prop_assert!(check(&encode(&windows)).is_some());
    }
}

#[test]
fn any_one_damaged_word_is_survived() {
    let good = encode(&sample("runstate-only")[1..3]);
    let mut refused = 0;
    for (offset, bits) in (0..good.len())
        .step_by(4)
        .flat_map(|offset| [0, u32::MAX, 1 << 20].map(|bits| (offset, bits)))
    {
        let mut bytes = good.clone();
        bytes[offset..offset + 4].copy_from_slice(&bits.to_le_bytes());
        refused += usize::from(check(&bytes).is_none());
    }
    assert!(refused > 20);
}

/// A trace that is cut during its first switch has that switch under one mask but not the other.
#[test]
fn the_counts_and_the_detail_use_the_same_mask_at_any_cut() {
    for name in ["lost-records", "pipe-probe"] {
        let bytes = encode(&sample(name)[..1]);
        for cut in (12..400).step_by(4) {
            assert!(check(&bytes[..cut]).is_some());
        }
    }
}

#[test]
fn too_many_vcpus_are_refused() {
    let records = (0..40_000).map(|vcpu| Record {
        id: 0x21101,
        tsc: Some(1),
        words: vec![vcpu],
    });
    let bytes = encode(&[Window {
        pcpu: 0,
        records: records.collect(),
    }]);
    assert!(matches!(
        summarize(&bytes[..], detailed()),
        Err(TraceError::TooManyVcpus(_))
    ));
}
