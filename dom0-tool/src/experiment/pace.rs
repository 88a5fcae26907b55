//! How much of a plan is left, and how long that will take. The bar and `status` both ask here.

use std::time::Duration;

use jiff::Timestamp;

use crate::host::lab::speed;
use crate::plan::Plan;
use crate::store::State;

/// A start-up that outlasts its estimate stays at this share of it.
const NEARLY: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Waiting,
    /// `runs` have finished; `None` until the guests are ready.
    UnderWay {
        since: Timestamp,
        runs: Option<usize>,
    },
    Settled,
}

pub struct Pace {
    /// By slot.
    slots: Vec<Standing>,
    /// What the lab's complete boots took, and what the plan estimated for them.
    took: Duration,
    estimated: Duration,
    /// This machine's slowness in earlier runs, which holds until a boot is complete.
    usual: f64,
}

fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

impl Pace {
    /// An open attempt is under way only if the plan `is_running`.
    pub fn new(plan: &Plan, state: &State, is_running: bool) -> Self {
        let mut pace = Self {
            slots: vec![Standing::Settled; plan.slots.len()],
            took: Duration::ZERO,
            estimated: Duration::ZERO,
            usual: speed::slowness(plan),
        };
        for &slot in &state.pending {
            pace.slots[slot] = Standing::Waiting;
        }
        for attempt in &state.attempts {
            let (slot, journal) = (attempt.slot, &attempt.journal);
            match (attempt.began, attempt.completed) {
                (Some(began), Some(ended)) => pace.learn(plan, slot, between(began, ended)),
                (Some(since), None) if is_running && attempt.is_open() => {
                    let runs = journal.reached_a_workload.then_some(journal.finished_runs);
                    pace.slots[slot] = Standing::UnderWay { since, runs };
                }
                _ => {}
            }
        }
        pace
    }

    /// A real host's clock may be set during a reboot, and by hand a boot is recorded only once it is up.
    fn learn(&mut self, plan: &Plan, slot: usize, took: Duration) {
        if plan.site.is_lab() {
            self.took += took;
            self.estimated += plan.boot_time(slot);
        }
    }

    pub fn begin(&mut self, slot: usize, since: Timestamp) {
        self.slots[slot] = Standing::UnderWay { since, runs: None };
    }

    pub fn finish_runs(&mut self, slot: usize, count: usize) {
        if let Standing::UnderWay { runs, .. } = &mut self.slots[slot] {
            *runs = Some(count).max(*runs);
        }
    }

    pub fn complete(&mut self, plan: &Plan, slot: usize, now: Timestamp) {
        let was = std::mem::replace(&mut self.slots[slot], Standing::Settled);
        if let Standing::UnderWay { since, .. } = was {
            self.learn(plan, slot, between(since, now));
        }
    }

    /// Real time for each second that the plan estimated.
    fn slowness(&self) -> f64 {
        match self.estimated.is_zero() || self.took.is_zero() {
            true => self.usual,
            false => self.took.div_duration_f64(self.estimated),
        }
    }

    /// In the plan's estimate.
    fn work_left(&self, plan: &Plan, slot: usize, now: Timestamp) -> Duration {
        match self.slots[slot] {
            Standing::Waiting => plan.boot_time(slot),
            Standing::Settled => Duration::ZERO,
            Standing::UnderWay { since, runs: None } => {
                let done = between(since, now).div_f64(self.slowness());
                plan.boot_time(slot) - done.min(plan.start_up_time().mul_f64(NEARLY))
            }
            Standing::UnderWay {
                runs: Some(runs), ..
            } => {
                let rest = plan.slots[slot].runs.iter().skip(runs);
                rest.map(|&run| plan.run_time(slot, run)).sum()
            }
        }
    }

    /// From 0 to 1.
    pub fn share_done(&self, plan: &Plan, now: Timestamp) -> f64 {
        let slots = 0..self.slots.len();
        let all: Duration = slots.clone().map(|slot| plan.boot_time(slot)).sum();
        let left: Duration = slots.map(|slot| self.work_left(plan, slot, now)).sum();
        1.0 - left.as_secs_f64() / all.as_secs_f64().max(1.0)
    }

    /// With `lanes` boots at once, each waiting one taking the first lane that falls free.
    pub fn time_left(&self, plan: &Plan, parallel_jobs: usize, now: Timestamp) -> Duration {
        let mut busy = vec![Duration::ZERO; parallel_jobs.max(1)];
        let mut order: Vec<_> = (0..self.slots.len()).collect();
        order.sort_by_key(|&slot| self.slots[slot] == Standing::Waiting);
        for slot in order {
            if let Some(lane) = busy.iter_mut().min() {
                *lane += self.work_left(plan, slot, now);
            }
        }
        let last = busy.into_iter().max().unwrap_or_default();
        last.mul_f64(self.slowness())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh() -> (Plan, Pace, Timestamp) {
        let mut plan = crate::plan::tests::plan("");
        plan.site = crate::plan::Site::Lab(crate::plan::Lab {
            clock: crate::dataset::Clock::Wall,
            cpu: crate::plan::CpuModel::Haswell,
            pcpus: 1,
            threads: 1,
        });
        let state = State {
            pending: (0..plan.slots.len()).collect(),
            ..State::default()
        };
        let mut pace = Pace::new(&plan, &state, true);
        pace.usual = 1.0;
        (plan, pace, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn it_moves_during_start_up_but_never_beyond_it() {
        let (plan, mut pace, start) = fresh();
        pace.begin(0, start);
        let at = |seconds| pace.share_done(&plan, start + Duration::from_secs(seconds));
        let shares = [0, 1, 2, 100_000].map(at);
        pace.finish_runs(0, 0);
        let ready = pace.share_done(&plan, start);
        assert_eq!(shares[0], 0.0);
        assert!(shares.is_sorted_by(|a, b| a < b) && shares[3] < ready);
    }

    #[test]
    fn a_boot_that_took_twice_its_estimate_doubles_the_rest() {
        let (plan, mut pace, start) = fresh();
        pace.begin(0, start);
        pace.complete(&plan, 0, start + 2 * plan.boot_time(0));
        let rest: Duration = (1..plan.slots.len()).map(|it| plan.boot_time(it)).sum();
        let left = pace.time_left(&plan, 1, start);
        assert!(
            left.abs_diff(2 * rest) < Duration::from_millis(1),
            "{left:?}"
        );
    }
}
