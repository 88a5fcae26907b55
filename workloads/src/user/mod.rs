//! A user's workload: shell commands, and patterns that find its figures.
//!
//! `builtin own` runs it, and this side reads what that printed.

mod keys;
pub(crate) mod pattern;
mod secrets;
pub(crate) mod template;

use std::path::PathBuf;
use std::time::Duration;

use crate::builtin::{ASIDE_LABEL, TIME_LABEL};
use crate::reading::{number, quote};
use crate::{Metric, Needs, Output, Parameter, Program, ReadError, Settings, Workload};
use keys::Operations;
pub(crate) use keys::check_files;
pub use keys::{Server, UserCommand, UserMetric};
use pattern::Pattern;

/// A user's command under its name, with the host's files and folders that it needs.
#[derive(Clone)]
pub(crate) struct UserWorkload {
    pub name: String,
    pub user: UserCommand,
    pub files: Vec<PathBuf>,
}

impl UserWorkload {
    fn has_peer(&self) -> bool {
        (self.user.server.as_ref()).is_some_and(|it| it.client_has_own_guest)
    }

    /// `side` is what this guest does of it.
    fn own(&self, side: &str) -> Program {
        let user = &self.user;
        let mut options = vec![("side", side.to_owned())];
        options.extend(user.scripts().map(|(key, script)| (key, script.clone())));
        let port = user.server.as_ref().and_then(|it| it.port);
        options.extend(port.map(|port| ("port", port.to_string())));
        options.extend(user.disk.map(|size| ("disk", size.to_string())));
        for (key, values) in [("env", &user.env), ("parameter", &user.parameters)] {
            options.extend(
                values
                    .iter()
                    .map(|(name, it)| (key, format!("{name}={it}"))),
            );
        }
        let names = self.files.iter().filter_map(|file| file.file_name());
        options.extend(names.map(|name| ("file", name.to_string_lossy().into_owned())));
        let printed = matches!(user.counting(), Ok(Some(Operations::Printed(_))));
        let patterns = user.metrics().filter_map(|metric| metric.pattern.as_ref());
        let patterns = patterns.chain(user.operations.iter().filter(|_| printed));
        options.extend(patterns.map(|pattern| ("pattern", pattern.clone())));
        let options = (options.iter()).map(|(key, value)| format!("--{key}={value}"));
        Program::BuiltIn(["own".to_owned()].into_iter().chain(options).collect())
    }

    fn count(&self, printed: &Output) -> Result<Option<u64>, ReadError> {
        let counting = self.user.counting();
        match counting.map_err(|error| ReadError::Failed(error.to_string()))? {
            None => Ok(None),
            Some(Operations::Fixed(count)) => Ok(Some(count)),
            Some(Operations::Printed(pattern)) => match pattern.read(printed)? {
                count if count >= 1.0 && count.fract() == 0.0 => Ok(Some(count as u64)),
                count => Err(ReadError::NotDone(format!(
                    "`operations` finds {count}, and not a whole number above 0"
                ))),
            },
        }
    }
}

impl Output {
    /// What a program itself printed, without the lines that xptibench adds.
    pub fn printed(&self) -> Self {
        let (output, _) = crate::perf_stat::split(self);
        let is_ours = |line: &&str| line.starts_with(ASIDE_LABEL) || line.starts_with(TIME_LABEL);
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| {
            text.split_inclusive('\n')
                .filter(|it| !is_ours(it))
                .collect()
        });
        Self {
            stdout,
            stderr,
            ..output
        }
    }

    /// The last lines of a user's `setup`, `server` and `warmup`, and of a `command` that was cut short.
    /// Each follows its key.
    pub fn asides(&self) -> impl Iterator<Item = &str> {
        (self.stdout.lines()).filter_map(|line| line.strip_prefix(ASIDE_LABEL))
    }
}

fn own_time(output: &Output) -> Result<f64, ReadError> {
    let mut lines = output.stdout.lines().rev();
    let line = lines.find_map(|line| line.strip_prefix(TIME_LABEL));
    let line = line.ok_or_else(|| ReadError::Missing("time of the command".to_owned()))?;
    number(line.trim(), line)
}

impl Workload for UserWorkload {
    fn name(&self) -> &str {
        &self.name
    }

    fn summary(&self) -> &'static str {
        "A shell command from the matrix"
    }

    fn parameters(&self) -> &'static [Parameter] {
        &[]
    }

    fn describe(&self, _settings: &Settings) -> String {
        let user = &self.user;
        let patterns = user.metrics().filter_map(|it| it.pattern.as_ref());
        let texts = (user.scripts().chain(patterns.map(|it| ("pattern", it))))
            .chain(user.operations.iter().map(|it| ("operations", it)));
        let mut words: Vec<_> = texts.map(|(key, text)| format!("{key}={text:?}")).collect();
        words.extend((user.parameters.iter()).map(|(name, it)| format!("{name}={it:?}")));
        words.extend(user.env.keys().map(|name| format!("env.{name}")));
        words.extend(user.disk.map(|size| format!("disk={size}M")));
        words.extend(self.has_peer().then(|| "client=guest".to_owned()));
        secrets::without_credentials(&words.join(" "))
    }

    fn program(&self, _settings: &Settings) -> Program {
        self.own(if self.has_peer() { "server" } else { "both" })
    }

    fn peer(&self, _settings: &Settings) -> Option<Program> {
        self.has_peer().then(|| self.own("client"))
    }

    fn scratch_disk(&self, _settings: &Settings) -> Option<u64> {
        self.user.disk
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        // Debian's packages take these two Essential ones for granted and do not declare them.
        let mut packages = vec!["coreutils".to_owned(), "dash".to_owned()];
        packages.extend(self.user.packages.iter().cloned());
        packages.sort();
        packages.dedup();
        Needs {
            packages,
            programs: vec!["sh".to_owned()],
            whole_packages: true,
            files: self.files.clone(),
            ..Needs::default()
        }
    }

    fn is_built_in(&self, _settings: &Settings) -> bool {
        false
    }

    fn expected(&self, _settings: &Settings, _pcpus: u32) -> Duration {
        Duration::from_secs(self.user.seconds)
    }

    /// Nothing rules it out for a shell command.
    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let output = Output {
            stdout: text.to_owned(),
            ..Output::default()
        };
        self.read_streams(settings, &output)
    }

    fn read_streams(&self, _: &Settings, output: &Output) -> Result<Vec<Metric>, ReadError> {
        let printed = output.printed();
        let read = |metric: &UserMetric| {
            let value = match &metric.pattern {
                Some(pattern) => (Pattern::new(pattern).map_err(ReadError::Failed))?.read(&printed),
                None => own_time(output),
            };
            Ok(Metric::new(
                &metric.name,
                value?,
                &metric.unit,
                metric.better,
            ))
        };
        let metrics: Vec<Metric> = self.user.metrics().map(read).collect::<Result<_, _>>()?;
        self.count(&printed)?;
        match metrics.first().filter(|primary| primary.value == 0.0) {
            Some(primary) => Err(ReadError::TooShort(format!(
                "{} is zero, which has no ratio",
                quote(&primary.name)
            ))),
            None => Ok(metrics),
        }
    }

    fn operations(&self, _settings: &Settings, output: &Output) -> Option<u64> {
        self.count(&output.printed()).ok()?
    }
}
