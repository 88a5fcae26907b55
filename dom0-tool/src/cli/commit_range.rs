//! The flags and the start-up that `series` and `bisect` share.

use std::path::PathBuf;

use super::options::{HostArgs, NoRebootArg, StartArgs};
use super::{Exit, Failure, OrExit, dialogue, matrix};
use crate::analysis::Margin;
use crate::experiment::{CommitsToBuild, MatrixTemplate, RangeCommand, RangeConfig};
use crate::host::Departure;
use crate::source::{Range, Repository};
use crate::xen;

#[derive(clap::Args)]
pub struct RangeArgs {
    /// A clone of Xen, which is only read
    repo: PathBuf,
    /// What to run on each commit: a matrix file, or the name of a preset [default: commits]
    #[arg(long)]
    matrix: Option<PathBuf>,
    /// Which of the matrix's variants to run each commit as, if it has several
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Run only this one of the matrix's workloads
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Xen boot options for every commit, added after those of the matrix
    #[arg(long, value_name = "OPTIONS", value_parser = xen_options)]
    xen: Option<xen::Options>,
    /// The largest difference that does not matter
    #[arg(
        long,
        default_value_t,
        value_name = "PERCENT",
        allow_hyphen_values = true
    )]
    margin: Margin,
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    host: HostArgs,
}

fn xen_options(text: &str) -> anyhow::Result<xen::Options> {
    let options = xen::Options::try_from(text.to_owned())?;
    options.check_for_xen()?;
    Ok(options)
}

impl RangeArgs {
    /// Starts `command` on the commits that `select_commits` picks. Only `series` has the flags
    /// for `boots` and `no_reboot`.
    pub fn start(
        &self,
        command: RangeCommand,
        select_commits: impl FnOnce(&Repository) -> anyhow::Result<Range>,
        boots: Option<u32>,
        no_reboot: &NoRebootArg,
    ) -> Result<Exit, Failure> {
        let name = match command {
            RangeCommand::Series => "series",
            RangeCommand::Bisect { .. } => "bisect",
        };
        let out = dialogue::choose_out(&self.start, name)?;
        let (text, base) =
            matrix::find_or_preset(self.matrix.as_deref(), "commits").or_exit(Exit::BadInput)?;
        let template = MatrixTemplate {
            name: self.matrix.clone(),
            text,
            base,
            variant: self.variant.clone(),
            workload: self.workload.clone(),
            boots,
            xen: self.xen.clone().unwrap_or_default(),
        };
        let (repo, options) = (&self.repo, self.host.options(no_reboot));
        let config = RangeConfig::new(
            command,
            repo,
            select_commits,
            template,
            self.margin,
            options,
        )?;
        let preflight = config.preflight()?;
        let summary = format!("Commits in the range: {}.", config.commit_count());
        let commits = CommitsToBuild::Range(Box::new(config));
        dialogue::start(
            preflight,
            commits,
            &summary,
            &out,
            &self.start,
            Departure::Reboot,
        )
    }
}
