//! Puts a matrix's boots and runs in order.
//!
//! Each round boots every variant once, in shuffled order, so that drift in the host falls on all
//! variants alike. Each repeat shuffles the workloads, so that none always follows another.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use xptibench_workloads::{CostProbe, Role};

use super::{Counters, Pass, PlannedRun, Platform, Slot, Variant};
use crate::matrix::Matrix;
use crate::xen::GuestType;

pub(super) fn slots(matrix: &Matrix, variants: &[Variant], seed: u32, profiled: bool) -> Vec<Slot> {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let mut shuffled = |count: usize| {
        let mut order: Vec<usize> = (0..count).collect();
        order.shuffle(&mut random);
        order
    };
    let mut slots = Vec::new();
    for round in 1..=matrix.boots {
        for variant in shuffled(variants.len()) {
            let mut runs = Vec::new();
            for pass in (1..=matrix.repeats).map(Pass::Repeat) {
                let order = shuffled(matrix.workloads.len());
                runs.extend(
                    order
                        .into_iter()
                        .map(|workload| PlannedRun { workload, pass }),
                );
            }
            let counters = variants[variant].counters.unwrap_or(matrix.counters);
            if matrix.platform == Platform::Xen && counters == Counters::Trace {
                runs.extend(counted_passes(matrix, profiled));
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

/// Tracing costs a workload only where it enters Xen. On the instruction clock nothing else can
/// disturb one that stays in user mode, so that is traced as it is timed.
fn counted_passes(matrix: &Matrix, profiled: bool) -> impl Iterator<Item = PlannedRun> {
    let workloads = matrix.workloads.iter().enumerate();
    workloads
        .filter(move |(_, workload)| !(profiled && workload.job.stays_in_user_mode()))
        .map(|(workload, _)| PlannedRun {
            workload,
            pass: Pass::Counted,
        })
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
        && matrix.neighbour.is_none()
        && variant.guest.shape.kind == GuestType::Pv
        && variant.counters.unwrap_or(matrix.counters).needs_xentrace()
        && CostProbe::ALL.iter().all(has)
}

fn entry_passes(matrix: &Matrix) -> impl Iterator<Item = PlannedRun> {
    let workloads = matrix.workloads.iter().enumerate();
    workloads
        .filter(|(_, workload)| !workload.job.role().is_probe() && !workload.job.is_in_dom0())
        .map(|(workload, _)| PlannedRun {
            workload,
            pass: Pass::Entries,
        })
}
