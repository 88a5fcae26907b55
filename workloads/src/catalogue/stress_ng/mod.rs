//! stress-ng, one stressor at a time.
//!
//! `cpu` and `memcpy` stay in user mode, so they are the controls: XPTI should not touch them.
//! The others do little but system calls. Each runs one fixed method, because the default, `all`,
//! mixes operations of very different lengths and changes between versions.

mod output;

use std::time::Duration;

use super::shared::{STEADY, steady, words};
use crate::{
    Better, Kind, Length, Metric, Needs, Output, Parameter, Parser, Program, ReadError, Settings,
    Workload,
};
use output::Run;

const fn instances(lab: u64) -> Parameter {
    let help = "copies of the stressor; 0 is one for each vCPU";
    Parameter::integer("instances", help, [0, lab], 0..=4096)
}
const INSTANCES: Parameter = instances(0);
/// On one pCPU more copies add no load, only processes to make and to end.
const ONE_IN_LAB: Parameter = instances(1);

/// A fixed amount of work, which can be far less than the second that is stress-ng's least time.
#[derive(Clone, Copy)]
struct FixedWork {
    operations: Parameter,
    /// Of one operation, roughly.
    each: Duration,
}

const fn fixed_work(in_lab: u64, each: Duration) -> FixedWork {
    let help = "stop after this many, in all; 0 runs for `seconds`";
    FixedWork {
        operations: Parameter::integer("operations", help, [0, in_lab], 0..=1 << 31),
        each,
    }
}
// The controls run long enough that their workers' start, which XPTI does slow, is under 1% of them.
const CPU_WORK: FixedWork = fixed_work(160, Duration::from_millis(5));
const MEMCPY_WORK: FixedWork = fixed_work(600, Duration::from_millis(2));
const MSG_WORK: FixedWork = fixed_work(12_000, Duration::from_micros(7));

const CPU_METHOD: Parameter = Parameter {
    name: "method",
    help: "stress-ng's --cpu-method",
    kind: Kind::Word { default: "int64" },
};
const MEMCPY_METHOD: Parameter = Parameter {
    name: "method",
    help: "stress-ng's --memcpy-method",
    kind: Kind::Word { default: "libc" },
};

pub static CPU: Stressor = Stressor {
    name: "stress-ng-cpu",
    stressor: "cpu",
    summary: "Arithmetic in user mode: a control",
    parameters: &[
        Parameter::SECONDS,
        ONE_IN_LAB,
        CPU_WORK.operations,
        CPU_METHOD,
        STEADY,
    ],
    work: Some(CPU_WORK),
};

pub static MEMCPY: Stressor = Stressor {
    name: "stress-ng-memcpy",
    stressor: "memcpy",
    summary: "Memory copies in user mode: a control",
    parameters: &[
        Parameter::SECONDS,
        ONE_IN_LAB,
        MEMCPY_WORK.operations,
        MEMCPY_METHOD,
        STEADY,
    ],
    work: Some(MEMCPY_WORK),
};

pub static MSG: Stressor = Stressor {
    name: "stress-ng-msg",
    stressor: "msg",
    summary: "System V messages between pairs of processes: system calls",
    parameters: &[Parameter::SECONDS, ONE_IN_LAB, MSG_WORK.operations, STEADY],
    work: Some(MSG_WORK),
};

pub static SEM: Stressor = Stressor {
    name: "stress-ng-sem",
    stressor: "sem",
    summary: "POSIX semaphores between threads: futexes and yields",
    parameters: &[Parameter::SECONDS, INSTANCES, STEADY],
    work: None,
};

pub static SEM_SYSV: Stressor = Stressor {
    name: "stress-ng-sem-sysv",
    stressor: "sem-sysv",
    summary: "System V semaphores between processes: system calls",
    ..SEM
};

pub static SOCK: Stressor = Stressor {
    name: "stress-ng-sock",
    stressor: "sock",
    summary: "TCP connections and messages on loopback",
    ..SEM
};

pub static SWITCH: Stressor = Stressor {
    name: "stress-ng-switch",
    stressor: "switch",
    summary: "Pairs of processes that wake each other through pipes",
    ..SEM
};

/// Instances start one after another and stop together, so on a crowded pCPU their mean time
/// falls somewhat short of the time asked for. Below this share, something stopped them.
const LEAST_SHARE_OF_TIME: f64 = 0.5;

pub struct Stressor {
    name: &'static str,
    /// stress-ng's name for it.
    stressor: &'static str,
    summary: &'static str,
    /// Passed in this order. stress-ng ignores `--STRESSOR-ops` before `--STRESSOR`.
    parameters: &'static [Parameter],
    work: Option<FixedWork>,
}

impl Stressor {
    fn asked_operations(&self, settings: &Settings) -> Option<u64> {
        Some(settings.integer(&self.work?.operations)).filter(|&asked| asked > 0)
    }

    fn supervised(&self, settings: &Settings, argv: Vec<String>) -> Program {
        let mut options = vec!["--from-child=1"];
        options.extend((settings.integer(&INSTANCES) == 1).then_some("--until-it-exits"));
        // With a time limit, the wait would come out of the run.
        options.extend(self.asked_operations(settings).map(|_| "--settle"));
        // `msg` counts what it sent, and never receives what is left in its queue. The usual queue
        // holds 4,096 messages, which is no small part of a short run.
        if self.stressor == "msg" && self.asked_operations(settings).is_some() {
            options.push("--queue-bytes=1024");
        }
        steady(settings, &options, argv)
    }

    fn command(&self, settings: &Settings) -> Vec<String> {
        // stress-ng refuses to start unless it can write to its temporary path.
        let mut argv = settings.arguments(
            &["stress-ng", "--metrics-brief", "--temp-path", "/tmp"],
            &[],
        );
        for parameter in self.parameters {
            argv.push(match (parameter.name, self.asked_operations(settings)) {
                ("seconds", None) => "--timeout".to_owned(),
                ("operations", Some(_)) => format!("--{}-ops", self.stressor),
                ("instances", _) => format!("--{}", self.stressor),
                ("method", _) => format!("--{}-method", self.stressor),
                _ => continue,
            });
            argv.push(settings.value(parameter).to_string());
        }
        argv.extend(words(match self.stressor {
            "sock" => &["--sock-if", "lo"],
            "switch" => &["--switch-method", "pipe"],
            _ => &[],
        }));
        argv
    }
}

impl Workload for Stressor {
    fn name(&self) -> &'static str {
        self.name
    }

    fn summary(&self) -> &'static str {
        self.summary
    }

    fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    fn program(&self, settings: &Settings) -> Program {
        self.supervised(settings, self.command(settings))
    }

    /// Workers take the log's lock as they start, even with nothing to print. If one's vCPU is
    /// preempted there, 0.15 can lose the lock, and the others then sleep through a short run.
    fn program_in_image(&self, settings: &Settings) -> Program {
        let argv = [self.command(settings), words(&["--log-lockless"])].concat();
        self.supervised(settings, argv)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::program("stress-ng", "stress-ng")
    }

    fn stays_in_user_mode(&self) -> bool {
        matches!(self.stressor, "cpu" | "memcpy")
    }

    fn length(&self, settings: &Settings) -> Option<Length> {
        Some(match self.asked_operations(settings) {
            Some(_) => Length::of(self.work?.operations, 1),
            None => Length::SECONDS,
        })
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        match self.work.zip(self.asked_operations(settings)) {
            Some((work, asked)) => work.each.mul_f64(asked as f64),
            None => Duration::from_secs(settings.integer(&Parameter::SECONDS)),
        }
    }

    fn gives_way_to(&self, given: &str) -> Option<Parameter> {
        let work = self.work.filter(|_| matches!(given, "seconds" | "method"));
        work.map(|work| work.operations)
    }

    /// The rate is all operations over the mean life of a worker, and workers start in turn.
    fn is_artefact_of_shared_pcpu(&self, settings: &Settings, metric: &str) -> bool {
        metric == "throughput" && settings.integer(&INSTANCES) != 1
    }

    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let stressor = self.stressor;
        let run = Run::parse(text)?;
        let row = run
            .rows
            .iter()
            .find(|row| row.stressor == stressor && row.did_work());
        let row = row.ok_or_else(|| {
            ReadError::NotDone(format!("stress-ng shows no operation of `{stressor}`"))
        })?;
        if let Some(line) = run.skipped {
            return Err(ReadError::NotDone(format!("stress-ng said {line}")));
        }
        if !run.completed {
            return Err(ReadError::Missing(
                "`successful run completed` from stress-ng".to_owned(),
            ));
        }
        let asked = settings.integer(&Parameter::SECONDS);
        if let Some(asked) = self.asked_operations(settings) {
            if row.operations < asked as f64 {
                let done = row.operations;
                let why = format!("`{stressor}` did {done} operations of {asked}");
                return Err(ReadError::NotDone(why));
            }
        } else if row.seconds < asked as f64 * LEAST_SHARE_OF_TIME {
            return Err(ReadError::Stalled(format!(
                "`{stressor}` ran for {} s of {asked}",
                row.seconds
            )));
        }
        Ok(vec![Metric::new(
            "throughput",
            row.rate,
            "ops/s",
            Better::Higher,
        )])
    }

    fn operations(&self, _settings: &Settings, output: &Output) -> Option<u64> {
        let text = output.text();
        let rows = Run::parse(&text).ok()?.rows;
        Some(
            rows.iter()
                .find(|row| row.stressor == self.stressor)?
                .operations as u64,
        )
    }

    fn parser(&self) -> Option<Parser> {
        Some(Parser {
            tool: "stress-ng",
            parse: output::parse,
        })
    }
}
