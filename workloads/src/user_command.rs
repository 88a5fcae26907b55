//! A user's workload: a shell command, and a pattern that finds its one figure.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::reading::{number, quote};
use crate::{
    Better, FILES_FOLDER, JobError, Metric, Needs, Output, Parameter, Program, ReadError, Settings,
    Value, Workload,
};

const LONGEST_COMMAND: usize = 16 * 1024;
const LONGEST_PATTERN: usize = 1024;
const LONGEST_LABEL: usize = 64;
const MOST_PACKAGES: usize = 256;
const MOST_FILES: usize = 256;

/// What a matrix says about a user's workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserCommand {
    /// Run by `sh -c`.
    pub command: String,
    /// A regular expression with one group, around the figure. The last match counts, since
    /// progress lines come before results.
    pub pattern: String,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    /// Debian packages that the command needs.
    pub packages: Vec<String>,
    /// The expected length of a run.
    pub seconds: u64,
}

impl UserCommand {
    pub(crate) fn check(&self) -> Result<(), JobError> {
        let fault = |key: &str, rule: String| Err(JobError::bad_value(key, rule));
        if self.command.trim().is_empty()
            || self.command.len() > LONGEST_COMMAND
            || self.command.contains('\0')
        {
            return fault(
                "command",
                format!("a shell command of 1 to {LONGEST_COMMAND} bytes, with no NUL"),
            );
        }
        self.regex()?;
        if self.metric.trim().is_empty() {
            return fault("metric", "a name, such as \"time\"".to_owned());
        }
        for (key, label) in [("metric", &self.metric), ("unit", &self.unit)] {
            if label.len() > LONGEST_LABEL || label.contains(char::is_control) {
                return fault(key, format!("one line of at most {LONGEST_LABEL} bytes"));
            }
        }
        if self.packages.len() > MOST_PACKAGES {
            return fault(
                "packages",
                format!("a list of at most {MOST_PACKAGES} packages"),
            );
        }
        if let Some(name) = self.packages.iter().find(|name| !is_package_name(name)) {
            return fault(
                "packages",
                format!("names of Debian packages, which {} is not", quote(name)),
            );
        }
        if !Parameter::SECONDS.accepts(&Value::Integer(self.seconds)) {
            return fault("seconds", Parameter::SECONDS.accepted());
        }
        Ok(())
    }

    fn regex(&self) -> Result<Regex, JobError> {
        let fault = |rule: String| JobError::bad_value("pattern", rule);
        if self.pattern.len() > LONGEST_PATTERN {
            return Err(fault(format!("at most {LONGEST_PATTERN} bytes long")));
        }
        let regex = RegexBuilder::new(&self.pattern)
            .multi_line(true)
            .crlf(true)
            .size_limit(1 << 18)
            .build()
            .map_err(|error| fault(format!("a regular expression ({error})")))?;
        match regex.captures_len() - 1 {
            1 => Ok(regex),
            groups => Err(fault(format!(
                "a regular expression with one group around the figure, such as \
                 'Time: ([0-9.]+)'; it has {groups} (write others as (?:...))"
            ))),
        }
    }
}

/// A user's command under its name, with the host's files and folders that it needs.
#[derive(Clone)]
pub(crate) struct UserWorkload {
    pub name: String,
    pub user: UserCommand,
    pub files: Vec<PathBuf>,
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
        let UserCommand {
            command, pattern, ..
        } = &self.user;
        format!("command={command:?} pattern={pattern:?}")
    }

    fn program(&self, _settings: &Settings) -> Program {
        let script = match self.files[..] {
            [] => self.user.command.clone(),
            _ => format!("cd {FILES_FOLDER} || exit\n{}", self.user.command),
        };
        Program::Installed(vec!["sh".to_owned(), "-c".to_owned(), script])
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
    fn does_io(&self, _settings: &Settings) -> bool {
        true
    }

    fn read(&self, _settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError> {
        let user = &self.user;
        let regex = user
            .regex()
            .map_err(|error| ReadError::Failed(error.to_string()))?;
        let (found, figure) = (regex.captures_iter(text).last())
            .and_then(|groups| Some((groups.get(0)?.as_str(), groups.get(1)?.as_str())))
            .ok_or_else(|| {
                ReadError::Missing(format!("match for the pattern {}", quote(&user.pattern)))
            })?;
        let value = number(figure.trim(), found)?;
        if value == 0.0 {
            return Err(ReadError::TooShort(format!(
                "{} gives zero, which has no ratio",
                quote(found)
            )));
        }
        Ok(vec![Metric::new(
            &user.metric,
            value,
            &user.unit,
            user.better,
        )])
    }

    /// stderr counts only if stdout has no match, and no match spans the two.
    fn read_streams(&self, settings: &Settings, output: &Output) -> Result<Vec<Metric>, ReadError> {
        match self.read(settings, &output.stdout) {
            Err(ReadError::Missing(_)) => self.read(settings, &output.stderr),
            read => read,
        }
    }
}

/// The files share one folder in the guest, so their names must differ.
pub(crate) fn check_files(files: &[PathBuf]) -> Result<(), JobError> {
    let fault = |rule: String| Err(JobError::bad_value("files", rule));
    if files.len() > MOST_FILES {
        return fault(format!("a list of at most {MOST_FILES} files or folders"));
    }
    let mut names = HashSet::new();
    match files
        .iter()
        .find(|file| file.file_name().is_none_or(|name| !names.insert(name)))
    {
        Some(file) => fault(format!(
            "files or folders that each end in a name of their own, which {} does not",
            quote(&file.to_string_lossy())
        )),
        None => Ok(()),
    }
}

/// Debian Policy, section 5.6.1. It also keeps a name from being read as an option.
fn is_package_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    (2..=LONGEST_LABEL * 2).contains(&name.len())
        && name.starts_with(plain)
        && name.chars().all(|c| plain(c) || "+-.".contains(c))
}
