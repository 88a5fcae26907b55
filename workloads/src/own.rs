//! A workload of the user's own: a shell command, and a pattern that finds its one figure.

use std::collections::HashSet;
use std::path::PathBuf;

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::reading::{number, quote};
use crate::{
    Better, FILES_FOLDER, JobError, Metric, Needs, Output, Parameter, Program, ReadError, Value,
};

const LONGEST_COMMAND: usize = 16 * 1024;
const LONGEST_PATTERN: usize = 1024;
const LONGEST_LABEL: usize = 64;
const MOST_PACKAGES: usize = 256;
const MOST_FILES: usize = 256;

/// What a matrix says about a workload of the user's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Own {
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

impl Own {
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

    pub(crate) fn program(&self, files: &[PathBuf]) -> Program {
        let script = match files {
            [] => self.command.clone(),
            _ => format!("cd {FILES_FOLDER} || exit\n{}", self.command),
        };
        Program::Installed(vec!["sh".to_owned(), "-c".to_owned(), script])
    }

    pub(crate) fn needs(&self, files: &[PathBuf]) -> Needs {
        // Debian's packages take these two for granted and do not declare them.
        let mut packages = vec!["coreutils".to_owned(), "dash".to_owned()];
        packages.extend(self.packages.iter().cloned());
        packages.sort();
        packages.dedup();
        Needs {
            packages,
            programs: vec!["sh".to_owned()],
            whole_packages: true,
            files: files.to_vec(),
            ..Needs::default()
        }
    }

    pub(crate) fn read(&self, output: &Output) -> Result<Vec<Metric>, ReadError> {
        let regex = self
            .regex()
            .map_err(|error| ReadError::Failed(error.to_string()))?;
        let (found, figure) = [&output.stdout, &output.stderr]
            .into_iter()
            .find_map(|stream| regex.captures_iter(stream).last())
            .and_then(|groups| Some((groups.get(0)?.as_str(), groups.get(1)?.as_str())))
            .ok_or_else(|| {
                ReadError::Missing(format!("match for the pattern {}", quote(&self.pattern)))
            })?;
        let value = number(figure.trim(), found)?;
        if value == 0.0 {
            return Err(ReadError::TooShort(format!(
                "{} gives zero, which has no ratio",
                quote(found)
            )));
        }
        Ok(vec![Metric::new(
            &self.metric,
            value,
            &self.unit,
            self.better,
        )])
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
