//! `xptibench run`: checks the host, plans, makes the results folder, and starts on it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::departure::Stay;
use super::saved_host::SavedHost;
use super::{Exit, Failure, OrExit, matrix, output, resume};
use crate::dataset::Clock;
use crate::experiment::{Experiment, Preflight, Request, Revisions, roughly};
use crate::host::checks::{Finding, Severity};
use crate::image::PackageSource;
use crate::import::folder::warnings;
use crate::matrix::Matrix;
use crate::plan::{ResolvedMatrix, Site};
use crate::report::{count, printable};
use crate::sys::say;
use crate::{host, store};

/// Holds the results folders that the user does not name.
const RUNS: &str = "xptibench-runs";

#[derive(clap::Args)]
#[command(mut_group("saved_host", |group| group.requires("dry_run")))]
pub struct Args {
    /// A matrix file, or the name of a ready one
    matrix: PathBuf,
    /// The results folder to make [default: xptibench-runs/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Boot Xen under QEMU here, with smaller guests and workloads
    #[arg(long)]
    lab: bool,
    /// Use this image from `xptibench image build` rather than build one
    #[arg(long, value_name = "DIR", conflicts_with_all = ["suite", "mirror"])]
    image: Option<PathBuf>,
    /// Print the plan and an estimate of its time, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Reboot without asking first
    #[arg(long, short)]
    yes: bool,
    /// Measure the variant in force, then say what to boot next
    #[arg(long, conflicts_with = "lab")]
    no_reboot: bool,
    /// Go on, and reboot, even while other domains are running
    #[arg(long)]
    allow_domains: bool,
    /// Reboot although /etc/crypttab has a passphrase, since something gives it
    #[arg(long)]
    disks_unlock: bool,
    #[command(flatten)]
    stay: Stay,
    #[command(flatten)]
    saved: SavedHost,
    /// Keep each run's whole trace
    #[arg(long)]
    keep_traces: bool,
    /// Boot each variant this often, whatever the matrix says
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Matrix::MOST_BOOTS)))]
    boots: Option<u32>,
    /// What reports call this machine [default: its host name, or "lab"]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    host: Option<String>,
    #[command(flatten)]
    source: PackageSource,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let resolved = matrix::load(&args.matrix, args.lab, args.boots).or_exit(Exit::BadInput)?;
    let name = args.matrix.file_stem().unwrap_or_default().display();
    let out = args.out.clone().unwrap_or_else(|| default_out(name));
    store::check_unused(&out).or_exit(Exit::BadInput)?;
    let request = Request {
        lab: args.lab,
        no_reboot: args.no_reboot,
        allow_domains: args.allow_domains,
        disks_unlock: args.disks_unlock,
        saved: args.saved.read().or_exit(Exit::BadInput)?,
        keep_traces: args.keep_traces,
        host: args.host.clone(),
        image: args.image.clone(),
        source: args.source.clone(),
    };
    let revisions = Revisions::of(&resolved.matrix)?;
    let mut preflight = Preflight::new(resolved, request.clone())?;
    for line in revisions
        .iter()
        .flat_map(|it| it.describe(&preflight.resolved.matrix))
    {
        say!("{}", printable(&line));
    }
    preflight
        .resolved
        .notes
        .iter()
        .for_each(|note| say!("{note}"));
    if args.dry_run {
        return dry_run(preflight, request.saved.is_none());
    }
    warn(&preflight.host_check.findings);
    preflight.check(Severity::Warning)?;
    say!("{}", summary(&preflight));
    resume::confirm(&preflight.preview, preflight.preview.slots.len(), args.yes)?;

    if let Some(revisions) = revisions {
        let matrix = revisions.build(preflight.resolved.matrix, &preflight.preview, &request)?;
        preflight = Preflight::new(
            ResolvedMatrix::resolve(matrix).or_exit(Exit::Failed)?,
            request,
        )?;
    }
    let experiment = Experiment::create(&preflight, &out)?.with_departure(args.stay.departure());
    announce(&out);
    for doubt in warnings::before_running(experiment.plan()) {
        say!("warning: {doubt}");
    }
    resume::carry_on(experiment, &out)
}

pub(super) fn default_out(name: impl std::fmt::Display) -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    format!("{RUNS}/{name}-{time}").into()
}

/// `out` has just been made. Our own folder may well be inside a clone, and is kept out of its status.
pub(super) fn announce(out: &Path) {
    let ignore = Path::new(RUNS).join(".gitignore");
    if out.starts_with(RUNS) && !ignore.exists() {
        // The run is worth more than this.
        let _ = std::fs::write(ignore, "*\n");
    }
    say!("Results go to {}", out.display());
}

/// A plan is worth seeing on any machine, and whether or not it is refused.
fn dry_run(mut preflight: Preflight, is_for_this_machine: bool) -> Result<Exit, Failure> {
    let checked =
        preflight
            .check(Severity::WrongMachine)
            .and_then(|()| match is_for_this_machine {
                true => preflight.check_image(),
                false => Ok(()),
            });
    warn(&preflight.host_check.findings);
    output::print(&format!(
        "{}\n{}",
        summary(&preflight),
        schedule(&preflight)
    ))?;
    checked?;
    Ok(Exit::Done)
}

pub(super) fn warn(findings: &[Finding]) {
    let worth_saying = findings
        .iter()
        .filter(|finding| finding.level != Severity::Fine);
    worth_saying.for_each(|finding| say!("{finding}"));
}

fn summary(preflight: &Preflight) -> String {
    let plan = &preflight.preview;
    let all: Vec<usize> = (0..plan.slots.len()).collect();
    let runs: usize = plan.slots.iter().map(|slot| slot.runs.len()).sum();
    let place = match plan.site {
        Site::Lab(lab) if lab.clock == Clock::Instructions => format!(
            "emulated, on the instruction clock, {} side by side",
            host::parallel_jobs(plan).min(all.len())
        ),
        Site::Lab(_) => "emulated, on the wall clock, one at a time".into(),
        Site::Grub { .. } => format!("on {}, with {} reboots", plan.host, all.len() + 1),
        Site::ByHand => format!("on {}, rebooted by you", plan.host),
    };
    let time = plan.time_for(&all, host::parallel_jobs(plan));
    let time = roughly(time.mul_f64(host::lab::speed::slowness(plan)));
    let size = format!("{} and {}", count(all.len(), "boot"), count(runs, "run"));
    match preflight.resolved.lacks_mitigations() {
        true => format!(
            "{size} for each variant, {}: about {time} each. A host has 5 to 15 variants; give its log with --xl-dmesg for the total.",
            place.split(',').next().unwrap_or_default()
        ),
        false => format!("{size}, {place}: about {time}."),
    }
}

fn schedule(preflight: &Preflight) -> String {
    let plan = &preflight.preview;
    let mut text = String::from("\nVariants\n");
    for variant in &plan.variants {
        let file = |file: Option<&PathBuf>| {
            file.and_then(|copy| preflight.resolved.original(copy))
                .map(|file| file.display().to_string())
                .unwrap_or_default()
        };
        let parts = [
            ("xen", variant.xen.to_string()),
            (
                "hypervisor",
                file(variant.hypervisor.as_ref().map(|named| &named.file)),
            ),
            ("tools", file(variant.tools.as_ref())),
            ("dom0", variant.dom0.to_string()),
            ("guest", plan.describe_guests(variant)),
            ("config", file(variant.guest.config.as_ref())),
            ("kernel", file(variant.guest.kernel.as_ref())),
            ("linux", variant.guest.linux.to_string()),
        ];
        let _ = writeln!(
            text,
            "  {}{}",
            variant.name,
            if variant.name == plan.baseline {
                " (baseline)"
            } else {
                ""
            }
        );
        for (label, value) in parts.iter().filter(|(_, value)| !value.is_empty()) {
            let _ = writeln!(text, "    {label}: {value}");
        }
    }
    let _ = writeln!(
        text,
        "\nWorkloads, each repeated {} in a boot",
        if plan.repeats == 1 {
            "once".into()
        } else {
            format!("{} times", plan.repeats)
        }
    );
    for workload in &plan.workloads {
        let _ = writeln!(
            text,
            "  {}: {}",
            workload.name,
            workload.job.describe_parameters()
        );
    }
    let _ = writeln!(text, "\nBoots, shuffled with seed = {}", plan.seed);
    for round in plan.slots.chunk_by(|a, b| a.round == b.round) {
        let names: Vec<&str> = round
            .iter()
            .map(|slot| &*plan.variants[slot.variant].name)
            .collect();
        let _ = writeln!(text, "  round {}: {}", round[0].round, names.join(", "));
    }
    text
}
