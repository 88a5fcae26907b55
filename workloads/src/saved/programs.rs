//! For each program: how it is known, where its runs start, and what its workloads are called.

use super::runs::{self, Mark, bare, by_marks, by_phrases, is_fio_version};
use super::{Program, Test};
use crate::reading::{cells, count_before, lines};
use crate::tools::{lmbench, perf, perf_bench, redis};
use crate::{Metric, ReadError};

pub static PROGRAMS: [Program; 14] = [
    Program {
        tool: "ab",
        is_sign: |line| line.starts_with("This is ApacheBench") || line.ends_with("[#/sec] (mean)"),
        starts: |all| by_phrases(all, &["This is ApacheBench", "Server Software:", "[#/sec]"]),
        setting: |line| labelled(line, &["Document Path", "Concurrency Level"]),
        tests: |_, metrics| whole("ab", metrics),
    },
    Program {
        tool: "dbench",
        is_sign: |line| line.starts_with("dbench version") || is_dbench_end(line),
        starts: |all| {
            by_marks(all, |line| match line.contains("dbench version") {
                true => Some((0, "")),
                false => is_dbench_end(bare(line)).then_some((1, "")),
            })
        },
        setting: |line| {
            let clients = count_before(line, "procs").filter(|_| is_dbench_end(line))?;
            Some(format!("{clients} clients"))
        },
        tests: |_, metrics| whole("dbench", metrics),
    },
    Program {
        tool: "fio",
        is_sign: |line| {
            is_fio_version(line) || line.contains("\"fio version\"") || line.contains(": (groupid=")
        },
        starts: runs::fio,
        setting: fio_setting,
        tests: |_, metrics| by_prefix("fio", metrics.into_iter().map(Metric::in_milliseconds)),
    },
    Program {
        tool: "hackbench",
        is_sign: |line| hackbench_mark(line).is_some(),
        starts: |all| by_marks(all, |line| hackbench_mark(bare(line))),
        setting: |line| match hackbench_mark(line) {
            Some((0, _)) => {
                let mode = line.split(' ').nth(2).filter(|_| line.contains(" mode "));
                let tasks = count_before(line, "tasks")?;
                Some(format!("{tasks} {}", mode.map_or("tasks", hackbench_tasks)))
            }
            _ => Some(line.strip_prefix("Each sender will pass ")?.to_owned()),
        },
        tests: |_, metrics| whole("hackbench", metrics),
    },
    Program {
        tool: "lmbench",
        is_sign: |line| {
            let is_result = lmbench::raw::subject(line).is_some();
            is_result || (line.starts_with("Host") && lmbench::summary::is_in(line))
        },
        starts: |all| {
            by_marks(all, |line| match line.contains("[lmbench") {
                true => Some((0, "")),
                false => Some((1, lmbench::raw::subject(bare(line))?)),
            })
        },
        setting: |_| None,
        tests: |_, metrics| Ok(lmbench_tests(metrics)),
    },
    Program {
        tool: "oha",
        is_sign: |line| line.contains("\"latencyPercentiles\""),
        starts: |all| by_marks(all, |line| line.starts_with('{').then_some((0, ""))),
        setting: |_| None,
        tests: |_, metrics| whole("oha", metrics),
    },
    Program {
        tool: "perf-bench",
        is_sign: |line| perf_bench::announced(line).is_some_and(|it| it.starts_with("sched/")),
        starts: |all| {
            by_marks(all, |line| {
                perf_bench::announced(bare(line)).map(|_| (0, ""))
            })
        },
        setting: |line| {
            let is_setting = line.contains(" groups == ") || line.starts_with("# Executed ");
            is_setting.then(|| line.trim_start_matches("# ").to_owned())
        },
        tests: |text, metrics| {
            let name = lines(text).find_map(perf_bench::announced);
            let mode = name.and_then(|name| name.strip_prefix("sched/"));
            whole(&format!("perf-bench-{}", mode.unwrap_or("sched")), metrics)
        },
    },
    Program {
        tool: "pgbench",
        is_sign: |line| {
            let starts = ["pgbench: ", "pgbench (", "number of transactions actually"];
            starts.iter().any(|it| line.starts_with(it)) || line.starts_with("tps = ")
        },
        starts: |all| {
            by_phrases(
                all,
                &["pgbench (", "transaction type:", "actually processed:"],
            )
        },
        setting: |line| {
            let labels = ["transaction type", "scaling factor", "query mode"];
            labelled(line, &labels).or_else(|| labelled(line, &["number of clients"]))
        },
        tests: |_, metrics| whole("pgbench", metrics),
    },
    Program {
        tool: "redis-benchmark",
        is_sign: |line| {
            line.ends_with(" requests per second") && line.starts_with(|c: char| c.is_ascii_digit())
                || line.starts_with("throughput summary:")
                || (redis_mark(line).is_some() && !line.starts_with("======"))
        },
        starts: |all| by_marks(all, |line| redis_mark(bare(line))),
        setting: |line| {
            (line.ends_with(" parallel clients") || line.ends_with(" bytes payload"))
                .then(|| line.to_owned())
        },
        tests: |text, _| {
            let test = |test: redis::Test| Test {
                workload: format!("redis-{}", test.name),
                metrics: test.metrics,
            };
            Ok(redis::tests(text)?.into_iter().map(test).collect())
        },
    },
    Program {
        tool: "schbench",
        is_sign: |line| {
            let signs = ["Latency percentiles (usec)", "Latencies percentiles (usec)"];
            signs.iter().any(|it| line.contains(it)) || line.contains("\"wakeup_latency_pct")
        },
        starts: runs::schbench,
        setting: |_| None,
        // The names of our own workloads, which keep the algorithms apart.
        tests: |_, mut metrics| {
            metrics.sort_by_key(|it| !matches!(&*it.name, "worker_transfer" | "wakeup_p99"));
            let workload = match metrics.first().map(|it| &*it.name) {
                Some("worker_transfer") => "schbench-pipe",
                Some("wakeup_p99") => "schbench-2023",
                _ => "schbench",
            };
            whole(workload, metrics)
        },
    },
    Program {
        tool: "stress-ng",
        is_sign: |line| stress_ng_mark(line).is_some(),
        starts: |all| by_marks(all, stress_ng_mark),
        setting: |line| Some(line.split_once("dispatching hogs: ")?.1.to_owned()),
        tests: |_, metrics| by_prefix("stress-ng", metrics),
    },
    Program {
        tool: "unixbench",
        is_sign: |line| {
            let starts = ["BYTE UNIX Benchmarks", "System Benchmarks ", "FINAL SCORE"];
            starts.iter().any(|it| line.starts_with(it)) || line.contains(" parallel cop")
        },
        starts: |all| {
            by_marks(all, |line| match line.contains("BYTE UNIX Benchmarks") {
                true => Some((0, "")),
                false => line.contains(" parallel cop").then_some((1, line)),
            })
        },
        setting: |_| None,
        tests: |_, metrics| whole("unixbench", metrics),
    },
    Program {
        tool: "wrk",
        is_sign: |line| {
            line.starts_with("Transfer/sec:")
                || (line.starts_with("Running ") && line.contains(" test @ "))
        },
        starts: |all| {
            by_phrases(
                all,
                &[" test @ ", " threads and ", "Thread Stats", "Requests/sec:"],
            )
        },
        setting: |line| {
            (line.contains(" threads and ") && line.ends_with(" connections"))
                .then(|| line.to_owned())
        },
        tests: |_, metrics| whole("wrk", metrics.into_iter().map(Metric::in_milliseconds)),
    },
    // Last, since it may have watched one of the others.
    Program {
        tool: "perf-stat",
        is_sign: |line| {
            let events = ["task-clock", "cpu-clock", "cycles", "instructions"];
            // A row of `-I` starts with its time, to the nanosecond.
            let time = line
                .split([' ', ',', ';'])
                .next()
                .and_then(|it| it.split_once('.'));
            let is_interval =
                time.is_some_and(|(_, nanos)| nanos.len() == 9 && nanos.parse::<u32>().is_ok());
            line.starts_with("Performance counter stats for")
                || (is_interval && events.iter().any(|it| line.contains(it)))
                || perf_event(line).is_some_and(|event| events.iter().any(|it| event.contains(it)))
        },
        starts: |all| {
            by_marks(all, |line| {
                match line.contains("Performance counter stats for") {
                    true => Some((0, "")),
                    false => Some((1, perf_event(bare(line))?)),
                }
            })
        },
        setting: |line| {
            let command = line.strip_prefix("Performance counter stats for '")?;
            Some(command.rsplit_once('\'')?.0.to_owned())
        },
        tests: |_, mut metrics| {
            metrics.sort_by_key(|metric| metric.name != "elapsed");
            whole("perf-stat", metrics)
        },
    },
];

fn whole(
    workload: &str,
    metrics: impl IntoIterator<Item = Metric>,
) -> Result<Vec<Test>, ReadError> {
    Ok(vec![Test {
        workload: workload.to_owned(),
        metrics: metrics.into_iter().collect(),
    }])
}

fn add(tests: &mut Vec<Test>, workload: String, metric: Metric) {
    match tests.last_mut().filter(|test| test.workload == workload) {
        Some(test) => test.metrics.push(metric),
        None => tests.push(Test {
            workload,
            metrics: vec![metric],
        }),
    }
}

/// `read.iops` becomes `iops` of `PROGRAM-read`.
fn by_prefix(
    program: &str,
    metrics: impl IntoIterator<Item = Metric>,
) -> Result<Vec<Test>, ReadError> {
    let mut tests = Vec::new();
    for metric in metrics {
        let (prefix, name) = metric.name.rsplit_once('.').unwrap_or(("", &metric.name));
        let workload = format!("{program}-{}", prefix.replace('.', "-"));
        let name = name.to_owned();
        add(&mut tests, workload, Metric { name, ..metric });
    }
    Ok(tests)
}

/// Each result is a workload. A table of sizes is one, and goes by its largest as lmbench's
/// summary does.
fn lmbench_tests(metrics: Vec<Metric>) -> Vec<Test> {
    let mut tests = Vec::new();
    for metric in metrics {
        let before_size = (metric.name.match_indices('.'))
            .find(|(at, _)| metric.name[at + 1..].starts_with(|c: char| c.is_ascii_digit()))
            .filter(|_| metric.name.ends_with("MB"));
        let (test, name) = match before_size {
            Some((at, _)) => (&metric.name[..at], &metric.name[at + 1..]),
            None if metric.unit.ends_with("/s") => (&*metric.name, "throughput"),
            None => (&*metric.name, "latency"),
        };
        let (workload, name) = (format!("lmbench-{test}"), name.to_owned());
        add(&mut tests, workload, Metric { name, ..metric });
    }
    tests.iter_mut().for_each(|test| test.metrics.reverse());
    tests
}

/// `LABEL: VALUE`, with single spaces.
fn labelled(line: &str, labels: &[&str]) -> Option<String> {
    let (label, value) = line.split_once(':')?;
    (labels.contains(&label)).then(|| format!("{label} {}", value.trim()))
}

fn is_dbench_end(line: &str) -> bool {
    line.starts_with("Throughput ") && line.contains(" MB/sec") && line.contains(" procs")
}

fn fio_setting(line: &str) -> Option<String> {
    if let Some((name, job)) = line.split_once(": (g=") {
        let (_, settings) = job.split_once("): ")?;
        // The three block sizes are nearly always one.
        let kept = settings.split(", ").filter(|part| !part.starts_with('('));
        let settings = kept.collect::<Vec<_>>().join(" ").replace("(R) ", "");
        return Some(format!("jobname={name} {settings}"));
    }
    let (key, value) = line.trim_end_matches(',').split_once(':')?;
    let [key, value] = [key, value].map(|word| word.trim().trim_matches('"'));
    let keys = [
        "jobname", "rw", "bs", "size", "ioengine", "iodepth", "numjobs", "direct",
    ];
    (line.starts_with('"') && keys.contains(&key)).then(|| format!("{key}={value}"))
}

fn hackbench_mark(line: &str) -> Mark<'_> {
    if line.starts_with("Running ") && line.contains("(== ") && line.contains(" tasks") {
        return Some((0, ""));
    }
    // Other logs have a `Time:` too, but seldom with three decimals and no unit.
    let (seconds, decimals) = line.strip_prefix("Time:")?.trim().split_once('.')?;
    let is_digits = |text: &str| text.parse::<u32>().is_ok();
    (is_digits(seconds) && is_digits(decimals) && decimals.len() == 3).then_some((1, ""))
}

fn hackbench_tasks(mode: &str) -> &'static str {
    match mode {
        "threaded" => "threads",
        _ => "processes",
    }
}

/// The event of a row that `perf stat -x` wrote.
fn perf_event(line: &str) -> Option<&str> {
    let mut cells = line.split(char::from(perf::separator(line)));
    let (value, _unit, event) = (cells.next()?, cells.next()?, cells.next()?);
    let is_value = value
        .trim_matches('"')
        .replace(',', ".")
        .parse::<f64>()
        .is_ok();
    (is_value && event.contains(char::is_alphabetic) && cells.count() >= 2).then_some(event)
}

fn redis_mark(line: &str) -> Mark<'_> {
    let is_command = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic());
    if let Some(name) = line.strip_prefix("====== ") {
        return Some((1, name));
    }
    if let Some((before, _)) = line.split_once(" requests per second") {
        let (name, rate) = before.rsplit_once(": ")?;
        let is_result = name != "throughput summary" && rate.trim().parse::<f64>().is_ok();
        return (is_result && is_command(name)).then_some((1, name));
    }
    let is_header = |&separator: &u8| {
        let names = cells(&line.to_lowercase(), separator);
        ["test", "rps"]
            .iter()
            .all(|it| names.contains(&(*it).to_owned()))
    };
    if (line.contains("rps") || line.contains("RPS")) && b",;\t".iter().any(is_header) {
        return Some((0, ""));
    }
    let (name, rest) = line.strip_prefix('"')?.split_once("\",\"")?;
    let (_, decimals) = rest.split('"').next()?.split_once('.')?;
    let is_capitals = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.split(' ').next()?.chars().all(|c| !c.is_lowercase());
    (is_capitals && decimals.len() == 2).then_some((1, name))
}

fn stress_ng_mark(line: &str) -> Mark<'_> {
    if line.contains("dispatching hogs:") {
        Some((0, ""))
    } else if line.contains("stressor") && line.contains(" bogo ops ") {
        Some((1, "table"))
    } else if line.contains("successful run completed") {
        Some((1, "end"))
    } else {
        line.contains("stress-ng-version:").then_some((1, "yaml"))
    }
}
