//! Progress on stderr: a bar on a terminal, and plain lines anywhere else.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::bar::Bar;
use super::pace::Pace;
use crate::analysis::{Margin, analyse};
use crate::dataset::Dataset;
use crate::host::Watcher;
use crate::import::{self, folder::reading};
use crate::plan::{Pass, Plan, PlannedRun, Site};
use crate::report::{self, digits};
use crate::store::{BootEnding, BootEvent, Folder, RunResult, State};

/// A long run is first mentioned after one or two of these, and then after each.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Running {
    run: PlannedRun,
    since: Instant,
    mention_at: Instant,
}

pub struct Progress {
    pub tells_of_runs: bool,
    plan: Plan,
    bar: Bar,
    pace: Pace,
    parallel_jobs: usize,
    /// By slot.
    running: BTreeMap<usize, Running>,
    /// The last figure that each boot under way gave, by slot.
    latest: BTreeMap<usize, String>,
    /// The slots that need no more boots.
    settled: usize,
    /// The earliest with a slot pending.
    round: Option<u32>,
}

impl Progress {
    pub fn new(plan: &Plan, state: &State, parallel_jobs: usize) -> Self {
        let progress = Self {
            tells_of_runs: true,
            plan: plan.clone(),
            bar: Bar::new(),
            pace: Pace::new(plan, state, !plan.site.is_lab()),
            parallel_jobs,
            running: BTreeMap::new(),
            latest: BTreeMap::new(),
            settled: plan.slots.len() - state.pending.len(),
            round: None,
        };
        progress.redraw();
        progress
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        self.bar.say(line);
    }

    /// What a boot is doing now, beside the last figure that it gave.
    fn phase(&mut self, slot: usize, phase: &str) {
        let variant = &self.plan.variant_of(slot).name;
        let latest = self.latest.get(&slot).map(|it| format!(" | {it}"));
        let line = format!(
            "boot {}, {variant}: {phase}{}",
            slot + 1,
            latest.unwrap_or_default()
        );
        self.bar.show_boot(slot, &line);
        self.redraw();
    }

    fn end(&mut self, slot: usize) {
        self.running.remove(&slot);
        self.latest.remove(&slot);
        self.bar.end_boot(slot);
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
        self.pace = Pace::new(&self.plan, state, true);
        self.settled = self.plan.slots.len() - state.pending.len();
        self.redraw();
        let round = state
            .pending
            .first()
            .map(|&slot| self.plan.slots[slot].round);
        if std::mem::replace(&mut self.round, round) != Some(1)
            || round <= Some(1)
            || !self.plan.site.is_lab()
            || self.plan.variants.len() < 2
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
        self.pace.finish_runs(slot, index);
        if let Some(&run) = self.plan.slots[slot].runs.get(index) {
            let doing = match run.pass {
                Pass::Repeat(_) => "timing",
                Pass::Counted | Pass::Entries => "tracing",
            };
            let (name, runs) = (
                &self.plan.workloads[run.workload].name,
                self.plan.slots[slot].runs.len(),
            );
            self.phase(slot, &format!("{}/{runs} {doing} {name}", index + 1));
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
        self.pace.finish_runs(slot, run + 1);
        let Some(&run) = self.plan.slots[slot]
            .runs
            .get(run)
            .filter(|_| self.tells_of_runs)
        else {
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
            Ok([first, ..]) => {
                let figure = format!("{name} {} {}", digits(first.value, 4), first.unit);
                self.detail(slot, &figure);
                self.latest.insert(slot, figure);
            }
            Ok([]) => {}
        }
        if let Some(why) = &result.counted.void {
            self.say(&format!(
                "warning: {}",
                self.about(slot, &format!("{name} has no switch rate: {why}"))
            ));
        }
    }

    pub fn died(&mut self, slot: usize, reason: &str) {
        self.end(slot);
        self.say(&format!(
            "warning: {}",
            self.about(slot, &format!("the boot failed: {reason}"))
        ));
    }

    pub fn gave_up(&mut self, slot: usize) {
        self.say(&format!("warning: {}", self.about(slot, "given up")));
    }

    fn redraw(&self) {
        let (done, all) = (self.settled, self.plan.slots.len());
        self.bar.show_whole(
            self.pace.share_done(&self.plan, Timestamp::now()),
            format!("{done} of {all} boots done, {}", self.time_left()),
        );
    }

    fn time_left(&self) -> String {
        let left = self
            .pace
            .time_left(&self.plan, self.parallel_jobs, Timestamp::now());
        format!("about {} left", roughly(left))
    }
}

impl Watcher for Progress {
    fn booting(&mut self, slot: usize) {
        self.end(slot);
        self.pace.begin(slot, Timestamp::now());
        self.phase(slot, "booting");
        match self.plan.site {
            Site::Lab(_) => self.detail(slot, "booting"),
            _ => self.say(&format!(
                "Rebooting into {}",
                self.plan.variant_of(slot).name
            )),
        }
    }

    fn step(&mut self, slot: usize, step: &BootEvent) {
        match step {
            BootEvent::Started { .. } => self.phase(slot, "verifying the boot"),
            BootEvent::GuestUp { .. } => self.phase(slot, "preparing to measure"),
            BootEvent::Verified { host } => {
                self.phase(slot, "verified; starting guests");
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
            BootEvent::RunStarted { run } => self.run_started(slot, *run),
            BootEvent::RunFinished { run, result } => self.run_finished(slot, *run, result),
            BootEvent::Ended {
                ending: BootEnding::Complete,
            } => {
                self.end(slot);
                self.pace.complete(&self.plan, slot, Timestamp::now());
                self.settled += 1;
                let left = (self.settled < self.plan.slots.len())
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
        if !self.bar.is_hidden() {
            self.redraw();
        }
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
        progress.step(0, &BootEvent::RunStarted { run: 1 });
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        let mentions = [30, 121, 150, 182].map(|seconds| progress.overdue(after(seconds)));
        assert_eq!(mentions.each_ref().map(Vec::len), [0, 1, 0, 1]);
        assert!(
            mentions[1][0].contains("hackbench is still running after 3 min"),
            "{mentions:?}"
        );
        progress.step(
            0,
            &BootEvent::RunFinished {
                run: 1,
                result: Box::default(),
            },
        );
        assert!(progress.overdue(after(1000)).is_empty());
    }
}
