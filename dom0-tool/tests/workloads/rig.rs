//! Runs a job in a private folder, and checks that it left nothing behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use xptibench_workloads::{DISK_VARIABLE, Job, Metric, Output, Program, SCRATCH_VARIABLE, Size};

use crate::skip::skip;

/// `parameters` is the inside of a matrix's table, with commas between its lines.
#[cfg(test)]
pub fn job(workload: &str, parameters: &str) -> Job {
    let parameters = toml::from_str(&parameters.replace(", ", "\n")).unwrap();
    Job::new(workload, &parameters, Size::Lab).unwrap()
}

/// Whether this machine has the job's programs. Each that it lacks is a skip.
pub fn can_run(job: &Job) -> bool {
    let needs = job.needs();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = |program: &&String| {
        std::env::split_paths(&path)
            .chain(["/usr/sbin".into()])
            .any(|folder| folder.join(program).is_file())
    };
    let programs = needs
        .programs
        .iter()
        .chain(needs.crates.iter().map(|one| &one.program));
    let exists = |path: &&String| {
        path.split('*')
            .next()
            .is_some_and(|start| Path::new(start).exists())
    };
    let missing: Vec<_> = programs
        .filter(|one| !on_path(one))
        .chain(needs.paths.iter().filter(|one| !exists(one)))
        .collect();
    missing.iter().for_each(|lacking| skip(lacking));
    missing.is_empty()
}

pub struct Rig(TempDir);

#[cfg(test)]
impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Servers run as another user when the tests run as root.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    pub fn command(&self, program: &Program) -> Command {
        let (first, arguments) = match program {
            Program::Installed(words) => (Command::new(&words[0]), words[1..].to_vec()),
            Program::BuiltIn(words) => (
                Command::new(env!("CARGO_BIN_EXE_xptibench")),
                [&["builtin".to_owned()], &words[..]].concat(),
            ),
        };
        let mut command = first;
        command
            .args(arguments)
            .env("LC_ALL", "C")
            .env_remove(DISK_VARIABLE);
        command
            .env("TMPDIR", self.0.path())
            .env(SCRATCH_VARIABLE, self.0.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The processes that work in our folder, as servers do, with their names.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let ours = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let folder: PathBuf = fs::read_link(entry.path().join("cwd")).ok()?;
            let name = fs::read_to_string(entry.path().join("cmdline")).ok()?;
            folder.starts_with(self.0.path()).then_some((id, name))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(ours)
            .collect()
    }

    pub fn assert_clean(&self) {
        assert_eq!(self.processes(), []);
        assert_eq!(fs::read_dir(self.0.path()).unwrap().count(), 0);
    }
}

#[cfg(test)]
pub fn finish(child: Child) -> Output {
    let ended = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Output {
        stdout,
        stderr,
        status: ended.status.code(),
        elapsed: Duration::ZERO,
    }
}

#[cfg(test)]
pub fn run(job: &Job) -> Output {
    let rig = Rig::new();
    let output = finish(rig.command(&job.program()).spawn().unwrap());
    rig.assert_clean();
    output
}

/// The metrics of a run that must be valid.
#[cfg(test)]
pub fn valid(job: &Job, output: &Output) -> Vec<Metric> {
    let metrics = job
        .read(output)
        .unwrap_or_else(|error| panic!("{job:?}: {error}\n{}\n{}", output.stdout, output.stderr));
    let fits =
        |metric: &Metric| metric.value.is_finite() && (metric.value > 0.0 || metric.informational);
    assert!(metrics.iter().all(fits), "{job:?}: {metrics:?}");
    if let Program::BuiltIn(_) = job.program() {
        assert!(output.span().is_some(), "{job:?} printed no span");
    }
    metrics
}
