//! A neighbour's load: one task, over and over, with a record of when the guest was idle.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use xptibench_workloads::{Moment, Usage};

use crate::execute::{cancel, execute};
use crate::protocol::{Load, Outcome, Task};

const SAMPLE: Duration = Duration::from_millis(100);
/// Of the ten that one busy vCPU has in a sample. Sampling itself may be charged one.
const LEAST_TICKS: u64 = 2;
/// So many samples in a row show that the load is up.
const LEAD_IN: u32 = 2;
/// A load that is not up by then is left to fail its run.
const MOST_LEAD_IN: u32 = 300;

pub struct Busy {
    stop: Arc<AtomicBool>,
    rounds: JoinHandle<io::Result<(Option<Outcome>, Option<Moment>)>>,
    idle: JoinHandle<Vec<[Moment; 2]>>,
    began: Moment,
}

impl Busy {
    /// Returns once the guest is busy, or plainly will not be.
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
        // A round may be just about to start.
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

/// Gives the last round that ended by itself, and when that was if it failed.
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

/// Time that a vCPU spent waiting for a pCPU counts as busy.
fn sample(stop: &AtomicBool, up: &mpsc::Sender<()>) -> Vec<[Moment; 2]> {
    let (mut idle, mut busy_in_a_row) = (Vec::<[Moment; 2]>::new(), 0);
    let mut before = (Moment::now(), Usage::now());
    for taken in 1.. {
        thread::sleep(SAMPLE);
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
        if busy_in_a_row == LEAD_IN || taken == MOST_LEAD_IN {
            // Only the first is waited for.
            let _ = up.send(());
        }
        before = now;
    }
    idle
}
