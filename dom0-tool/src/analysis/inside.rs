//! Breaks down one variant's cost in one workload by instruction address.

use std::collections::BTreeMap;

use super::Cell;
use super::stats::mean;
use crate::profile::{Activity, CostMetric, Layer, Line, PerMetric};

/// The cost of each executed address, for the functions whose addresses were read.
pub struct Inside<'a> {
    /// The mean units of work in a run.
    pub work: f64,
    pub spots: BTreeMap<Spot<'a>, Count<'a>>,
}

/// An address as a symbol and an offset, which stay the same between boots even with KASLR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot<'a> {
    pub layer: Layer,
    /// The symbol's name, including a compiler's clone suffix such as `.isra.0`.
    pub symbol: &'a str,
    pub offset: u64,
}

pub struct Count<'a> {
    /// The cost for each unit of work, as a mean over boots.
    pub cost: PerMetric,
    /// The virtual address in the first run that executed it.
    pub address: u64,
    pub line: Option<&'a Line>,
    pub activity: Activity,
}

impl<'a> Inside<'a> {
    /// Returns `None` if no run in the cell has a profile.
    pub fn new(cell: &Cell<'a>) -> Option<Self> {
        let boots = cell.boots().map(|boot| boot.profiles());
        let boots: Vec<_> = boots.filter(|profiles| !profiles.is_empty()).collect();
        let mut spots = BTreeMap::new();
        for (profile, repeats) in boots
            .iter()
            .flat_map(|boot| boot.iter().map(|&profile| (profile, boot.len())))
        {
            let divisor = profile.work * (repeats * boots.len()) as f64;
            for function in &profile.counts.functions {
                for at in &function.addresses {
                    let spot = Spot {
                        layer: function.layer,
                        symbol: &function.name,
                        offset: at.address.saturating_sub(function.start),
                    };
                    let count = spots.entry(spot).or_insert(Count {
                        cost: PerMetric::default(),
                        address: at.address,
                        line: at.line.as_ref(),
                        activity: function.activity,
                    });
                    for metric in CostMetric::ALL {
                        count.cost[metric] += at.cost[metric] / divisor;
                    }
                }
            }
        }
        Some(Self {
            work: mean(boots.iter().flatten().map(|profile| profile.work))?,
            spots,
        })
    }
}
