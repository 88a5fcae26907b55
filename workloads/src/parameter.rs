//! The parameters of a workload: what each accepts, and its default at each size.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Which defaults a job starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    /// The defaults for real hardware.
    Full,
    /// The defaults for the emulated lab. A run takes at most about a second on one pCPU that
    /// executes an instruction per nanosecond.
    Lab,
    /// The defaults for the lab under KVM. They are those for real hardware, but with shorter runs.
    Kvm,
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
pub enum ParameterKind {
    Integer {
        full: u64,
        lab: u64,
        least: u64,
        most: u64,
    },
    /// Off by default.
    Flag,
    /// Off by default at full size, and on in the lab.
    FlagOnInLab,
    /// A name that the benchmark itself checks, since its list changes between versions.
    Word { default: &'static str },
    /// One of the listed words. The first is the default.
    Choice(&'static [&'static str]),
}

const LONGEST_WORD: usize = 64;

/// One setting of a workload. A matrix can set it, and a built-in benchmark takes it as an option.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: ParameterKind,
    /// If a matrix sets one of these other parameters, this one takes its full-size default even in
    /// the lab, because its lab default was chosen for their defaults.
    pub(crate) lab_default_unless: &'static [&'static str],
    /// Runs are pooled only if their parameters are described alike. This is false for a parameter
    /// whose full-size default is how the workload ran in releases that lacked the parameter.
    pub(crate) is_described_at_full_default: bool,
    /// Whether the lab default applies under KVM too, because the full-size one needs a long run.
    pub(crate) lab_default_under_kvm: bool,
}

/// The default values of an integer parameter: on a real host, and in the lab.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub full: u64,
    pub lab: u64,
}

impl Parameter {
    /// The length of a workload that runs for a fixed time.
    pub(crate) const SECONDS: Self = Self::seconds(1);
    pub(crate) const STEADY: Self = Self::new(
        "steady",
        "exclude the creation of worker tasks from all counts",
        ParameterKind::FlagOnInLab,
    );

    // Every workload has these two. A plan stores them apart from the other parameters, so that
    // plans from before they existed describe the same job.
    pub(crate) const PERF: Self = Self::flag("perf", "count with perf stat as well");
    pub(crate) const WHERE: Self = Self::choice(
        "where",
        "the domain that runs the workload",
        &["guest", "dom0"],
    );

    pub(crate) const fn new(name: &'static str, help: &'static str, kind: ParameterKind) -> Self {
        Self {
            name,
            help,
            kind,
            lab_default_unless: &[],
            is_described_at_full_default: true,
            lab_default_under_kvm: false,
        }
    }

    pub(crate) const fn integer(
        name: &'static str,
        help: &'static str,
        Defaults { full, lab }: Defaults,
        range: RangeInclusive<u64>,
    ) -> Self {
        let (least, most) = (*range.start(), *range.end());
        let kind = ParameterKind::Integer {
            full,
            lab,
            least,
            most,
        };
        Self::new(name, help, kind)
    }

    /// The length of a built-in benchmark's run, which is 5 seconds at full size.
    pub(crate) const fn milliseconds(help: &'static str, lab: u64) -> Self {
        Self::integer(
            "milliseconds",
            help,
            Defaults { full: 5000, lab },
            10..=3_600_000,
        )
    }

    pub(crate) const fn with_lab_default_under_kvm(mut self) -> Self {
        self.lab_default_under_kvm = true;
        self
    }

    /// The length of a run, which is `lab` seconds by default in the lab.
    pub(crate) const fn seconds(lab: u64) -> Self {
        let defaults = Defaults { full: 30, lab };
        Self::integer("seconds", "length of the run", defaults, 1..=86_400)
    }

    pub(crate) const fn flag(name: &'static str, help: &'static str) -> Self {
        Self::new(name, help, ParameterKind::Flag)
    }

    pub(crate) const fn choice(
        name: &'static str,
        help: &'static str,
        choices: &'static [&'static str],
    ) -> Self {
        Self::new(name, help, ParameterKind::Choice(choices))
    }

    /// Whether the parameter has only one value. Such a parameter records that a benchmark's work
    /// has changed, so that results from before the change are not pooled with later ones.
    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.kind, ParameterKind::Choice([_]))
    }

    /// Returns the default at `size`. Under KVM, `Job::new` also lowers the run's length.
    pub fn default(&self, size: Size) -> Value {
        match (self.kind, size) {
            (_, Size::Kvm) if self.lab_default_under_kvm => self.default(Size::Lab),
            (ParameterKind::Integer { full, .. }, Size::Full | Size::Kvm) => Value::Integer(full),
            (ParameterKind::Integer { lab, .. }, Size::Lab) => Value::Integer(lab),
            (ParameterKind::Flag, _) => Value::Flag(false),
            (ParameterKind::FlagOnInLab, _) => Value::Flag(size == Size::Lab),
            (ParameterKind::Word { default }, _) => Value::Text(default.to_owned()),
            (ParameterKind::Choice(choices), _) => {
                Value::Text(choices.first().copied().unwrap_or_default().to_owned())
            }
        }
    }

    pub(crate) fn accepts(&self, value: &Value) -> bool {
        match (self.kind, value) {
            (ParameterKind::Integer { least, most, .. }, Value::Integer(n)) => {
                (least..=most).contains(n)
            }
            (ParameterKind::Flag | ParameterKind::FlagOnInLab, Value::Flag(_)) => true,
            (ParameterKind::Word { .. }, Value::Text(word)) => {
                word.len() <= LONGEST_WORD
                    && word.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && word
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            }
            (ParameterKind::Choice(choices), Value::Text(word)) => choices.contains(&word.as_str()),
            _ => false,
        }
    }

    /// Describes the accepted values, to complete the sentence "NAME must be ...".
    pub fn accepted(&self) -> String {
        match self.kind {
            ParameterKind::Integer { least, most, .. } => {
                format!("a whole number from {least} to {most}")
            }
            ParameterKind::Choice(choices) => format!("one of {}", choices.join(", ")),
            ParameterKind::Flag | ParameterKind::FlagOnInLab => "true or false".to_owned(),
            ParameterKind::Word { default } => format!("one word, such as \"{default}\""),
        }
    }
}

/// The parameter to which a run's work is proportional.
#[derive(Clone, Copy)]
pub(crate) struct Length {
    pub parameter: Parameter,
    /// Below this value, start-up and exit would be a visible part of the counts.
    pub shortest: u64,
}

impl Length {
    pub const SECONDS: Self = Self::with_minimum(Parameter::SECONDS, 1);

    pub const fn with_minimum(parameter: Parameter, shortest: u64) -> Self {
        Self {
            parameter,
            shortest,
        }
    }
}
