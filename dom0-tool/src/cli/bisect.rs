//! `xptibench bisect`: finds the commit that made a workload slower or faster.

use std::path::PathBuf;

use super::commit_range::{Extras, Options, begin};
use super::{Exit, Failure};
use crate::experiment::commit_range::Question;
use crate::source::Repository;

#[derive(clap::Args)]
pub struct Args {
    /// A clone of Xen, which is only read
    repo: PathBuf,
    /// The older commit, whether it is the faster or the slower
    good: String,
    /// The newer commit
    bad: String,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let range = |repository: &Repository| {
        repository.between(
            &repository.commit(&args.good)?,
            &repository.commit(&args.bad)?,
        )
    };
    let json = args.format == Format::Json;
    begin(
        Question::Bisect { json },
        &args.repo,
        range,
        &args.options,
        Extras::default(),
    )
}
