//! The parameters of a workload: what each accepts, and its default at each size.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Which defaults a job starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    /// For hardware.
    Full,
    /// At most about a second on one emulated pCPU that runs an instruction a nanosecond.
    Lab,
}

/// The value of one parameter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Integer(u64),
    Flag(bool),
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// What a parameter accepts, and its defaults.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Integer {
        full: u64,
        lab: u64,
        least: u64,
        most: u64,
    },
    /// Off by default.
    Flag,
    /// Off by default at full size, and on in the lab.
    LabFlag,
    /// A name that the benchmark itself checks, since its list changes between versions.
    Word { default: &'static str },
    /// One of these; the first is the default.
    Choice(&'static [&'static str]),
}

const LONGEST_WORD: usize = 64;

/// One thing that a matrix can set about a workload.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
}

impl Parameter {
    /// The length of a workload that runs for a fixed time.
    pub(crate) const SECONDS: Self = Self {
        name: "seconds",
        help: "length of the run",
        kind: Kind::Integer {
            full: 30,
            lab: 1,
            least: 1,
            most: 86_400,
        },
    };

    /// Every workload has it. It is stored only when set, so older plans describe the same job.
    pub(crate) const PERF: Self = Self {
        name: "perf",
        help: "count with perf stat as well",
        kind: Kind::Flag,
    };

    /// Every workload has this one too, and it is stored likewise.
    pub(crate) const WHERE: Self = Self {
        name: "where",
        help: "the domain that runs it",
        kind: Kind::Choice(&["guest", "dom0"]),
    };

    /// `defaults` are for full size and for the lab.
    pub(crate) const fn integer(
        name: &'static str,
        help: &'static str,
        [full, lab]: [u64; 2],
        range: RangeInclusive<u64>,
    ) -> Self {
        let (least, most) = (*range.start(), *range.end());
        Self {
            name,
            help,
            kind: Kind::Integer {
                full,
                lab,
                least,
                most,
            },
        }
    }

    pub fn default(&self, size: Size) -> Value {
        match (self.kind, size) {
            (Kind::Integer { full, .. }, Size::Full) => Value::Integer(full),
            (Kind::Integer { lab, .. }, Size::Lab) => Value::Integer(lab),
            (Kind::Flag, _) => Value::Flag(false),
            (Kind::LabFlag, _) => Value::Flag(size == Size::Lab),
            (Kind::Word { default }, _) => Value::Text(default.to_owned()),
            (Kind::Choice(choices), _) => {
                Value::Text(choices.first().copied().unwrap_or_default().to_owned())
            }
        }
    }

    pub(crate) fn accepts(&self, value: &Value) -> bool {
        match (self.kind, value) {
            (Kind::Integer { least, most, .. }, Value::Integer(n)) => (least..=most).contains(n),
            (Kind::Flag | Kind::LabFlag, Value::Flag(_)) => true,
            (Kind::Word { .. }, Value::Text(word)) => {
                word.len() <= LONGEST_WORD
                    && word.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && word
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            }
            (Kind::Choice(choices), Value::Text(word)) => choices.contains(&word.as_str()),
            _ => false,
        }
    }

    /// The accepted values, in words that follow "must be".
    pub fn accepted(&self) -> String {
        match self.kind {
            Kind::Integer { least, most, .. } => format!("a whole number from {least} to {most}"),
            Kind::Choice(choices) => format!("one of {}", choices.join(", ")),
            Kind::Flag | Kind::LabFlag => "true or false".to_owned(),
            Kind::Word { default } => format!("one word, such as \"{default}\""),
        }
    }
}

/// The values of a job's parameters.
///
/// A plan stored before a parameter existed lacks it and gets the full-size default, so a new
/// parameter's full-size default must be what the workload did without it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(pub(crate) BTreeMap<String, Value>);

impl Settings {
    pub(crate) fn value(&self, parameter: &Parameter) -> Value {
        let stored = self.0.get(parameter.name).cloned();
        stored.unwrap_or_else(|| parameter.default(Size::Full))
    }

    pub(crate) fn integer(&self, parameter: &Parameter) -> u64 {
        match self.value(parameter) {
            Value::Integer(integer) => integer,
            Value::Flag(_) | Value::Text(_) => 0,
        }
    }

    pub(crate) fn flag(&self, parameter: &Parameter) -> bool {
        self.value(parameter) == Value::Flag(true)
    }

    /// Each parameter as the long option of the same name.
    pub(crate) fn options<'a>(
        &self,
        parameters: impl IntoIterator<Item = &'a Parameter>,
    ) -> Vec<String> {
        let option = |parameter: &Parameter| {
            let option = format!("--{}", parameter.name.replace('_', "-"));
            match self.value(parameter) {
                Value::Flag(set) => set.then_some(option),
                value => Some(format!("{option}={value}")),
            }
        };
        parameters.into_iter().filter_map(option).collect()
    }

    /// `first`, then each option followed by its parameter's value.
    pub(crate) fn arguments(&self, first: &[&str], options: &[(&str, &Parameter)]) -> Vec<String> {
        let options = options.iter().flat_map(|&(option, parameter)| {
            [option.to_owned(), self.value(parameter).to_string()]
        });
        first
            .iter()
            .map(|&word| word.to_owned())
            .chain(options)
            .collect()
    }
}
