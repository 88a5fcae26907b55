//! What `series` and `bisect` share: their options, their start, and how they go on.

use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::{Exit, Failure, OrExit, matrix, output, resume, run};
use crate::analysis::Margin;
use crate::experiment::Request;
use crate::experiment::commit_range::{Ending, Question, RangePreflight, RangeRun, Template};
use crate::host::checks::Severity;
use crate::image::PackageSource;
use crate::source::{Range, Repository};
use crate::store;
use crate::sys::files::as_argument;
use crate::sys::say;
use crate::xen;

#[derive(clap::Args)]
pub struct Options {
    /// What to run on each commit: a matrix file, or the name of a ready one [default: commits]
    #[arg(long)]
    matrix: Option<PathBuf>,
    /// Which of the matrix's variants to give each commit, if it has several
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Run only this one of the matrix's workloads
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Xen's boot options for every commit, after those of the matrix
    #[arg(long, value_name = "OPTIONS", value_parser = xen_options)]
    xen: Option<xen::Options>,
    /// Boot Xen under QEMU here, with smaller guests and workloads
    #[arg(long)]
    lab: bool,
    /// The results folder to make [default: xptibench-runs/COMMAND-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The largest difference that does not matter
    #[arg(
        long,
        default_value_t,
        value_name = "PERCENT",
        allow_hyphen_values = true
    )]
    margin: Margin,
    /// Use this image from `xptibench image build` rather than build one
    #[arg(long, value_name = "DIR", conflicts_with_all = ["suite", "mirror"])]
    image: Option<PathBuf>,
    /// Reboot without asking first
    #[arg(long, short)]
    yes: bool,
    /// Go on, and reboot, even while other domains are running
    #[arg(long)]
    allow_domains: bool,
    /// Reboot although /etc/crypttab has a passphrase, since something gives it
    #[arg(long)]
    disks_unlock: bool,
    #[command(flatten)]
    source: PackageSource,
}

fn xen_options(text: &str) -> anyhow::Result<xen::Options> {
    let options = xen::Options::try_from(text.to_owned())?;
    options.check_for_xen()?;
    Ok(options)
}

/// What only `series` can be told.
#[derive(Default)]
pub struct Extras {
    pub boots: Option<u32>,
    pub no_reboot: bool,
}

pub fn begin(
    question: Question,
    repository: &Path,
    range: impl FnOnce(&Repository) -> anyhow::Result<Range>,
    options: &Options,
    extras: Extras,
) -> Result<Exit, Failure> {
    let out = options.out.clone().unwrap_or_else(|| {
        run::default_out(match question {
            Question::Series => "series",
            Question::Bisect { .. } => "bisect",
        })
    });
    store::check_unused(&out).or_exit(Exit::BadInput)?;
    let (text, base) =
        matrix::find_or_preset(options.matrix.as_deref(), "commits").or_exit(Exit::BadInput)?;
    let template = Template {
        name: options.matrix.clone(),
        text,
        base,
        variant: options.variant.clone(),
        workload: options.workload.clone(),
        boots: extras.boots,
        xen: options.xen.clone().unwrap_or_default(),
    };
    let request = Request {
        lab: options.lab,
        no_reboot: extras.no_reboot,
        allow_domains: options.allow_domains,
        disks_unlock: options.disks_unlock,
        image: options.image.clone(),
        source: options.source.clone(),
        ..Request::default()
    };
    let range_preflight = RangePreflight::new(
        question,
        repository,
        range,
        (template, options.margin),
        request,
    )?;
    let preflight = &range_preflight.preflight;
    preflight
        .resolved
        .notes
        .iter()
        .for_each(|note| say!("{note}"));
    run::warn(&preflight.host_check.findings);
    preflight.check(Severity::Warning)?;
    say!("Commits in the range: {}.", range_preflight.commits());
    confirm(!options.lab && !extras.no_reboot, options.yes)?;
    let inquiry = range_preflight.create(&out)?;
    run::announce(&out);
    Ok(carry_on(inquiry, &out))
}

pub(super) fn confirm(reboots: bool, yes: bool) -> Result<(), Failure> {
    match reboots && !yes {
        true => resume::ask("this host for every boot of every commit that is measured"),
        false => Ok(()),
    }
}

/// `root` is the folder as the user knows it.
pub(super) fn carry_on(inquiry: RangeRun, root: &Path) -> Exit {
    let as_json = matches!(inquiry.question(), Question::Bisect { json: true });
    let present = |ending| match ending {
        Ending::Paused(outcome) => resume::present(outcome, root),
        Ending::Concluded(conclusion) => {
            let json = conclusion.json.as_ref().filter(|_| as_json);
            output::print(json.unwrap_or(&conclusion.text))?;
            if let Some(step) = &conclusion.details {
                say!(
                    "\nFor every figure: xptibench report {}",
                    as_argument(&root.join(step))
                );
            }
            match conclusion.failure {
                Some(why) => Err(anyhow!(why)).or_exit(Exit::Failed),
                None => Ok(Exit::Done),
            }
        }
    };
    inquiry.run(|ending| present(ending).unwrap_or_else(Failure::announce))
}
