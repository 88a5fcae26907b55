//! `xptibench series`: each commit against its parent, as a paragraph for a cover letter.

use std::path::PathBuf;

use anyhow::Context;

use super::commit_range::{Extras, Options, begin};
use super::{Exit, Failure};
use crate::experiment::commit_range::Question;
use crate::matrix::Matrix;
use crate::source::Repository;

#[derive(clap::Args)]
pub struct Args {
    /// A clone of Xen, which is only read
    repo: PathBuf,
    /// The commits, as git takes them. WORKTREE as the tip adds uncommitted work
    #[arg(value_name = "BASE..TIP")]
    range: String,
    /// Boot each build this often, whatever the matrix says
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Matrix::MOST_BOOTS)))]
    boots: Option<u32>,
    /// Measure the build in force, then say what to boot next
    #[arg(long, conflicts_with = "lab")]
    no_reboot: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let range = |repository: &Repository| {
        let [base, tip] = ends(&args.range).with_context(|| {
            format!(
                "{:?} is no range; write BASE..TIP, such as origin/staging..HEAD",
                args.range
            )
        })?;
        repository.series(&repository.commit(base)?, &repository.commit(tip)?)
    };
    let extras = Extras {
        boots: args.boots,
        no_reboot: args.no_reboot,
    };
    begin(Question::Series, &args.repo, range, &args.options, extras)
}

/// As in git, an end that is left out is HEAD.
fn ends(range: &str) -> Option<[&str; 2]> {
    let (base, tip) = range
        .split_once("..")
        .filter(|(_, tip)| !tip.starts_with('.'))?;
    Some([base, tip].map(|end| if end.is_empty() { "HEAD" } else { end }))
}
