//! Puts a matrix's boots and runs in order.
//!
//! Each round boots every variant once, in shuffled order, so that drift in the host falls on all
//! variants alike. Each repeat shuffles the workloads, so that none always follows another.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use xptibench_workloads::{CostProbe, Role};

use super::{Counters, Pass, Platform, Run, Slot, Variant};
use crate::matrix::Matrix;
use crate::xen::GuestType;

pub(super) fn slots(matrix: &Matrix, variants: &[Variant], seed: u32) -> Vec<Slot> {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let mut shuffled = |count: usize| {
        let mut order: Vec<usize> = (0..count).collect();
        order.shuffle(&mut random);
        order
    };
    let mut slots = Vec::new();
    for round in 1..=matrix.boots {
        for variant in shuffled(matrix.variants.len()) {
            let mut runs = Vec::new();
            for pass in (1..=matrix.repeats).map(Pass::Repeat) {
                let order = shuffled(matrix.workloads.len());
                runs.extend(order.into_iter().map(|workload| Run { workload, pass }));
            }
            // Last, so that no timed run follows any tracing.
            let counters = variants[variant].counters.unwrap_or(matrix.counters);
            if matrix.platform == Platform::Xen && counters == Counters::Trace {
                let pass = Pass::Counted;
                runs.extend((0..matrix.workloads.len()).map(|workload| Run { workload, pass }));
            }
            if counts_entries(matrix, &variants[variant]) {
                runs.extend(entry_passes(matrix));
            }
            slots.push(Slot {
                round,
                variant,
                runs,
            });
        }
    }
    slots
}

/// With all five cost probes in a matrix, costs can be put on entries to Xen, so those are counted.
fn counts_entries(matrix: &Matrix, variant: &Variant) -> bool {
    let has = |&probe: &CostProbe| {
        let mut unswept = matrix
            .workloads
            .iter()
            .filter(|workload| workload.point.is_none());
        unswept.any(|workload| workload.job.role() == Role::Cost(probe))
    };
    // Only a PV guest's system calls and faults enter Xen.
    matrix.platform == Platform::Xen
        && variant.guest.shape.kind == GuestType::Pv
        && variant.counters.unwrap_or(matrix.counters).needs_xentrace()
        && CostProbe::ALL.iter().all(has)
}

fn entry_passes(matrix: &Matrix) -> impl Iterator<Item = Run> {
    let workloads = matrix.workloads.iter().enumerate();
    workloads
        .filter(|(_, workload)| !workload.job.role().is_probe())
        .map(|(workload, _)| Run {
            workload,
            pass: Pass::Entries,
        })
}
