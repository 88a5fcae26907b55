//! What became of each vCPU, and sums of that.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::Loads;
use super::histogram::Histogram;
use crate::trace::record::Runstate;
use crate::trace::{Detail, Mhz, Source, Vcpu, Waits, Warning};

#[derive(Default)]
pub(in crate::trace) struct Life {
    pub(super) migrations: u64,
    pub(super) loads: Loads,
    /// By `Runstate`. Wide enough for any time stamps at all.
    pub(super) cycles: [u128; 4],
    pub(super) waits: Histogram,
}

impl Life {
    pub fn detail(&self, source: Source, cpu_mhz: Option<Mhz>) -> Detail {
        let seconds = |state: Runstate| Some(cpu_mhz?.seconds(self.cycles[state as usize] as f64));
        Detail {
            migrations: self.migrations,
            running_seconds: seconds(Runstate::Running),
            runnable_seconds: seconds(Runstate::Runnable),
            blocked_seconds: seconds(Runstate::Blocked),
            offline_seconds: seconds(Runstate::Offline).filter(|_| source == Source::Runstates),
            wait_us: cpu_mhz.and_then(|mhz| self.waits(mhz)),
        }
    }

    fn waits(&self, mhz: Mhz) -> Option<Waits> {
        let quantile = |permille| Some(mhz.microseconds(self.waits.quantile(permille)? as f64));
        Some(Waits {
            count: self.waits.count(),
            p50: quantile(500)?,
            p90: quantile(900)?,
            p99: quantile(990)?,
            p999: quantile(999)?,
            max: quantile(1000)?,
        })
    }
}

impl AddAssign<&Self> for Life {
    fn add_assign(&mut self, other: &Self) {
        self.migrations += other.migrations;
        self.loads.full += other.loads.full;
        self.loads.lazy += other.loads.lazy;
        self.cycles = std::array::from_fn(|state| self.cycles[state] + other.cycles[state]);
        self.waits.merge(&other.waits);
    }
}

impl Detail {
    /// An idle vCPU is runnable whenever its pCPU is busy, which says nothing.
    pub(in crate::trace) fn of_idle(self) -> Self {
        Self {
            runnable_seconds: None,
            blocked_seconds: None,
            offline_seconds: None,
            ..self
        }
    }
}

pub(in crate::trace) struct Lives {
    pub vcpus: BTreeMap<Vcpu, Life>,
    pub source: Source,
    pub(super) core_scheduling: bool,
    pub(super) contradictions: u64,
    pub out_of_order: bool,
}

impl Lives {
    /// The sum over every domain but the idle one.
    pub fn guests(&self) -> Life {
        self.sum(|vcpu| !vcpu.is_idle())
    }

    /// The sum over every vCPU.
    pub fn all(&self) -> Life {
        self.sum(|_| true)
    }

    fn sum(&self, wanted: impl Fn(Vcpu) -> bool) -> Life {
        let mut sum = Life::default();
        for (_, life) in self.vcpus.iter().filter(|(vcpu, _)| wanted(**vcpu)) {
            sum += life;
        }
        sum
    }

    /// Nothing under core scheduling, where a record does not say which pCPU it is about.
    pub fn loads(&self, life: &Life) -> Option<Loads> {
        (!self.core_scheduling && !self.out_of_order).then_some(life.loads)
    }

    pub fn warning(&self) -> Option<Warning> {
        match self.contradictions {
            _ if self.out_of_order => Some(Warning::OutOfOrder),
            0 => None,
            records => Some(Warning::Contradictions(records)),
        }
    }
}
