//! A workload with every parameter settled: what a plan stores and a guest runs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::reading::quote;
use crate::user::{UserWorkload, check_files};
use crate::{
    Metric, Needs, Output, Parameter, Pinning, Program, ReadError, Role, Settings, Size,
    UserCommand, Value, Work, Workload, catalogue, perf_stat,
};

/// A deadline leaves room for this slowdown, and then for [`GRACE`].
const WORST_SLOWDOWN: u32 = 10;
/// Starting a program can take this long where the emulator's slowness shows on the clock.
const GRACE: Duration = Duration::from_secs(60);

/// Why a matrix's workload cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("there is no workload {}; `xptibench list` shows them", quote(.0))]
    UnknownWorkload(String),
    #[error("`{0}` is one of xptibench's workloads; give yours another name, or drop `command`")]
    NameTaken(String),
    #[error("{workload} has no parameter {}; it has {}", quote(.parameter), catalogue::parameter_names(.workload).join(", "))]
    UnknownParameter {
        workload: &'static str,
        parameter: String,
    },
    #[error("`{parameter}` must be {rule}")]
    BadValue { parameter: String, rule: String },
}

impl JobError {
    pub(crate) fn bad_value(parameter: &str, rule: String) -> Self {
        Self::BadValue {
            parameter: parameter.to_owned(),
            rule,
        }
    }

    /// The key at fault, unless the workload's name is.
    pub fn parameter(&self) -> Option<&str> {
        match self {
            Self::UnknownWorkload(_) => None,
            Self::NameTaken(_) => Some("command"),
            Self::UnknownParameter { parameter, .. } | Self::BadValue { parameter, .. } => {
                Some(parameter)
            }
        }
    }
}

/// A workload with every parameter settled.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Job {
    source: Source,
    settings: Settings,
    perf: bool,
    place: Where,
}

/// The domain that runs a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Where {
    #[default]
    Guest,
    Dom0,
}

/// Who holds the workload. Only [`Job::definition`] and the stored form need to know.
#[derive(Clone)]
enum Source {
    Catalogue(&'static dyn Workload),
    User(Box<UserWorkload>),
}

impl Job {
    /// A workload of the catalogue. `parameters` override the defaults of `size`.
    pub fn new(
        workload: &str,
        parameters: &BTreeMap<String, Value>,
        size: Size,
    ) -> Result<Self, JobError> {
        let workload = find(workload)?;
        let known = workload.parameters();
        let mut values: BTreeMap<_, _> = known
            .iter()
            .map(|p| (p.name.to_owned(), p.default(size)))
            .collect();
        let displaced = parameters.keys().filter_map(|it| workload.gives_way_to(it));
        values.extend(displaced.map(|it| (it.name.to_owned(), it.default(Size::Full))));
        for (name, value) in parameters {
            let Some(parameter) =
                catalogue::parameters(workload).find(|parameter| parameter.name == name)
            else {
                return Err(JobError::UnknownParameter {
                    workload: workload.name(),
                    parameter: name.clone(),
                });
            };
            if !parameter.accepts(value) {
                let given = match value {
                    Value::Text(text) => format!("the text {}", quote(text)),
                    other => other.to_string(),
                };
                return Err(JobError::bad_value(
                    name,
                    format!("{}, not {given}", parameter.accepted()),
                ));
            }
            values.insert(name.clone(), value.clone());
        }
        let perf = values.remove(Parameter::PERF.name) == Some(Value::Flag(true));
        let place = match values.remove(Parameter::WHERE.name) {
            Some(Value::Text(word)) if word == "dom0" => Where::Dom0,
            _ => Where::Guest,
        };
        let job = Self {
            source: Source::Catalogue(workload),
            settings: Settings(values),
            perf,
            place: Where::Guest,
        };
        job.placed(place)
    }

    /// A user's command, under a name that is not in the catalogue.
    pub fn user_command(name: &str, user: UserCommand) -> Result<Self, JobError> {
        if find(name).is_ok() {
            return Err(JobError::NameTaken(name.to_owned()));
        }
        user.check()?;
        Ok(Self {
            source: Source::User(Box::new(UserWorkload {
                name: name.to_owned(),
                user,
                files: Vec::new(),
            })),
            settings: Settings(BTreeMap::new()),
            perf: false,
            place: Where::Guest,
        })
    }

    /// Sets what the parameter `perf` does, for a user's command.
    pub fn with_perf(self, perf: bool) -> Self {
        Self { perf, ..self }
    }

    /// Sets what the parameter `where` does.
    pub fn placed(self, place: Where) -> Result<Self, JobError> {
        let need = match self.pinning() {
            _ if self.peer().is_some() => Some("its client is in a second guest"),
            Pinning::FirstTwoTogether => Some("it pins its guest's vCPUs"),
            Pinning::AsGuest => None,
        };
        match need.filter(|_| place == Where::Dom0) {
            Some(need) => Err(JobError::bad_value(
                "where",
                format!("\"guest\", since {need}"),
            )),
            None => Ok(Self { place, ..self }),
        }
    }

    pub fn is_in_dom0(&self) -> bool {
        self.place == Where::Dom0
    }

    /// The keys of a user's workload.
    pub fn user(&self) -> Option<&UserCommand> {
        match &self.source {
            Source::Catalogue(_) => None,
            Source::User(workload) => Some(&workload.user),
        }
    }

    /// Gives a user's command the host's files and folders that it needs.
    pub fn with_files(mut self, files: Vec<PathBuf>) -> Result<Self, JobError> {
        check_files(&files)?;
        match &mut self.source {
            Source::User(workload) => workload.files = files,
            Source::Catalogue(workload) => {
                return Err(JobError::UnknownParameter {
                    workload: (*workload).name(),
                    parameter: "files".to_owned(),
                });
            }
        }
        Ok(self)
    }

    fn definition(&self) -> &dyn Workload {
        match &self.source {
            Source::Catalogue(workload) => *workload,
            Source::User(workload) => &**workload,
        }
    }

    /// The workload's name, which the points of a sweep share.
    pub fn workload(&self) -> &str {
        self.definition().name()
    }

    /// For a point of a sweep, see [`Role::unpriced`].
    pub fn role(&self) -> Role {
        match self.place {
            Where::Guest => self.definition().role(),
            // What dom0 pays for a system call says nothing of a guest.
            Where::Dom0 => self.definition().role().unpriced(),
        }
    }

    /// Such as `groups=4 loops=10`. It holds no `env` value and no credential.
    pub fn describe_parameters(&self) -> String {
        let perf = if self.perf { " perf=true" } else { "" };
        let place = if self.is_in_dom0() { " where=dom0" } else { "" };
        self.definition().describe(&self.settings) + perf + place
    }

    /// For whatever version of the program a machine has.
    pub fn program(&self) -> Program {
        self.under_perf(self.definition().program(&self.settings))
    }

    /// For our images, whose programs are those of Debian 12 or later.
    pub fn program_in_image(&self) -> Program {
        self.under_perf(self.definition().program_in_image(&self.settings))
    }

    fn under_perf(&self, program: Program) -> Program {
        if self.perf {
            perf_stat::program(program)
        } else {
            program
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.definition().is_built_in(&self.settings)
    }

    pub fn needs(&self) -> Needs {
        let mut needs = self.definition().needs(&self.settings);
        if self.scratch_disk().is_some() {
            needs = catalogue::with_disk(needs);
        }
        if self.perf {
            perf_stat::needs(needs)
        } else {
            needs
        }
    }

    /// A rough length of one run, on the guest's clock, when the guest has `pcpus` to run on.
    pub fn expected(&self, pcpus: u32) -> Duration {
        self.definition().expected(&self.settings, pcpus.max(1))
    }

    /// Whether it is from a stored plan, and its built-in benchmark has since changed the work it does.
    pub fn is_outdated(&self) -> bool {
        catalogue::is_outdated(self.workload(), &self.settings)
    }

    /// Whether it enters the kernel for next to nothing but timer interrupts.
    pub fn stays_in_user_mode(&self) -> bool {
        self.definition().stays_in_user_mode()
    }

    /// The job of a counted pass, and the share of this one's work that it does.
    pub fn shortened(&self) -> (Self, f64) {
        let mut short = self.clone();
        let length = self.definition().length(&self.settings);
        let share = length.map_or(1.0, |length| length.cut(&mut short.settings));
        (short, share)
    }

    /// The job of a neighbour, which is to pause as seldom as can be. `steady` holds a program still.
    pub fn sustained(mut self) -> Self {
        if let Some(length) = self.definition().length(&self.settings) {
            length.stretch(&mut self.settings);
        }
        if let Some(steady) = self.settings.0.get_mut(catalogue::STEADY.name) {
            *steady = Value::Flag(false);
        }
        self
    }

    /// Whether the metric of this name tells how vCPUs took turns, and nothing of a variant, where
    /// they have one pCPU or one instruction clock between them.
    pub fn is_artefact_of_shared_pcpu(&self, metric: &str) -> bool {
        (self.definition()).is_artefact_of_shared_pcpu(&self.settings, metric)
    }

    /// How long to wait before calling a run hung.
    pub fn deadline(&self, pcpus: u32) -> Duration {
        self.expected(pcpus)
            .saturating_mul(WORST_SLOWDOWN)
            .saturating_add(GRACE)
    }

    /// Whether the job may reach dom0's backends.
    pub fn does_io(&self) -> bool {
        !self.is_in_dom0() && self.definition().does_io(&self.settings)
    }

    /// The size in MiB of the blank disk to attach, and to name in [`crate::DISK_VARIABLE`].
    ///
    /// Each run makes a new file system on it, so one disk of the largest size serves every job.
    /// dom0 has a folder in its place.
    pub fn scratch_disk(&self) -> Option<u64> {
        (self.definition().scratch_disk(&self.settings)).filter(|_| !self.is_in_dom0())
    }

    /// What a second guest, with the same image, runs while the measured one runs
    /// [`Self::program`]. Both need [`crate::SERVER_VARIABLE`] and a network between them.
    ///
    /// Either may start first, and each fails if the other does. [`Self::read`] takes the
    /// measured guest's output with the peer's stdout added to its own.
    pub fn peer(&self) -> Option<Program> {
        self.definition().peer(&self.settings)
    }

    pub fn pinning(&self) -> Pinning {
        self.definition().pinning()
    }

    /// The run's metrics, primary first, if its output shows that the work was done.
    pub fn read(&self, output: &Output) -> Result<Vec<Metric>, ReadError> {
        output.check_status()?;
        let (output, counters) = perf_stat::split(output);
        let mut metrics = self.definition().read_streams(&self.settings, &output)?;
        if self.perf {
            metrics.extend(perf_stat::metrics(&counters)?);
        }
        Ok(metrics)
    }

    /// The work that one of its metrics is a figure for, where [`Self::operations`] gives none.
    pub fn work(&self, metric: &Metric) -> Option<Work> {
        self.definition().work(metric)
    }

    /// The requests a second that a valid run reached, if it missed the rate asked of it.
    ///
    /// That is a finding and no failure. [`Self::read`] then gives informational metrics only.
    pub fn saturation(&self, output: &Output) -> Option<f64> {
        self.read(output).ok()?;
        self.definition().saturation(&self.settings, &output.text())
    }

    /// Whether the work was done, though perhaps too little of it for the benchmark's own figures.
    pub fn check_done(&self, output: &Output) -> Result<(), ReadError> {
        match self.read(output) {
            Ok(_) | Err(ReadError::TooShort(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// All operations in the window of a run that did its work, for workloads that count them.
    pub fn operations(&self, output: &Output) -> Option<u64> {
        self.check_done(output).ok()?;
        self.definition().operations(&self.settings, output)
    }
}

fn find(name: &str) -> Result<&'static dyn Workload, JobError> {
    catalogue::find(name).ok_or_else(|| JobError::UnknownWorkload(name.to_owned()))
}

/// A job in `plan.json`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Stored {
    workload: String,
    #[serde(default)]
    parameters: BTreeMap<String, Value>,
    #[serde(rename = "own", default, skip_serializing_if = "Option::is_none")]
    user: Option<UserCommand>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    perf: bool,
    #[serde(default, rename = "where")]
    place: Where,
}

impl From<Job> for Stored {
    fn from(job: Job) -> Self {
        let workload = job.workload().to_owned();
        let (user, files) = match job.source {
            Source::Catalogue(_) => (None, Vec::new()),
            Source::User(workload) => (Some(workload.user), workload.files),
        };
        Self {
            workload,
            parameters: job.settings.0,
            user,
            files,
            perf: job.perf,
            place: job.place,
        }
    }
}

/// Checks no limit, and lets a user's workload keep a name that the catalogue has since taken:
/// a plan that was valid once stays readable.
impl TryFrom<Stored> for Job {
    type Error = JobError;

    fn try_from(stored: Stored) -> Result<Self, JobError> {
        let source = match stored.user {
            Some(user) => Source::User(Box::new(UserWorkload {
                name: stored.workload,
                user,
                files: stored.files,
            })),
            None => Source::Catalogue(find(&stored.workload)?),
        };
        Ok(Self {
            source,
            settings: Settings(stored.parameters),
            perf: stored.perf,
            place: stored.place,
        })
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        Stored::from(self.clone()) == Stored::from(other.clone())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job({} {})", self.workload(), self.describe_parameters())
    }
}
