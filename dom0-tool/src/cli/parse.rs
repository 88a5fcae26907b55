//! `xptibench parse`: the figures in a benchmark's saved output, by the parsers that runs use.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::builder::PossibleValuesParser;
use xptibench_workloads::{Metric, parsers};

use super::{Exit, Failure, OrExit, output};
use crate::sys::text;

/// A day of dbench's progress lines is 6 MiB.
const LARGEST_MIB: u64 = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The program that wrote the output
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(parsers().iter().map(|parser| parser.tool)))]
    tool: String,
    /// One run's output, stdout and stderr together; - reads standard input
    file: PathBuf,
    /// How to print the figures
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let parser = parsers()
        .into_iter()
        .find(|parser| parser.tool.eq_ignore_ascii_case(&args.tool))
        .ok_or_else(|| anyhow!("there is no parser for {}", args.tool))
        .or_exit(Exit::BadInput)?;
    let parsed = read(&args.file)
        .and_then(|text| Ok(parser.read(&text)?))
        .with_context(|| {
            format!(
                "cannot take {} figures from {}",
                parser.tool,
                args.file.display()
            )
        })
        .or_exit(Exit::BadInput)?;
    for warning in &parsed.warnings {
        // With stderr gone there is nowhere left to say anything.
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
    output::print(&match args.format {
        Format::Table => table(&parsed.metrics),
        Format::Json => format!(
            "{:#}\n",
            serde_json::json!({ "metrics": parsed.metrics, "warnings": parsed.warnings })
        ),
    })?;
    Ok(Exit::Done)
}

fn read(path: &Path) -> anyhow::Result<String> {
    if path == Path::new("-") {
        text::read(io::stdin(), LARGEST_MIB)
    } else {
        text::read(File::open(path)?, LARGEST_MIB)
    }
}

fn table(metrics: &[Metric]) -> String {
    let rows = metrics
        .iter()
        .map(|metric| (&*metric.name, metric.value.to_string(), &*metric.unit));
    let rows: Vec<_> = [("metric", "value".to_owned(), "unit")]
        .into_iter()
        .chain(rows)
        .collect();
    let names = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
    let values = rows.iter().map(|row| row.1.len()).max().unwrap_or(0);
    let line = |(name, value, unit)| format!("{name:names$}  {value:>values$}  {unit}\n");
    rows.into_iter().map(line).collect()
}
