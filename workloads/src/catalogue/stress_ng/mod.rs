//! stress-ng, one stressor at a time.
//!
//! `cpu` and `memcpy` stay in user mode, so they are the controls: XPTI should not touch them.
//! The others do little but system calls. Each runs one fixed method, because the default, `all`,
//! mixes operations of very different lengths and changes between versions.

mod output;

use std::time::Duration;

use super::shared::words;
use crate::{
    Better, Kind, Metric, Needs, Output, Parameter, Parser, Program, ReadError, Settings, Workload,
};
use output::Run;

const INSTANCES: Parameter = Parameter {
    name: "instances",
    help: "copies of the stressor; 0 is one for each vCPU",
    kind: Kind::Integer {
        full: 0,
        lab: 0,
        least: 0,
        most: 4096,
    },
};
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
    parameters: &[Parameter::SECONDS, INSTANCES, CPU_METHOD],
};

pub static MEMCPY: Stressor = Stressor {
    name: "stress-ng-memcpy",
    stressor: "memcpy",
    summary: "Memory copies in user mode: a control",
    parameters: &[Parameter::SECONDS, INSTANCES, MEMCPY_METHOD],
};

pub static MSG: Stressor = Stressor {
    name: "stress-ng-msg",
    stressor: "msg",
    summary: "System V messages between pairs of processes: system calls",
    parameters: &[Parameter::SECONDS, INSTANCES],
};

pub static SEM: Stressor = Stressor {
    name: "stress-ng-sem",
    stressor: "sem",
    summary: "POSIX semaphores between threads: futexes and yields",
    ..MSG
};

pub static SEM_SYSV: Stressor = Stressor {
    name: "stress-ng-sem-sysv",
    stressor: "sem-sysv",
    summary: "System V semaphores between processes: system calls",
    ..MSG
};

pub static SOCK: Stressor = Stressor {
    name: "stress-ng-sock",
    stressor: "sock",
    summary: "TCP connections and messages on loopback",
    ..MSG
};

pub static SWITCH: Stressor = Stressor {
    name: "stress-ng-switch",
    stressor: "switch",
    summary: "Pairs of processes that wake each other through pipes",
    ..MSG
};

/// Instances start one after another and stop together, so on a crowded pCPU their mean time
/// falls somewhat short of the time asked for. Below this share, something stopped them.
const LEAST_SHARE_OF_TIME: f64 = 0.5;

pub struct Stressor {
    name: &'static str,
    /// stress-ng's name for it.
    stressor: &'static str,
    summary: &'static str,
    /// Each but `seconds` and `instances` is passed as `--STRESSOR-NAME VALUE`.
    parameters: &'static [Parameter],
}

impl Stressor {
    fn command(&self, settings: &Settings) -> Vec<String> {
        // stress-ng refuses to start unless it can write to its temporary path.
        let mut argv = settings.arguments(
            &["stress-ng", "--metrics-brief", "--temp-path", "/tmp"],
            &[],
        );
        for parameter in self.parameters {
            argv.push(match parameter.name {
                "seconds" => "--timeout".to_owned(),
                "instances" => format!("--{}", self.stressor),
                name => format!("--{}-{name}", self.stressor),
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
        Program::Installed(self.command(settings))
    }

    /// Workers take the log's lock as they start, even with nothing to print. If one's vCPU is
    /// preempted there, 0.15 can lose the lock, and the others then sleep through a short run.
    fn program_in_image(&self, settings: &Settings) -> Program {
        Program::Installed([self.command(settings), words(&["--log-lockless"])].concat())
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::program("stress-ng", "stress-ng")
    }

    fn expected(&self, settings: &Settings, _pcpus: u32) -> Duration {
        Duration::from_secs(settings.integer(&Parameter::SECONDS))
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
        if row.seconds < asked as f64 * LEAST_SHARE_OF_TIME {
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
