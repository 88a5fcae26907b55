//! The definition of a workload, which each file under `tools/` fills in.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::parameter::Length;
use crate::{Metric, Needs, Parameter, ReadError, Role, Size, Value};

/// Builds a `Vec<String>` of command-line arguments from values of any displayable types.
macro_rules! args {
    ($($argument:expr),* $(,)?) => { vec![$($argument.to_string()),*] };
}
pub(crate) use args;

/// What a guest runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A program found on `PATH`, and its arguments.
    Installed(Vec<String>),
    /// Arguments for [`crate::builtin::main`].
    BuiltIn(Vec<String>),
}

/// Where dom0 must put the guest's vCPUs for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pinning {
    /// The vCPUs stay where the matrix put them.
    AsGuest,
    /// vCPUs 0 and 1 share one pCPU.
    FirstTwoTogether,
}

/// A workload that xptibench provides. A definition takes its optional fields from
/// `Workload::DEFAULT`.
pub struct Workload {
    /// Plans store the name, so a workload is never renamed or removed.
    pub(crate) name: &'static str,
    /// One line that says what the workload stresses.
    pub(crate) summary: &'static str,
    /// Selects a stressor, command or server when several workloads share their functions.
    pub(crate) test: &'static str,
    pub(crate) parameters: &'static [Parameter],
    pub(crate) role: Role,
    pub(crate) pinning: Pinning,
    /// Whether the benchmark is part of xptibench, even if it starts other programs.
    pub(crate) is_built_in: bool,
    /// Whether timer interrupts are almost its only entries to the kernel.
    pub(crate) stays_in_user_mode: bool,
    pub(crate) invocation: fn(&Settings) -> Invocation,
    /// Checks that the output (both streams) shows a complete run, and returns the metrics with
    /// the primary metric first.
    pub(crate) read: fn(&Settings, &str) -> Result<Vec<Metric>, ReadError>,
    /// Returns the number of operations in the measured window, if that is known exactly.
    pub(crate) operations: fn(&Settings, &str) -> Option<u64>,
    /// The name of one of those operations, in units such as `cycles/op`.
    pub(crate) operation: &'static str,
    /// See [`crate::Job::is_artefact_of_shared_pcpu`].
    pub(crate) is_artefact_of_shared_pcpu: fn(&Settings, &str) -> bool,
    /// See [`crate::Job::saturation`].
    pub(crate) saturation: fn(&Settings, &str) -> Option<f64>,
}

impl Workload {
    /// Every definition replaces `name`, `summary`, `invocation` and `read`.
    pub(crate) const DEFAULT: Self = Self {
        name: "",
        summary: "",
        test: "",
        parameters: &[],
        role: Role::Ordinary,
        pinning: Pinning::AsGuest,
        is_built_in: false,
        stays_in_user_mode: false,
        invocation: |_| Invocation::new(Program::Installed(Vec::new()), Duration::ZERO),
        read: |_, _| Err(ReadError::missing("parser for this workload")),
        operations: |_, _| None,
        operation: "op",
        is_artefact_of_shared_pcpu: |_, _| false,
        saturation: |_, _| None,
    };

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn summary(&self) -> &'static str {
        self.summary
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// Every parameter that a matrix can set, including those that all workloads have.
    pub(crate) fn accepted_parameters(&self) -> impl Iterator<Item = Parameter> + use<> {
        let common = [Parameter::PERF, Parameter::WHERE];
        self.parameters.iter().copied().chain(common)
    }

    /// The parameters to show to users, which leaves out those that have only one value.
    pub fn parameters(&self) -> impl Iterator<Item = Parameter> + use<> {
        self.accepted_parameters().filter(|it| !it.is_fixed())
    }

    pub(crate) fn parameter_names(&self) -> Vec<&'static str> {
        self.parameters().map(|parameter| parameter.name).collect()
    }
}

/// How to run a workload with given settings.
pub(crate) struct Invocation {
    pub program: Program,
    /// Arguments that versions older than Debian 12's reject. They are appended only when the
    /// program comes from an xptibench image.
    pub image_arguments: &'static [&'static str],
    /// The client that a second guest runs at the same time.
    pub peer: Option<Program>,
    /// Whether the program starts a server, and measures it while a client runs.
    pub has_server: bool,
    pub needs: Needs,
    /// The size in MiB of the blank disk that the run needs.
    pub scratch_disk: Option<u64>,
    /// The approximate duration of a run on one pCPU.
    pub duration: Duration,
    /// The number of pCPUs over which the run can divide that duration.
    pub parallelism: u64,
    /// `None` if a run cannot be shortened.
    pub length: Option<Length>,
    /// If this is set, dom0 times the start of a guest, and `program` is not run.
    pub started_guest: Option<StartedGuest>,
}

/// The size of the guest whose start a job times. A field that is `None` is the variant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartedGuest {
    pub vcpus: Option<u32>,
    pub mebibytes: Option<u64>,
}

impl Invocation {
    pub fn new(program: Program, duration: Duration) -> Self {
        Self {
            program,
            image_arguments: &[],
            peer: None,
            has_server: false,
            needs: Needs::default(),
            scratch_disk: None,
            duration,
            parallelism: 1,
            length: None,
            started_guest: None,
        }
    }
}

/// A workload and the values of its parameters.
///
/// A plan that was stored before a parameter existed gets that parameter's full-size default. A new
/// parameter's full-size default must therefore match what the workload did without it.
#[derive(Clone)]
pub(crate) struct Settings {
    pub workload: &'static Workload,
    pub values: BTreeMap<String, Value>,
}

impl Settings {
    pub fn value(&self, parameter: Parameter) -> Value {
        let stored = self.values.get(parameter.name).cloned();
        stored.unwrap_or_else(|| parameter.default(Size::Full))
    }

    pub fn integer(&self, parameter: Parameter) -> u64 {
        match self.value(parameter) {
            Value::Integer(integer) => integer,
            Value::Flag(_) | Value::Text(_) => 0,
        }
    }

    pub fn flag(&self, parameter: Parameter) -> bool {
        self.value(parameter) == Value::Flag(true)
    }

    pub fn text(&self, parameter: Parameter) -> String {
        self.value(parameter).to_string()
    }

    /// The value of the parameter `seconds`.
    pub fn seconds(&self) -> Duration {
        Duration::from_secs(self.integer(Parameter::SECONDS))
    }

    pub fn set(&mut self, parameter: Parameter, value: Value) {
        self.values.insert(parameter.name.to_owned(), value);
    }

    /// Writes each parameter that has more than one value as the long option of the same name.
    pub fn options(&self, parameters: &[Parameter]) -> Vec<String> {
        let option = |&parameter: &Parameter| {
            let option = format!("--{}", parameter.name.replace('_', "-"));
            match self.value(parameter) {
                Value::Flag(set) => set.then_some(option),
                value => Some(format!("{option}={value}")),
            }
        };
        let variable = parameters.iter().filter(|it| !it.is_fixed());
        variable.filter_map(option).collect()
    }
}
