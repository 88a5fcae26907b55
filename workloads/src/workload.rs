//! What every workload tells of itself, whether it is the catalogue's or a user's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Length, Metric, Needs, Output, Parameter, Parser, ReadError, Role, Settings, Work};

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
    /// Wherever the matrix put them.
    AsGuest,
    /// vCPUs 0 and 1 on one pCPU.
    FirstTwoTogether,
}

/// An entry of the catalogue, or a user's command.
pub trait Workload: Sync {
    /// Plans store the name, so a workload is never renamed or removed.
    fn name(&self) -> &str;

    /// One line on what it stresses.
    fn summary(&self) -> &'static str;

    fn role(&self) -> Role {
        Role::Ordinary
    }

    fn parameters(&self) -> &'static [Parameter];

    /// Such as `groups=4 loops=10`. Jobs of one name and description do the same work.
    fn describe(&self, settings: &Settings) -> String {
        let pairs = (settings.0.iter()).map(|(name, value)| format!("{name}={value}"));
        pairs.collect::<Vec<_>>().join(" ")
    }

    fn program(&self, settings: &Settings) -> Program;

    /// The same, with any options that versions older than Debian 12's would refuse.
    fn program_in_image(&self, settings: &Settings) -> Program {
        self.program(settings)
    }

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::default()
    }

    /// Whether the benchmark is part of xptibench, whatever programs it starts.
    fn is_built_in(&self, settings: &Settings) -> bool {
        self.needs(settings).packages.is_empty()
    }

    /// A rough length of one run when the guest has `pcpus` (at least 1) to run on.
    fn expected(&self, settings: &Settings, pcpus: u32) -> Duration;

    /// Whether it enters the kernel for next to nothing but timer interrupts.
    fn stays_in_user_mode(&self) -> bool {
        false
    }

    /// `None` if a run cannot be cut short.
    fn length(&self, _settings: &Settings) -> Option<Length> {
        None
    }

    /// A parameter whose lab default suits only the default of `given`, and so gives way when a
    /// matrix sets that.
    fn gives_way_to(&self, _given: &str) -> Option<Parameter> {
        None
    }

    /// The size in MiB of the blank disk that it needs.
    fn scratch_disk(&self, _settings: &Settings) -> Option<u64> {
        None
    }

    /// What a second guest runs meanwhile.
    fn peer(&self, _settings: &Settings) -> Option<Program> {
        None
    }

    /// Whether it may reach dom0's backends: blkback or netback.
    fn does_io(&self, settings: &Settings) -> bool {
        self.scratch_disk(settings).is_some() || self.peer(settings).is_some()
    }

    fn pinning(&self) -> Pinning {
        Pinning::AsGuest
    }

    /// The metrics, primary first, once `text` (both streams) shows that the work was done.
    fn read(&self, settings: &Settings, text: &str) -> Result<Vec<Metric>, ReadError>;

    /// The same, for a workload to which it matters which stream said what.
    fn read_streams(&self, settings: &Settings, output: &Output) -> Result<Vec<Metric>, ReadError> {
        self.read(settings, &output.text())
    }

    /// The work that one of its metrics is a figure for, where [`Self::operations`] gives none.
    fn work(&self, metric: &Metric) -> Option<Work> {
        Work::by_convention(&metric.name, &metric.unit, metric.better)
    }

    /// Whether a metric tells how vCPUs took turns, and nothing of a variant, where they have one
    /// pCPU or one instruction clock between them.
    fn is_artefact_of_shared_pcpu(&self, _settings: &Settings, _metric: &str) -> bool {
        false
    }

    /// The requests a second that a valid run reached, if it missed the rate asked of it.
    fn saturation(&self, _settings: &Settings, _text: &str) -> Option<f64> {
        None
    }

    /// How many operations fall in the run's window, where that is known exactly.
    fn operations(&self, _settings: &Settings, _output: &Output) -> Option<u64> {
        None
    }

    /// The parser behind [`Self::read`], where users may have saved such output.
    fn parser(&self) -> Option<Parser> {
        None
    }
}
