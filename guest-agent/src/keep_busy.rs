//! Generates a neighbour guest's load. It repeats one task, and records when the guest was idle.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use xptibench_workloads::{Moment, Usage};

use crate::execute::{cancel, execute};
use crate::protocol::{Load, Outcome, Task};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// A sample with fewer CPU ticks than this is idle. One busy vCPU has ten ticks in a sample, and
/// the sampling itself may cost one.
const LEAST_TICKS: u64 = 2;
/// The load has started once this many consecutive samples are busy.
const BUSY_SAMPLES: u32 = 2;
/// `start` stops waiting after this many samples. The recorded idle time then fails the run.
const MOST_START_SAMPLES: u32 = 300;

pub struct BusyLoop {
    stop: Arc<AtomicBool>,
    rounds: JoinHandle<io::Result<(Option<Outcome>, Option<Moment>)>>,
    idle: JoinHandle<Vec<[Moment; 2]>>,
    began: Moment,
}

impl BusyLoop {
    /// Starts the load. Returns once the guest is busy, the task has failed, or the wait has timed
    /// out.
    pub fn start(task: Task) -> Self {
        let (stop, began) = (Arc::<AtomicBool>::default(), Moment::now());
        let (up, is_up) = mpsc::channel();
        let [for_rounds, for_samples] = [(); 2].map(|()| (Arc::clone(&stop), up.clone()));
        let busy = Self {
            rounds: thread::spawn(move || {
                let ended = repeat(&task, &for_rounds.0);
                let _ = for_rounds.1.send(());
                ended
            }),
            idle: thread::spawn(move || sample(&for_samples.0, &for_samples.1)),
            stop,
            began,
        };
        let _ = is_up.recv();
        busy
    }

    pub fn stop(self) -> io::Result<Load> {
        let now = Moment::now();
        self.stop.store(true, SeqCst);
        // Cancel repeatedly, because a new round may be just about to start.
        while !self.rounds.is_finished() {
            cancel();
            thread::sleep(Duration::from_millis(10));
        }
        let lost = |_| io::Error::other("a thread of the agent died");
        let (last, failed_at) = self.rounds.join().map_err(lost)??;
        Ok(Load {
            ran: [self.began, failed_at.unwrap_or(now)],
            idle: self.idle.join().map_err(lost)?,
            last,
        })
    }
}

/// Repeats the task until `stop` is set or a round fails. Returns the last round that was not
/// cancelled, and its end time if it failed.
fn repeat(task: &Task, stop: &AtomicBool) -> io::Result<(Option<Outcome>, Option<Moment>)> {
    let mut last = None;
    loop {
        let round = execute(task)?;
        if stop.load(SeqCst) {
            return Ok((last, None));
        }
        if round.output.status != Some(0) {
            let end = round.end;
            return Ok((Some(round), Some(end)));
        }
        last = Some(round);
    }
}

/// Samples CPU usage until `stop` is set, and returns the idle intervals. Steal time counts as
/// busy.
fn sample(stop: &AtomicBool, up: &mpsc::Sender<()>) -> Vec<[Moment; 2]> {
    let (mut idle, mut busy_in_a_row) = (Vec::<[Moment; 2]>::new(), 0);
    let mut before = (Moment::now(), Usage::now());
    for taken in 1.. {
        thread::sleep(SAMPLE_INTERVAL);
        if stop.load(SeqCst) {
            break;
        }
        let now = (Moment::now(), Usage::now());
        let used = now.1.since(before.1).cpu.unwrap_or_default();
        busy_in_a_row += 1;
        if used.user + used.system + used.steal < LEAST_TICKS {
            busy_in_a_row = 0;
            match idle.last_mut().filter(|last| last[1] == before.0) {
                Some(last) => last[1] = now.0,
                None => idle.push([before.0, now.0]),
            }
        }
        if busy_in_a_row == BUSY_SAMPLES || taken == MOST_START_SAMPLES {
            // `start` waits only for the first message, so a later one may fail.
            let _ = up.send(());
        }
        before = now;
    }
    idle
}
