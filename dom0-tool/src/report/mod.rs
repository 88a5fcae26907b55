//! One analysis in every form that users need: one file a format.
//!
//! The formats for people lay out the same `sections`, so they cannot disagree.

pub mod commits;
mod csv;
mod document;
pub mod history;
mod html;
mod json;
mod junit;
mod markdown;
mod numbers;
mod phoronix;
mod plain;
mod plot;
pub mod profile;
mod sections;
mod svg;
pub mod trace_table;
pub mod try_run;
mod xml;

use std::path::Path;

pub use document::{Align, Table, printable};
pub use numbers::count;
pub(crate) use numbers::digits;
pub use plain::{interim_table, plain_table};
pub use sections::{gate_findings, site_caveats};

use crate::analysis::{Analysis, Gate};

const PRODUCER: &str = concat!("xptibench ", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal of 80 columns
    Table,
    /// ASCII in 72 columns, with the set-up, for a mailing list
    Mail,
    /// For a pull request or a wiki
    #[value(alias = "md")]
    Markdown,
    /// Every figure, for scripts
    Json,
    /// The samples, in a table that `report` reads back
    Csv,
    /// One page with plots, which needs no network
    Html,
    /// One test case a workload, for CI systems
    Junit,
    /// A Phoronix Test Suite composite.xml
    Phoronix,
    /// The two main plots, as an image
    Svg,
}

impl Format {
    /// The format that a file's extension stands for, where it stands for only one.
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "md" => Some(Self::Markdown),
            "json" => Some(Self::Json),
            "svg" => Some(Self::Svg),
            "csv" => Some(Self::Csv),
            "html" | "htm" => Some(Self::Html),
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("cannot write JSON")]
    Json(#[from] serde_json::Error),
    #[error("cannot write CSV")]
    Csv(#[from] ::csv::Error),
    #[error("cannot write the report")]
    Io(#[from] std::io::Error),
    #[error("the report is not valid text")]
    Text(#[from] std::string::FromUtf8Error),
    #[error("a Phoronix file needs at least one result, and the input has no samples")]
    NoResults,
    #[error(
        "--brief is for the formats table, mail and markdown; leave it out, or choose one of them"
    )]
    NoBrief,
}

pub fn render(format: Format, analysis: &Analysis, gate: &Gate) -> Result<String, RenderError> {
    match format {
        Format::Table => Ok(plain::table(analysis, gate)),
        Format::Mail => Ok(plain::mail(analysis, gate)),
        Format::Markdown => Ok(markdown::render(analysis, gate)),
        Format::Json => json::render(analysis, gate),
        Format::Csv => csv::render(analysis),
        Format::Html => Ok(html::render(analysis, gate)),
        Format::Svg => Ok(svg::render(analysis)),
        Format::Junit => junit::render(analysis, gate),
        Format::Phoronix => phoronix::render(analysis),
    }
}

/// The answer on one screen. `page` is where the whole report is, if anywhere.
pub fn render_brief(
    format: Format,
    analysis: &Analysis,
    gate: &Gate,
    page: Option<&Path>,
) -> Result<String, RenderError> {
    match format {
        Format::Table => Ok(plain::brief_table(analysis, gate, page)),
        Format::Mail => Ok(plain::brief_mail(analysis, gate, page)),
        Format::Markdown => Ok(markdown::brief(analysis, gate, page)),
        _ => Err(RenderError::NoBrief),
    }
}
