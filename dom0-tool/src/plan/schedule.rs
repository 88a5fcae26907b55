//! Puts a matrix's boots and runs in order.
//!
//! Each round boots every variant once, in shuffled order, so that drift in the host falls on all
//! variants alike. Each repeat shuffles the workloads, so that none always follows another.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::{Counters, FORMAT, GuestType, Matrix, Pass, Plan, Run, Site, Slot};

/// With all of these in a matrix, costs can be put on entries to Xen, so those are counted.
const COST_PROBES: [&str; 5] = [
    "probe-cpu",
    "probe-syscall",
    "probe-fault",
    "probe-pipe-same",
    "probe-pipe-cross",
];

impl Plan {
    pub fn new(matrix: Matrix, site: Site, host: String, pcpus: u32) -> Self {
        let seed = matrix.seed.unwrap_or_else(rand::random);
        Self {
            format: FORMAT,
            id: format!("{:06x}", rand::random::<u32>() >> 8),
            created: jiff::Timestamp::now(),
            tool_version: env!("CARGO_PKG_VERSION").into(),
            seed,
            emulated: matches!(site, Site::Lab(_)),
            site,
            host,
            pcpus,
            slots: slots(&matrix, seed),
            baseline: matrix.baseline,
            repeats: matrix.repeats,
            counters: matrix.counters,
            keep_traces: false,
            allow_domains: false,
            usual_build: None,
            packages: Default::default(),
            workloads: matrix.workloads,
            variants: matrix.variants,
        }
    }
}

fn slots(matrix: &Matrix, seed: u32) -> Vec<Slot> {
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
            // No other guest's system calls and faults enter Xen.
            if matrix.variants[variant].guest.kind == GuestType::Pv {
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

impl Matrix {
    pub fn counts_entries(&self) -> bool {
        let has = |probe: &&str| {
            self.workloads
                .iter()
                .any(|workload| workload.name == *probe)
        };
        self.counters == Counters::Trace && !self.is_plain_linux() && COST_PROBES.iter().all(has)
    }
}

fn entry_passes(matrix: &Matrix) -> impl Iterator<Item = Run> {
    let wanted = matrix.counts_entries();
    let workloads = matrix.workloads.iter().enumerate();
    workloads
        .filter(move |(_, workload)| wanted && !workload.name.starts_with("probe-"))
        .map(|(workload, _)| Run {
            workload,
            pass: Pass::Entries,
        })
}
