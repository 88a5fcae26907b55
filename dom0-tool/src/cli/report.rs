//! `xptibench report`: verdicts from results, in any format, and the CI gate.

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use itertools::Itertools;

use super::{Exit, Failure, OrExit, output};
use crate::analysis::{Gate, GateOutcome, Margin, Refusal, Rules, analyse};
use crate::dataset::Dataset;
use crate::import::{self, Input, Origins};
use crate::report::{self, Format};
use crate::sys::files::replace_file;
use crate::sys::say;

/// What a run's page is called, in its folder.
pub const PAGE: &str = "report.html";

#[derive(clap::Args)]
pub struct Args {
    /// Results folders, CSV tables, Phoronix composite.xml files, and folders of saved benchmark
    /// output with a subfolder for each boot. NAME= makes the input that variant
    #[arg(required = true, value_name = "[NAME=]INPUT", value_hint = clap::ValueHint::AnyPath)]
    inputs: Vec<OsString>,
    /// Report only this workload, or the points of this sweep; may be repeated
    #[arg(long = "workload", value_name = "NAME")]
    workloads: Vec<String>,
    /// The variant to compare the others with [default: the input's own, or its first]
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// The largest difference that does not matter
    #[arg(
        long,
        default_value_t,
        value_name = "PERCENT",
        allow_hyphen_values = true
    )]
    margin: Margin,
    /// Exit 1 if a workload is shown to be slower by more than the margin, and 4 if only its
    /// estimate is
    #[arg(long)]
    fail_on_regression: bool,
    /// Pass a workload whose estimate is past the margin, unless it is shown to be
    #[arg(long, requires = "fail_on_regression")]
    allow_inconclusive: bool,
    /// Exit 4 unless every workload is shown to be no slower than the margin
    #[arg(long)]
    require_within: bool,
    /// [default: by the extension of --output, or table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Only the answer, a row for each workload and where the cost went; for table, mail and markdown
    #[arg(long)]
    brief: bool,
    /// Write to this file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let inputs = args.inputs.iter().map(|argument| Input::new(argument));
    let inputs = inputs
        .collect::<Result<Vec<_>, _>>()
        .or_exit(Exit::BadInput)?;
    if let Some(path) = &args.output {
        spare_the_inputs(path, &inputs).or_exit(Exit::BadInput)?;
    }
    let (dataset, origins) =
        import::load(&inputs, args.baseline.as_deref(), &args.workloads).or_exit(Exit::BadInput)?;
    let analysis = analyse(&dataset, args.margin).map_err(|refusal| locate(refusal, &origins));
    let analysis = analysis.or_exit(Exit::BadInput)?;
    let rules = Rules {
        fail_on_regression: args.fail_on_regression,
        require_within: args.require_within,
        allow_inconclusive: args.allow_inconclusive,
    };
    let gate = Gate::new(&analysis, rules);

    let by_extension = args.output.as_deref().and_then(Format::of_file);
    let format = args.format.or(by_extension).unwrap_or(Format::Table);
    let text = match args.brief {
        true => report::render_brief(format, &analysis, &gate, page_of(&inputs).as_deref()),
        false => report::render(format, &analysis, &gate),
    };
    let text = text.or_exit(Exit::BadInput)?;
    match &args.output {
        Some(path) => write(path, &text).or_exit(Exit::BadInput)?,
        None => output::print(&text)?,
    }
    // A person or a CI log sees stderr even when the report has gone elsewhere.
    let on_screen = format == Format::Table && args.output.is_none() && io::stdout().is_terminal();
    if !on_screen {
        let warnings =
            (analysis.warnings.iter()).map(|text| format!("warning: {}", report::printable(text)));
        let notes = (dataset.notes.iter()).map(|text| format!("note: {}", report::printable(text)));
        for line in warnings
            .chain(notes)
            .chain(report::gate_findings(&analysis, &gate))
        {
            say!("{line}");
        }
    }
    Ok(match gate.outcome() {
        None | Some(GateOutcome::Passed) => Exit::Done,
        Some(GateOutcome::Regression) => Exit::Regression,
        Some(GateOutcome::Undecided) => Exit::Failed,
        Some(GateOutcome::NotWithin | GateOutcome::Inconclusive) => Exit::NotWithin,
    })
}

/// The page that a run left, if its folder is all that is reported on.
fn page_of(inputs: &[Input]) -> Option<PathBuf> {
    match inputs {
        [Input { name: None, path }] => Some(path.join(PAGE)).filter(|page| page.is_file()),
        _ => None,
    }
}

/// The end of a run: writes the HTML page, and prints the answer.
///
/// A script gets the whole table on stdout. The answer then goes to stderr, to end its log.
pub fn conclude(dataset: &Dataset, html_path: &Path) -> Result<(), Failure> {
    let analysis = analyse(dataset, Margin::default()).or_exit(Exit::Failed)?;
    let gate = Gate::new(&analysis, Rules::default());
    let render = |format| report::render(format, &analysis, &gate).or_exit(Exit::Failed);
    // Neither failing may cost the user the other.
    let written = write(html_path, &render(Format::Html)?).or_exit(Exit::Failed);
    let page = written.is_ok().then_some(html_path);
    let brief =
        report::render_brief(Format::Table, &analysis, &gate, page).or_exit(Exit::Failed)?;
    if io::stdout().is_terminal() {
        return output::print(&format!("\n{brief}")).and(written);
    }
    let printed = output::print(&render(Format::Table)?);
    say!("\n{}", brief.trim_end());
    printed.and(written)
}

/// The slowdowns so far, or why there are none, for a run that is still going.
pub fn interim_table(dataset: &Dataset) -> String {
    match analyse(dataset, Margin::default()) {
        Ok(analysis) => report::interim_table(&analysis),
        Err(refusal) => format!("No interim table: {refusal}\n"),
    }
}

/// A file is replaced only once the new one is whole. A device or a pipe cannot be replaced.
fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let is_stream = ["/dev/stdout", "/dev/stderr", "/dev/fd"]
        .iter()
        .any(|it| path.starts_with(it))
        || fs::metadata(path).is_ok_and(|found| !found.is_file());
    let written = match is_stream {
        true => fs::write(path, text),
        false => replace_file(
            &fs::canonicalize(path).unwrap_or(path.into()),
            text.as_bytes(),
        ),
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn spare_the_inputs(output: &Path, inputs: &[Input]) -> anyhow::Result<()> {
    match inputs
        .iter()
        .find(|input| import::is_part_of(output, &input.path))
    {
        Some(input) => Err(anyhow!(
            "--output {} would overwrite an input, or part of one: {}; name another file",
            output.display(),
            input.path.display()
        )),
        None => Ok(()),
    }
}

/// Adds the files and lines of the runs that were refused.
fn locate(refusal: Refusal, origins: &Origins) -> anyhow::Error {
    let places = refusal
        .runs
        .iter()
        .filter_map(|&run| origins.of(run))
        .unique()
        .collect_vec();
    let reason = report::printable(&refusal.to_string());
    match places.is_empty() {
        true => anyhow!(reason),
        false => anyhow!("{}: {reason}", places.join(" and ")),
    }
}
