//! `xptibench doctor`: can this host run a matrix, and what would spoil the measurement?

use std::path::PathBuf;

use super::{Exit, Failure, OrExit, matrix, output};
use crate::experiment::{Proposal, Request};
use crate::host::checks::Level;
use crate::image::Source;

#[derive(clap::Args)]
pub struct Args {
    /// A matrix file, or the name of a ready one
    #[arg(default_value = "xpti")]
    matrix: PathBuf,
    /// Check for `run --lab`
    #[arg(long)]
    lab: bool,
    /// Check for `run --no-reboot`
    #[arg(long, conflicts_with = "lab")]
    no_reboot: bool,
    /// Check for `run --allow-domains`
    #[arg(long)]
    allow_domains: bool,
    /// Check for `run --image`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["suite", "mirror"])]
    image: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let draft = matrix::load(&args.matrix, args.lab, None).or_exit(Exit::BadInput)?;
    let request = Request {
        lab: args.lab,
        no_reboot: args.no_reboot,
        allow_domains: args.allow_domains,
        image: args.image.clone(),
        source: args.source.clone(),
        ..Request::default()
    };
    let mut proposal = Proposal::new(draft, request)?;
    let checked = proposal
        .check(Level::Warning)
        .and_then(|()| proposal.check_image());
    let findings = proposal.survey.findings.iter();
    output::print(
        &findings
            .map(|finding| format!("{finding}\n"))
            .collect::<String>(),
    )?;
    checked?;
    Ok(Exit::Done)
}
