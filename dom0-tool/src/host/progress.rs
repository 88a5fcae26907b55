//! Progress on stderr: a bar on a terminal, and plain lines anywhere else.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::plan::{Pass, Plan};
use crate::report::digits;
use crate::store::{Ending, RunResult, State, Step};

pub struct Progress {
    plan: Plan,
    bar: ProgressBar,
    began: Instant,
    /// The estimated work that each slot has left.
    left: Vec<Duration>,
    /// The estimated work done since `began`.
    done: Duration,
}

impl Progress {
    pub fn new(plan: &Plan, state: &State) -> Self {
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
        };
        progress.redraw();
        progress
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        // A closed stderr is no reason to stop measuring.
        self.bar
            .suspend(|| drop(writeln!(std::io::stderr(), "{line}")));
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

    pub fn booting(&self, slot: usize) {
        self.detail(slot, "booting");
    }

    pub fn step(&mut self, slot: usize, step: &Step) {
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
            Step::RunStarted { run: 0 } => self.advance(slot, self.plan.start_up_time()),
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

    fn run_finished(&mut self, slot: usize, run: usize, result: &RunResult) {
        let Some(&run) = self.plan.slots[slot].runs.get(run) else {
            return;
        };
        let workload = &self.plan.workloads[run.workload];
        let name = &workload.name;
        if let Some(why) = &result.first_try {
            self.say(&self.about(slot, &format!("{name} was run again, since {why}")));
        }
        match crate::import::folder::reading::metrics(result, &workload.job).as_deref() {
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
        let lanes = self.plan.side_by_side().min(open).max(1) as u32;
        let sees_whole_boots = matches!(self.plan.site, crate::plan::Site::Lab(_));
        let left = match self.done {
            done if sees_whole_boots && done >= self.plan.start_up_time() * lanes => {
                work.mul_f64(self.began.elapsed().div_duration_f64(done))
            }
            _ => work / lanes,
        };
        format!("about {} left", roughly(left))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub fn roughly(time: Duration) -> String {
    match time.as_secs().div_ceil(60).max(1) {
        minutes @ ..120 => format!("{minutes} min"),
        minutes => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}
