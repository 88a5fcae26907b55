//! Servers under load from their usual clients.
//!
//! A request is a few system calls and wake-ups on each side. With the client in a second guest it
//! also crosses dom0's network backend twice.

pub mod postgres;
pub mod redis;
pub mod web;

use super::shared::words;
use crate::builtin::CPU_LABEL;
use crate::reading::{lines, number};
use crate::{Better, Kind, Metric, Parameter, Program, ReadError, Settings, Value};

const CLIENT: Parameter = Parameter {
    name: "client",
    help: "where the client runs: beside the server, or in a second guest",
    kind: Kind::Choice(&["local", "guest"]),
};

/// A service of `builtin serve`, and the command that loads it.
struct Pair {
    service: Vec<String>,
    client: Vec<String>,
}

impl Pair {
    fn program(self, settings: &Settings) -> Program {
        let client = if is_remote(settings) {
            Vec::new()
        } else {
            [words(&["--"]), self.client].concat()
        };
        Program::BuiltIn([words(&["serve"]), self.service, client].concat())
    }

    fn peer(self, settings: &Settings) -> Option<Program> {
        is_remote(settings)
            .then(|| Program::BuiltIn([words(&["client", "--"]), self.client].concat()))
    }
}

fn is_remote(settings: &Settings) -> bool {
    settings.value(&CLIENT) == Value::Text("guest".to_owned())
}

/// Adds the supervisor's figures, which it prints only once the servers have outlived the client.
fn with_cpu(mut metrics: Vec<Metric>, text: &str) -> Result<Vec<Metric>, ReadError> {
    let line = lines(text).find(|line| line.starts_with(CPU_LABEL));
    let line = line.ok_or_else(|| {
        ReadError::Missing("word from the server's side that the run was sound".to_owned())
    })?;
    let words: Vec<_> = line.split_whitespace().collect();
    for kind in ["user", "system", "softirq"] {
        let figure = words.iter().skip_while(|&&word| word != kind).nth(1);
        let percent = number(figure.unwrap_or(&""), line)?;
        metrics.push(Metric::note(
            format!("cpu_{kind}"),
            percent,
            "% of a vCPU",
            Better::Lower,
        ));
    }
    Ok(metrics)
}
