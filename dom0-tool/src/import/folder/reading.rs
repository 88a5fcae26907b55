//! Parses a run's raw output into metrics, or into the reason why the run failed.

use xptibench_workloads::{Better, Job, Metric};

use crate::dataset::CPU_TIMES;
use crate::store::RunResult;

/// A neighbour guest must be busy for this share of a run. It is below 1 because a neighbour pauses
/// between the rounds of its workload.
const MIN_NEIGHBOUR_BUSY: f64 = 0.9;

/// Returns the reason, if a neighbour guest failed or was idle for too long.
fn neighbour_failure(run: &RunResult) -> Option<String> {
    let mut rounds = run.neighbours.iter().filter_map(|it| it.last.as_ref());
    let failure = rounds.find_map(|round| match round.output.check_status() {
        _ if round.timed_out => Some("a neighbour's workload hung".to_owned()),
        ended => ended.err().map(|error| format!("in a neighbour, {error}")),
    });
    let idlest = run.neighbours.iter().map(|it| it.busy).reduce(f64::min);
    failure.or(idlest.filter(|&busy| busy < MIN_NEIGHBOUR_BUSY).map(|busy| {
        format!(
            "a neighbour was busy for only {:.0}% of the run; give it a longer or heavier workload",
            (busy * 100.0).floor()
        )
    }))
}

/// Returns the user, system and steal time, each as a mean over the guests.
pub fn cpu_times(run: &RunResult) -> Vec<Metric> {
    let per_guest = run
        .outcomes
        .iter()
        .map(|it| Some(it.window().usage.cpu?.seconds()));
    let per_guest = per_guest
        .collect::<Option<Vec<_>>>()
        .filter(|it| !it.is_empty());
    let mean = |per_guest: &[[f64; 3]], at: usize| Metric {
        name: CPU_TIMES[at].into(),
        value: per_guest.iter().map(|times| times[at]).sum::<f64>() / per_guest.len() as f64,
        unit: "s".into(),
        better: Better::Lower,
        informational: true,
    };
    per_guest.map_or_else(Vec::new, |per_guest| {
        [0, 1, 2].map(|at| mean(&per_guest, at)).into()
    })
}

/// Returns the reason, if a benchmark exited normally but its workers did not start in time.
pub fn stall(run: &RunResult, job: &Job) -> Option<String> {
    run.outputs().find_map(|output| match job.read(&output) {
        Err(error @ xptibench_workloads::ReadError::Stalled(_)) => Some(error.to_string()),
        _ => None,
    })
}

/// Returns the reason, if a run did not do its work. A run that was merely too short to give a
/// metric did do its work.
pub fn undone(run: &RunResult, job: &Job) -> Option<String> {
    let is_done = run.lost.is_none()
        && !run.timed_out()
        && neighbour_failure(run).is_none()
        && run.outputs().all(|output| job.check_done(&output).is_ok());
    metrics(run, job).err().filter(|_| !is_done)
}

/// Returns each metric as a mean over the guests, or the reason why the run has no metrics.
pub fn metrics(run: &RunResult, job: &Job) -> Result<Vec<Metric>, String> {
    if let Some(reason) = &run.lost {
        return Err(reason.clone());
    }
    if run.timed_out() {
        return Err("it was still running at its deadline".into());
    }
    let hint = match &run.console {
        Some(console) if console.contains("Out of memory") => {
            "; the guest has run out of memory, so raise `memory`"
        }
        _ => "",
    };
    let per_guest = run
        .outputs()
        .map(|output| job.read(&output).map_err(|error| format!("{error}{hint}")));
    let per_guest: Vec<Vec<Metric>> = per_guest.collect::<Result<_, _>>()?;
    neighbour_failure(run).map_or(Ok(()), Err)?;
    let mean = |metric: &Metric| {
        let value_in =
            |metrics: &Vec<Metric>| Some(metrics.iter().find(|m| m.name == metric.name)?.value);
        let sum: f64 = per_guest.iter().map(value_in).sum::<Option<f64>>()?;
        Some(Metric {
            value: sum / per_guest.len() as f64,
            ..metric.clone()
        })
    };
    let means: Vec<Metric> = per_guest
        .first()
        .ok_or("no guest reported")?
        .iter()
        .filter_map(mean)
        .collect();
    match means
        .first()
        .filter(|primary| !primary.informational && primary.value <= 0.0)
    {
        Some(primary) => Err(format!("its {} is zero, which has no ratio", primary.name)),
        None => Ok(means),
    }
}
