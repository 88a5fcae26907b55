//! A job: a workload with a value for every parameter. A plan stores jobs, and a guest runs them.

mod stored;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::reading::quote;
use crate::user::{UserWorkload, check_files, with_server_log};
use crate::workload::{Invocation, Settings, StartedGuest};
use crate::{
    JobError, Metric, Needs, Output, Parameter, Pinning, Program, ReadError, Role, Size,
    UserCommand, Value, Work, Workload, perf, tools,
};
use stored::StoredJob;

/// A run's deadline is this many times its expected duration, plus [`START_ALLOWANCE`].
const WORST_SLOWDOWN: u32 = 10;
/// Starting a program can take this long when an emulated guest uses the wall clock.
const START_ALLOWANCE: Duration = Duration::from_secs(60);
/// The pass that counts context switches divides the work by this.
const SHORTENING: u64 = 5;
/// A neighbour in the lab multiplies the work by this.
const LENGTHENING: u64 = 50;

/// A workload with a value for every parameter.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "StoredJob", into = "StoredJob")]
pub struct Job {
    origin: JobOrigin,
    perf: bool,
    domain: Where,
}

/// The domain that runs a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Where {
    #[default]
    Guest,
    Dom0,
}

#[derive(Clone)]
enum JobOrigin {
    /// One of the workloads under `tools/`.
    Tool(Settings),
    /// A command from the matrix.
    User(Box<UserWorkload>),
}

/// Returns the name and default of the parameter that sets a run's length under KVM. It depends
/// neither on the machine nor on the matrix, so all points of a sweep get the same length.
fn length_under_kvm(workload: &Workload) -> Option<(String, Value)> {
    const LONGEST_RUN: Duration = Duration::from_secs(5);
    const TYPICAL_PCPUS: u32 = 4;
    let full = Job::new(workload.name(), &BTreeMap::new(), Size::Full).ok()?;
    let length = full.invocation().length?;
    let Value::Integer(default) = length.parameter.default(Size::Full) else {
        return None;
    };
    let divisor = full.expected(TYPICAL_PCPUS).div_duration_f64(LONGEST_RUN);
    let short = default / (divisor.round() as u64).max(1);
    let short = Value::Integer(short.max(length.shortest).min(default));
    Some((length.parameter.name.to_owned(), short))
}

impl Job {
    /// Creates a job for one of xptibench's workloads. `given` overrides the defaults for `size`.
    pub fn new(
        workload: &str,
        given: &BTreeMap<String, Value>,
        size: Size,
    ) -> Result<Self, JobError> {
        let workload = find(workload)?;
        let default = |parameter: &Parameter| {
            let mut others = parameter.lab_default_unless.iter();
            let is_displaced = others.any(|&name| given.contains_key(name));
            parameter.default(if is_displaced { Size::Full } else { size })
        };
        let defaults = workload
            .parameters
            .iter()
            .map(|it| (it.name.to_owned(), default(it)));
        let mut values: BTreeMap<_, _> = defaults.collect();
        if size == Size::Kvm {
            values.extend(length_under_kvm(workload));
        }
        for (name, value) in given {
            let parameter = workload.accepted_parameters().find(|it| it.name == name);
            let parameter = parameter.ok_or_else(|| unknown_parameter(workload, name))?;
            if !parameter.accepts(value) {
                let value = match value {
                    Value::Text(text) => format!("the text {}", quote(text)),
                    other => other.to_string(),
                };
                let rule = format!("{}, not {value}", parameter.accepted());
                return Err(JobError::bad_value(name, rule));
            }
            values.insert(name.clone(), value.clone());
        }
        let perf = values.remove(Parameter::PERF.name) == Some(Value::Flag(true));
        let domain = match values.remove(Parameter::WHERE.name) {
            Some(Value::Text(word)) if word == "dom0" => Where::Dom0,
            _ => Where::Guest,
        };
        let job = Self {
            origin: JobOrigin::Tool(Settings { workload, values }),
            perf,
            domain,
        };
        if perf && job.started_guest().is_some() {
            let rule = "false, since no program runs in the guest";
            return Err(JobError::bad_value("perf", rule.into()));
        }
        job.placed(domain)
    }

    /// Creates a job for a user's command. `name` must not be one of xptibench's workloads.
    pub fn user_command(name: &str, user: UserCommand) -> Result<Self, JobError> {
        if find(name).is_ok() {
            return Err(JobError::NameTaken(name.to_owned()));
        }
        user.check()?;
        Ok(Self {
            origin: JobOrigin::User(Box::new(UserWorkload {
                name: name.to_owned(),
                user,
                files: Vec::new(),
            })),
            perf: false,
            domain: Where::Guest,
        })
    }

    /// Sets the parameter `perf`.
    pub fn with_perf(self, perf: bool) -> Self {
        Self { perf, ..self }
    }

    /// Sets the parameter `where`. Fails if the workload cannot run in dom0.
    pub fn placed(self, domain: Where) -> Result<Self, JobError> {
        let reason = match self.pinning() {
            _ if domain == Where::Guest => None,
            _ if self.peer().is_some() => Some("its client is in a second guest"),
            _ if self.started_guest().is_some() => Some("it starts a guest"),
            Pinning::FirstTwoTogether => Some("it pins its guest's vCPUs"),
            Pinning::AsGuest => None,
        };
        match reason {
            Some(why) => Err(JobError::bad_value(
                "where",
                format!("\"guest\", since {why}"),
            )),
            None => Ok(Self { domain, ..self }),
        }
    }

    /// Sets the files and folders on the host that a user's command needs.
    pub fn with_files(mut self, files: Vec<PathBuf>) -> Result<Self, JobError> {
        check_files(&files)?;
        match &mut self.origin {
            JobOrigin::User(workload) => workload.files = files,
            JobOrigin::Tool(settings) => return Err(unknown_parameter(settings.workload, "files")),
        }
        Ok(self)
    }

    pub fn is_in_dom0(&self) -> bool {
        self.domain == Where::Dom0
    }

    /// The matrix keys of a user-defined workload.
    pub fn user(&self) -> Option<&UserCommand> {
        match &self.origin {
            JobOrigin::Tool(_) => None,
            JobOrigin::User(workload) => Some(&workload.user),
        }
    }

    /// `None` for a user-defined workload.
    fn settings(&self) -> Option<&Settings> {
        match &self.origin {
            JobOrigin::Tool(settings) => Some(settings),
            JobOrigin::User(_) => None,
        }
    }

    /// A user-defined workload has the default properties.
    fn definition(&self) -> &'static Workload {
        self.settings().map_or(&Workload::DEFAULT, |it| it.workload)
    }

    fn invocation(&self) -> Invocation {
        match &self.origin {
            JobOrigin::Tool(settings) => (settings.workload.invocation)(settings),
            JobOrigin::User(workload) => workload.invocation(),
        }
    }

    /// The workload's name, which all points of a sweep share.
    pub fn workload(&self) -> &str {
        match &self.origin {
            JobOrigin::Tool(settings) => settings.workload.name,
            JobOrigin::User(workload) => &workload.name,
        }
    }

    /// For a point of a sweep, callers also apply [`Role::unpriced`].
    pub fn role(&self) -> Role {
        match self.domain {
            Where::Guest => self.definition().role,
            // The cost of a system call in dom0 says nothing about its cost in a guest.
            Where::Dom0 => self.definition().role.unpriced(),
        }
    }

    /// Returns text such as `groups=4 loops=10`, with no `env` value and no credential. Jobs that
    /// have the same name and description do the same work.
    pub fn describe_parameters(&self) -> String {
        let parameters = match &self.origin {
            JobOrigin::Tool(Settings { workload, values }) => {
                let is_left_out = |name: &str, value: &Value| {
                    workload.parameters.iter().any(|it| {
                        it.name == name
                            && !it.is_described_at_full_default
                            && *value == it.default(Size::Full)
                    })
                };
                let described = (values.iter()).filter(|(name, value)| !is_left_out(name, value));
                let pairs = described.map(|(name, value)| format!("{name}={value}"));
                pairs.collect::<Vec<_>>().join(" ")
            }
            JobOrigin::User(workload) => workload.describe(),
        };
        let perf = if self.perf { " perf=true" } else { "" };
        let domain = if self.is_in_dom0() { " where=dom0" } else { "" };
        parameters + perf + domain
    }

    /// The command line for whichever version of the program a machine has installed.
    pub fn program(&self) -> Program {
        let program = self.invocation().program;
        if self.perf {
            perf::wrap(program)
        } else {
            program
        }
    }

    /// The command line for an xptibench image, whose programs are from Debian 12 or later.
    pub fn program_in_image(&self) -> Program {
        let mut program = self.program();
        let (Program::Installed(arguments) | Program::BuiltIn(arguments)) = &mut program;
        let extra = self.invocation().image_arguments;
        arguments.extend(extra.iter().map(|&it| it.to_owned()));
        program
    }

    pub fn is_built_in(&self) -> bool {
        self.definition().is_built_in
    }

    pub fn needs(&self) -> Needs {
        let mut needs = self.invocation().needs;
        if self.scratch_disk().is_some() {
            needs = needs.and_program("mke2fs", "e2fsprogs");
            // ext4 requests its checksum module at mount time, and the guest has no modprobe.
            needs.modules = ["crc32c_generic", "ext4"].map(str::to_owned).into();
        }
        if self.perf {
            needs = needs.and_program("perf", "linux-perf");
        }
        needs
    }

    /// The approximate duration of one run on the guest's clock, if the guest can use `pcpus` pCPUs.
    pub fn expected(&self, pcpus: u32) -> Duration {
        let invocation = self.invocation();
        let pcpus_used = invocation.parallelism.min(pcpus.into()).max(1);
        invocation.duration / pcpus_used as u32
    }

    /// How long to wait before treating a run as hung.
    pub fn deadline(&self, pcpus: u32) -> Duration {
        let slowest = self.expected(pcpus).saturating_mul(WORST_SLOWDOWN);
        slowest.saturating_add(START_ALLOWANCE)
    }

    /// Whether the job is from a stored plan, and its built-in benchmark now does different work.
    pub fn is_outdated(&self) -> bool {
        self.settings()
            .is_some_and(|Settings { workload, values }| {
                let mut fixed = workload.parameters.iter().filter(|it| it.is_fixed());
                fixed.any(|parameter| !values.contains_key(parameter.name))
            })
    }

    /// Whether timer interrupts are almost the job's only entries to the kernel.
    pub fn stays_in_user_mode(&self) -> bool {
        self.definition().stays_in_user_mode
    }

    /// Returns a shorter job for the pass that counts context switches, and the fraction of this
    /// job's work that the shorter one does.
    pub fn shortened(&self) -> (Self, f64) {
        let mut job = self.clone();
        let (Some(length), JobOrigin::Tool(settings)) = (self.invocation().length, &mut job.origin)
        else {
            return (job, 1.0);
        };
        let full = settings.integer(length.parameter).max(1);
        let short = (full / SHORTENING).max(length.shortest).min(full);
        settings.set(length.parameter, Value::Integer(short));
        (job, short as f64 / full as f64)
    }

    /// Adapts the job for a neighbour guest, which should be idle as little as possible. A run of
    /// the lab's default length is made longer, and `steady` is turned off because it pauses the
    /// program.
    pub fn sustained(mut self) -> Self {
        let length = self.invocation().length.map(|length| length.parameter);
        let JobOrigin::Tool(settings) = &mut self.origin else {
            return self;
        };
        if let Some(length) = length.filter(|&it| settings.value(it) == it.default(Size::Lab)) {
            let longer = Value::Integer(settings.integer(length).saturating_mul(LENGTHENING));
            if length.accepts(&longer) {
                settings.set(length, longer);
            }
        }
        if let Some(steady) = settings.values.get_mut(Parameter::STEADY.name) {
            *steady = Value::Flag(false);
        }
        self
    }

    /// Whether `metric` is meaningless when the guest's vCPUs share one pCPU or one instruction
    /// clock, because it then measures the order in which they ran and not the variant.
    pub fn is_artefact_of_shared_pcpu(&self, metric: &str) -> bool {
        self.settings()
            .is_some_and(|it| (it.workload.is_artefact_of_shared_pcpu)(it, metric))
    }

    /// Whether the job may reach blkback or netback in dom0.
    pub fn does_io(&self) -> bool {
        !self.is_in_dom0() && (self.scratch_disk().is_some() || self.peer().is_some())
    }

    /// The size in MiB of the blank disk to attach, and to name in [`crate::DISK_VARIABLE`].
    ///
    /// Each run makes a new file system on the disk, so one disk of the largest size serves every
    /// job. A job in dom0 uses a folder instead.
    pub fn scratch_disk(&self) -> Option<u64> {
        self.invocation()
            .scratch_disk
            .filter(|_| !self.is_in_dom0())
    }

    /// The client that a second guest, with the same image, runs while the measured guest runs
    /// [`Self::program`]. Both guests need [`crate::SERVER_VARIABLE`] and a network between them.
    ///
    /// Either guest may start first, and each fails if the other fails. [`Self::read`] expects the
    /// measured guest's output with the peer's stdout appended.
    pub fn peer(&self) -> Option<Program> {
        self.invocation().peer
    }

    /// Whether the job measures a server while a client runs.
    pub fn has_server(&self) -> bool {
        match self.user() {
            Some(user) => user.server.is_some(),
            None => self.invocation().has_server,
        }
    }

    /// The guest that dom0 starts and destroys, if the job times that and runs no program.
    pub fn started_guest(&self) -> Option<StartedGuest> {
        self.invocation().started_guest
    }

    /// Whether the job's program runs in the variant's guests, which stay up for the whole boot.
    pub fn runs_in_guests(&self) -> bool {
        !self.is_in_dom0() && self.started_guest().is_none()
    }

    /// The unit of work that [`Self::operations`] counts.
    pub fn counted_work(&self) -> Work {
        Work {
            unit: self.definition().operation.to_owned(),
            ..Work::operations()
        }
    }

    pub fn pinning(&self) -> Pinning {
        self.definition().pinning
    }

    /// Checks that the output shows a complete run, and returns the metrics with the primary first.
    pub fn read(&self, output: &Output) -> Result<Vec<Metric>, ReadError> {
        (output.check_status()).map_err(|error| with_server_log(error, output))?;
        let (output, counters) = perf::split(output);
        let mut metrics = match &self.origin {
            JobOrigin::Tool(settings) => (settings.workload.read)(settings, &output.text())?,
            JobOrigin::User(workload) => workload.read(&output)?,
        };
        if self.perf {
            metrics.extend(perf::metrics(&counters)?);
        }
        Ok(metrics)
    }

    /// The unit of work that `metric` implies, for use when [`Self::operations`] returns `None`.
    pub fn work(&self, metric: &Metric) -> Option<Work> {
        Work::by_convention(&metric.name, &metric.unit, metric.better)
    }

    /// If a valid fixed-rate run fell short of the requested rate, returns the requests per second
    /// that it reached.
    ///
    /// Saturation is a result and not a failure. [`Self::read`] then returns only informational
    /// metrics.
    pub fn saturation(&self, output: &Output) -> Option<f64> {
        self.read(output).ok()?;
        (self.definition().saturation)(self.settings()?, &output.text())
    }

    /// Checks that the run did its work, even if it was too short for the benchmark to time.
    pub fn check_done(&self, output: &Output) -> Result<(), ReadError> {
        match self.read(output) {
            Ok(_) | Err(ReadError::TooShort(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The number of operations in the measured window of a valid run, if the workload counts them.
    pub fn operations(&self, output: &Output) -> Option<u64> {
        self.check_done(output).ok()?;
        match &self.origin {
            JobOrigin::Tool(settings) => (settings.workload.operations)(settings, &output.text()),
            JobOrigin::User(workload) => workload.operations(&output.printed()).ok()?,
        }
    }
}

fn find(name: &str) -> Result<&'static Workload, JobError> {
    tools::find(name).ok_or_else(|| JobError::UnknownWorkload(name.to_owned()))
}

fn unknown_parameter(workload: &Workload, parameter: &str) -> JobError {
    JobError::UnknownParameter {
        workload: workload.name,
        parameter: parameter.to_owned(),
        known: workload.parameter_names(),
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        StoredJob::from(self.clone()) == StoredJob::from(other.clone())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job({} {})", self.workload(), self.describe_parameters())
    }
}
