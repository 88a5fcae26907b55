//! `xptibench history` shows each workload's trend over many runs, and finds the steps in it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Exit, Failure, OrExit, output};
use crate::analysis::history::{runs_of, trends};
use crate::analysis::{Margin, analyse};
use crate::import;
use crate::report::history::{Format, History};
use crate::report::platform_caveats;

/// The search for steps takes time quadratic in the number of inputs, so that number is limited.
const MAX_INPUTS: usize = 5000;

#[derive(clap::Args)]
pub struct Args {
    /// Results folders, or their CSV tables, in any order
    #[arg(required = true, value_name = "DIR")]
    inputs: Vec<PathBuf>,
    /// Ignore steps up to this size
    #[arg(
        long,
        default_value_t,
        value_name = "PERCENT",
        allow_hyphen_values = true
    )]
    margin: Margin,
    /// The output format
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    output::print(&read(args).or_exit(Exit::BadInput)?.render(args.format))?;
    Ok(Exit::Done)
}

/// Reads the inputs one at a time, so that only one dataset is in memory.
fn read(args: &Args) -> Result<History> {
    ensure!(
        args.inputs.len() <= MAX_INPUTS,
        "history takes at most {MAX_INPUTS} runs; give the newest of them"
    );
    let (mut all_runs, mut caveats, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let mut inputs_by_warning = IndexMap::<String, Vec<&PathBuf>>::new();
    for input in &args.inputs {
        let shown = input.display();
        let (name, path) = (None, input.clone());
        let (dataset, _) = import::load(&[import::Input { name, path }], None, &[])?;
        let analysis = analyse(&dataset, args.margin).with_context(|| shown.to_string())?;
        let runs = dataset.samples().map(|sample| sample.run);
        ensure!(
            runs.clone().all(|run| run.origin.date.is_some()),
            "{shown} does not say when it was run; give its results folder, or a table with an `xptibench_date` column"
        );
        ensure!(
            runs.map(|run| (run.origin.date, &run.boot.host))
                .all_equal(),
            "{shown} pools several runs or hosts; give each one as a separate input"
        );
        let found = runs_of(&analysis, input);
        if found.is_empty() {
            warnings.push(format!("{shown} has no samples, and is left out."));
        } else if dataset.interim || dataset.failures().next().is_some() {
            warnings.push(format!(
                "{shown} is unfinished or has failed runs; the samples that it has are used."
            ));
        }
        let saturated = dataset.saturations().map(|(run, _)| &run.workload).unique();
        let saturated = saturated.map(|name| {
            format!("{name} could not keep up with its rate, so those runs give no figure.")
        });
        for warning in saturated.chain(analysis.warnings.iter().cloned()) {
            inputs_by_warning.entry(warning).or_default().push(input);
        }
        all_runs.extend(found);
        caveats.extend(platform_caveats(&analysis));
    }
    ensure!(
        !all_runs.is_empty(),
        "no input has a sample; `xptibench status` says why"
    );
    warnings.extend(inputs_by_warning.iter().map(|(warning, inputs)| {
        let more = (inputs.len() > 1).then(|| format!(" and {} more", inputs.len() - 1));
        format!(
            "In {}{}: {warning}",
            inputs[0].display(),
            more.unwrap_or_default()
        )
    }));
    Ok(History {
        trends: trends(all_runs, args.margin)?,
        margin: args.margin,
        caveats: caveats.into_iter().unique().collect(),
        warnings,
    })
}
