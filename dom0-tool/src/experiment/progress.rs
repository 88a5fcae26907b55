//! Progress on stderr: a bar on a terminal, and plain lines anywhere else.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::analysis::{Margin, analyse};
use crate::dataset::Dataset;
use crate::host::Watcher;
use crate::import::{self, folder::reading};
use crate::plan::{Pass, Plan, Run, Site};
use crate::report::{self, digits};
use crate::store::{Ending, Folder, RunResult, State, Step};
use crate::sys::say;

/// A long run is first mentioned after one or two of these, and then after each.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Running {
    run: Run,
    since: Instant,
    mention_at: Instant,
}

pub struct Progress {
    plan: Plan,
    bar: ProgressBar,
    began: Instant,
    /// The estimated work that each slot has left.
    left: Vec<Duration>,
    /// The estimated work done since `began`.
    done: Duration,
    lanes: usize,
    /// By slot.
    running: BTreeMap<usize, Running>,
    /// The earliest with a slot pending.
    round: Option<u32>,
}

impl Progress {
    pub fn new(plan: &Plan, state: &State, lanes: usize) -> Self {
        let mut left = vec![Duration::ZERO; plan.slots.len()];
        for &slot in &state.pending {
            left[slot] = plan.boot_time(slot);
        }
        let style = ProgressStyle::with_template("[{bar:30}] {percent:>3}% {wide_msg}");
        let bar = ProgressBar::new(1000).with_style(
            style
                .unwrap_or(ProgressStyle::default_bar())
                .progress_chars("=> "),
        );
        let progress = Self {
            plan: plan.clone(),
            bar,
            began: Instant::now(),
            left,
            done: Duration::ZERO,
            lanes,
            running: BTreeMap::new(),
            round: None,
        };
        progress.redraw();
        progress
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        self.bar.suspend(|| say!("{line}"));
    }

    fn about(&self, slot: usize, news: &str) -> String {
        let (round, rounds) = (self.plan.slots[slot].round, self.plan.rounds());
        format!(
            "round {round}/{rounds}, {}: {news}",
            self.plan.variant_of(slot).name
        )
    }

    /// A line that the bar stands in for.
    fn detail(&self, slot: usize, news: &str) {
        if self.bar.is_hidden() {
            self.say(&self.about(slot, news));
        }
    }

    /// Shows the slowdowns so far, once every variant has had one boot and more are to come.
    pub fn between_steps(&mut self, folder: &Folder, state: &State) {
        let round = state
            .pending
            .first()
            .map(|&slot| self.plan.slots[slot].round);
        if std::mem::replace(&mut self.round, round) != Some(1)
            || round <= Some(1)
            || !self.plan.site.is_lab()
        {
            return;
        }
        self.say(&match import::folder::dataset(folder) {
            Ok(dataset) => format!("\n{}", interim_table(&dataset)),
            Err(error) => format!("warning: {error:#}"),
        });
    }

    /// A line for each run that has gone on far beyond its estimate since it was last mentioned.
    fn overdue(&mut self, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for (slot, running) in self.running.clone() {
            if now < running.mention_at {
                continue;
            }
            let workload = &self.plan.workloads[running.run.workload];
            lines.push(self.about(slot, &format!(
                "{} is still running after {}. If it hangs, it is ended at its deadline, {} s on the lab's clock, which runs far behind this one",
                workload.name,
                roughly(now - running.since),
                workload.job.deadline(self.plan.pcpus).as_secs()
            )));
            self.running.insert(
                slot,
                Running {
                    mention_at: now + PATIENCE,
                    ..running
                },
            );
        }
        lines
    }

    fn run_started(&mut self, slot: usize, index: usize) {
        if index == 0 {
            self.advance(slot, self.plan.start_up_time());
        }
        if let Some(&run) = self.plan.slots[slot].runs.get(index) {
            let since = Instant::now();
            let mention_at =
                since + (3 * self.plan.run_time(slot, run)).clamp(PATIENCE, 2 * PATIENCE);
            self.running.insert(
                slot,
                Running {
                    run,
                    since,
                    mention_at,
                },
            );
        }
    }

    fn run_finished(&mut self, slot: usize, run: usize, result: &RunResult) {
        self.running.remove(&slot);
        let Some(&run) = self.plan.slots[slot].runs.get(run) else {
            return;
        };
        let workload = &self.plan.workloads[run.workload];
        let name = &workload.name;
        if let Some(why) = &result.first_try {
            self.say(&self.about(slot, &format!("{name} was run again, since {why}")));
        }
        let job = self.plan.job_of(run);
        match reading::metrics(result, &job).as_deref() {
            _ if run.pass == Pass::Counted && reading::undone(result, &job).is_none() => {
                self.detail(slot, &format!("{name} counted"));
            }
            Err(why) => self.say(&format!(
                "warning: {}",
                self.about(slot, &format!("{name} failed: {why}"))
            )),
            Ok(_) if run.pass == Pass::Entries => self.detail(slot, &format!("{name} traced")),
            Ok([first, ..]) => self.detail(
                slot,
                &format!("{name} {} {}", digits(first.value, 4), first.unit),
            ),
            Ok([]) => {}
        }
        if let Some(why) = &result.counted.void {
            self.say(&format!(
                "warning: {}",
                self.about(slot, &format!("{name} has no switch rate: {why}"))
            ));
        }
        self.advance(slot, self.plan.run_time(slot, run));
    }

    pub fn died(&mut self, slot: usize, reason: &str) {
        self.running.remove(&slot);
        self.say(&format!(
            "warning: {}",
            self.about(slot, &format!("the boot failed: {reason}"))
        ));
        self.left[slot] = self.plan.boot_time(slot);
    }

    pub fn gave_up(&mut self, slot: usize) {
        self.say(&format!("warning: {}", self.about(slot, "given up")));
        self.left[slot] = Duration::ZERO;
    }

    fn advance(&mut self, slot: usize, work: Duration) {
        self.left[slot] = self.left[slot].saturating_sub(work);
        self.done += work;
        self.redraw();
    }

    fn redraw(&self) {
        let all = self.done + self.left.iter().sum::<Duration>();
        self.bar
            .set_position((self.done.as_millis() * 1000 / all.as_millis().max(1)) as u64);
        self.bar.set_message(self.time_left());
    }

    /// The plan's estimate at first; then, in the lab, the pace seen so far.
    fn time_left(&self) -> String {
        let work: Duration = self.left.iter().sum();
        let open = self.left.iter().filter(|left| !left.is_zero()).count();
        let lanes = self.lanes.min(open).max(1) as u32;
        let sees_whole_boots = self.plan.site.is_lab();
        let left = match self.done {
            done if sees_whole_boots && done >= self.plan.start_up_time() * lanes => {
                work.mul_f64(self.began.elapsed().div_duration_f64(done))
            }
            _ => work / lanes,
        };
        format!("about {} left", roughly(left))
    }
}

impl Watcher for Progress {
    fn booting(&mut self, slot: usize) {
        self.running.remove(&slot);
        match self.plan.site {
            Site::Lab(_) => self.detail(slot, "booting"),
            _ => self.say(&format!(
                "Rebooting into {}",
                self.plan.variant_of(slot).name
            )),
        }
    }

    fn step(&mut self, slot: usize, step: &Step) {
        match step {
            Step::Verified { host } => {
                let xen = host.xen.as_ref().map(|xen| {
                    let xpti = xen
                        .xpti
                        .map(|xpti| format!(", XPTI {xpti}"))
                        .unwrap_or_default();
                    format!("Xen {}, {}{xpti}", xen.version, xen.scheduler)
                });
                self.detail(
                    slot,
                    &format!(
                        "verified {}",
                        xen.unwrap_or(format!("Linux {}", host.kernel))
                    ),
                );
            }
            Step::RunStarted { run } => self.run_started(slot, *run),
            Step::RunFinished { run, result } => self.run_finished(slot, *run, result),
            Step::Ended {
                ending: Ending::Complete,
            } => {
                self.advance(slot, self.left[slot]);
                let left = self
                    .left
                    .iter()
                    .any(|left| !left.is_zero())
                    .then(|| format!("; {}", self.time_left()));
                self.say(&self.about(slot, &format!("done{}", left.unwrap_or_default())));
            }
            _ => {}
        }
    }

    fn tick(&mut self) {
        for line in self.overdue(Instant::now()) {
            self.say(&line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The slowdowns so far, or why there are none.
pub fn interim_table(dataset: &Dataset) -> String {
    match analyse(dataset, Margin::default()) {
        Ok(analysis) => report::interim_table(&analysis),
        Err(refusal) => format!("No interim table: {refusal}\n"),
    }
}

pub fn roughly(time: Duration) -> String {
    match time.as_secs().div_ceil(60).max(1) {
        minutes @ ..120 => format!("{minutes} min"),
        minutes => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_goes_on_and_on_is_mentioned_each_minute_until_it_ends() {
        let mut progress = Progress::new(&crate::plan::tests::plan(""), &State::default(), 1);
        progress.step(0, &Step::RunStarted { run: 1 });
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        let mentions = [30, 121, 150, 182].map(|seconds| progress.overdue(after(seconds)));
        assert_eq!(mentions.each_ref().map(Vec::len), [0, 1, 0, 1]);
        assert!(
            mentions[1][0].contains("hackbench is still running after 3 min"),
            "{mentions:?}"
        );
        progress.step(
            0,
            &Step::RunFinished {
                run: 1,
                result: Box::default(),
            },
        );
        assert!(progress.overdue(after(1000)).is_empty());
    }
}
