//! `xptibench doctor`: can this host run a matrix, and what would spoil the measurement?

use std::path::PathBuf;

use super::saved_host::SavedHost;
use super::{Exit, Failure, OrExit, matrix, output};
use crate::experiment::{Preflight, Request};
use crate::host::checks::{HostCheck, Severity};
use crate::image::PackageSource;
use crate::report::{Align, Table, plain_table};
use serde_json::json;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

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
    /// Check for `run --disks-unlock`
    #[arg(long)]
    disks_unlock: bool,
    #[command(flatten)]
    saved: SavedHost,
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Check for `run --image`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["suite", "mirror"])]
    image: Option<PathBuf>,
    #[command(flatten)]
    source: PackageSource,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let resolved = matrix::load(&args.matrix, args.lab, None).or_exit(Exit::BadInput)?;
    let saved = args.saved.read().or_exit(Exit::BadInput)?;
    let is_here = saved.is_none();
    let request = Request {
        lab: args.lab,
        no_reboot: args.no_reboot,
        allow_domains: args.allow_domains,
        disks_unlock: args.disks_unlock,
        saved,
        image: args.image.clone(),
        source: args.source.clone(),
        ..Request::default()
    };
    let mut preflight = Preflight::new(resolved, request)?;
    let checked = (preflight.check(Severity::Warning)).and_then(|()| {
        if is_here {
            preflight.check_image()
        } else {
            Ok(())
        }
    });
    // As the baseline has them.
    let baseline = &preflight.preview.baseline_variant().xen;
    let found = preflight.host_check.mitigations.as_ref().map(|usual| {
        match preflight.resolved.matrix.mitigations {
            Some(_) => usual.with(baseline),
            None => usual.clone(),
        }
    });
    let each = found.iter().flat_map(|found| {
        found
            .names()
            .into_iter()
            .map(|name| (name, found.leaving_out(&found.with_prerequisites(&[name]))))
    });
    let mitigations: Vec<_> = each.collect();
    output::print(&match args.format {
        Format::Table => table(&preflight.host_check, &mitigations),
        Format::Json => json(&preflight.host_check, &mitigations),
    })?;
    checked?;
    Ok(Exit::Done)
}

/// Each mitigation in force comes with the options that leave it out.
fn table(host_check: &HostCheck, mitigations: &[(&str, String)]) -> String {
    let findings = host_check
        .findings
        .iter()
        .map(|finding| format!("{finding}\n"));
    let columns = [
        ("Mitigation in force", Align::Left),
        ("Left out by", Align::Left),
    ];
    let rows = mitigations
        .iter()
        .map(|(name, off)| [(*name).to_owned(), off.clone()]);
    let list =
        (!mitigations.is_empty()).then(|| format!("\n{}", plain_table(&Table::new(columns, rows))));
    findings.chain(list).collect()
}

fn json(host_check: &HostCheck, mitigations: &[(&str, String)]) -> String {
    let findings = host_check.findings.iter().map(|finding| {
        let level = match finding.level {
            Severity::Fine => "ok",
            Severity::Warning => "warning",
            Severity::WrongMachine | Severity::Problem => "problem",
        };
        json!({ "level": level, "text": finding.text, "fix": finding.fix })
    });
    let all = json!({
        "xen": host_check.xen_version,
        "whole_log": host_check.whole_log,
        "mitigations": Vec::from_iter(mitigations.iter().map(|(name, off)| json!({ "name": name, "off": off }))),
        "findings": Vec::from_iter(findings),
    });
    format!("{all:#}\n")
}
