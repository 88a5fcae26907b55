//! `xptibench try`: runs one workload once, and shows what it printed and what was read from that.

use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::{Exit, Failure, OrExit, matrix, output};
use crate::experiment::{Preflight, Request, TryRun};
use crate::host::checks::Severity;
use crate::image::{self, PackageSource};
use crate::report;
use crate::sys::say;

#[derive(clap::Args)]
pub struct Args {
    /// A matrix file, or the name of a ready one
    matrix: PathBuf,
    /// One of its workloads, or one point of a sweep
    #[arg(long, value_name = "NAME")]
    workload: String,
    /// Boot Xen under QEMU here, and not a guest of this host's
    #[arg(long)]
    lab: bool,
    /// Use this image from `xptibench image build` rather than build one
    #[arg(long, value_name = "DIR", conflicts_with_all = ["suite", "mirror"])]
    image: Option<PathBuf>,
    /// Keep the run, with its logs, in this new folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    source: PackageSource,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let resolved = matrix::load_with(&args.matrix, args.lab, |it| it.for_try_run(&args.workload));
    let request = Request {
        lab: args.lab,
        no_reboot: !args.lab,
        // No figure of it is compared, and nothing is rebooted.
        allow_domains: true,
        image: args.image.clone(),
        source: args.source.clone(),
        ..Request::default()
    };
    let preflight = Preflight::new(resolved.or_exit(Exit::BadInput)?, request)?;
    let findings = preflight.host_check.findings.iter();
    (findings.filter(|it| it.level > Severity::Warning)).for_each(|it| say!("{it}"));

    let temporary;
    let root = match &args.out {
        Some(out) => crate::store::check_unused(out)
            .map(|()| out.clone())
            .or_exit(Exit::BadInput)?,
        None => {
            temporary = temporary_folder().or_exit(Exit::Failed)?;
            temporary.path().join("run")
        }
    };
    let trial = TryRun::make(&preflight, &root)?;
    let plan = &preflight.preview;
    output::print(&report::try_run::streams(&trial.result))?;
    let name = &plan.workloads[0].name;
    let metrics = (trial.metrics.map_err(|why| anyhow!("{name}: {why}"))).or_exit(Exit::Failed)?;
    output::print(&report::try_run::figures(plan, &metrics, trial.operations))?;
    Ok(Exit::Done)
}

/// Beside the cached image, whose files can then be linked. /tmp may be in memory, or `noexec`.
fn temporary_folder() -> anyhow::Result<tempfile::TempDir> {
    let cache = image::cache_folder()?;
    fs_err::create_dir_all(&cache)?;
    tempfile::TempDir::with_prefix_in("try-", cache)
        .context("cannot make a folder in the cache; give --out")
}
