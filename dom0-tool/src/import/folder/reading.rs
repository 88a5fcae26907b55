//! What a run's raw output says.

use xptibench_workloads::{Job, Metric};

use crate::store::RunResult;

/// The reason, if a benchmark that ended well had not got its workers going in time.
pub fn stall(run: &RunResult, job: &Job) -> Option<String> {
    run.outputs().find_map(|output| match job.read(&output) {
        Err(error @ xptibench_workloads::ReadError::Stalled(_)) => Some(error.to_string()),
        _ => None,
    })
}

/// Why a run did not do its work. One that was only too short for a figure did.
pub fn undone(run: &RunResult, job: &Job) -> Option<String> {
    let is_done = run.lost.is_none()
        && !run.timed_out()
        && run.outputs().all(|output| job.check_done(&output).is_ok());
    metrics(run, job).err().filter(|_| !is_done)
}

/// The mean over the guests, or why the run gives no number.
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
    let each = run
        .outputs()
        .map(|output| job.read(&output).map_err(|error| format!("{error}{hint}")));
    let each: Vec<Vec<Metric>> = each.collect::<Result<_, _>>()?;
    let mean = |metric: &Metric| {
        let value_in =
            |metrics: &Vec<Metric>| Some(metrics.iter().find(|m| m.name == metric.name)?.value);
        let sum: f64 = each.iter().map(value_in).sum::<Option<f64>>()?;
        Some(Metric {
            value: sum / each.len() as f64,
            ..metric.clone()
        })
    };
    let means: Vec<Metric> = each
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
