//! `xptibench run`: checks the host, plans, makes the results folder, and starts on it.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Exit, Failure, OrExit, matrix, output, resume};
use crate::dataset::Clock;
use crate::host::checks::{self, Intent, Level, Survey};
use crate::host::progress::roughly;
use crate::host::{grub, lab};
use crate::image::{self, Image, Source, Wants};
use crate::plan::{Matrix, Plan, Site};
use crate::store::{self, Folder, Held};
use crate::sys::say;
use crate::xen::Build;

#[derive(clap::Args)]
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
    source: Source,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let matrix::Named {
        name,
        text,
        mut matrix,
    } = matrix::load(&args.matrix, args.lab).or_exit(Exit::BadInput)?;
    matrix.boots = args.boots.unwrap_or(matrix.boots);
    matrix
        .check_length()
        .map_err(|why| anyhow!(why))
        .or_exit(Exit::BadInput)?;
    let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let out = args
        .out
        .clone()
        .unwrap_or_else(|| format!("xptibench-runs/{name}-{time}").into());
    store::check_unused(&out).or_exit(Exit::BadInput)?;
    matrix.notes.iter().for_each(|note| say!("{note}"));

    let plan = make_plan(args, matrix).or_exit(Exit::Failed)?;
    if args.dry_run {
        output::print(&(summary(&plan) + &schedule(&plan)))?;
        return Ok(Exit::Done);
    }
    check_kernels_differ(&plan).or_exit(Exit::BadInput)?;
    grub::rehearse(&plan).or_exit(Exit::BadInput)?;
    eprint!("{}", summary(&plan));
    resume::confirm(&plan, plan.slots.len(), args.yes)?;

    let wants = Wants::new(&plan.workloads, &plan.variants, args.lab);
    let own_guests = plan
        .variants
        .iter()
        .all(|variant| variant.guest.config.is_some());
    let create = |image: Option<&Image>| create(&out, plan, &text, image);
    let held = match &args.image {
        _ if own_guests || wants.plain_linux && !args.lab => create(None),
        Some(given) => {
            let image = Image::open(given).or_exit(Exit::BadInput)?;
            image.check_serves(&wants).or_exit(Exit::BadInput)?;
            create(Some(&image))
        }
        None => image::obtain(&wants, &args.source, |image| Ok(create(Some(image))))
            .or_exit(Exit::Failed)?,
    }?;
    say!("Results go to {}", out.display());
    crate::import::folder::doubts::before_running(&held.folder.plan)
        .iter()
        .for_each(|doubt| say!("warning: {doubt}"));
    resume::carry_on(held, &out)
}

fn make_plan(args: &Args, matrix: Matrix) -> Result<Plan> {
    let intent = Intent {
        reboot: !args.no_reboot,
        allow_domains: args.allow_domains,
    };
    let survey = if args.lab {
        Survey::of_lab(&matrix)
    } else {
        Survey::of_host(&matrix, intent)
    };
    for finding in survey
        .findings
        .iter()
        .filter(|finding| finding.level != Level::Fine)
    {
        say!("{finding}");
    }
    // A plan is worth seeing on any machine.
    ensure!(
        args.dry_run || !survey.has_problem(),
        "this machine cannot run the matrix as it is"
    );
    let site = match survey.entry {
        _ if args.lab => Site::Lab(matrix.lab),
        _ if args.no_reboot => Site::ByHand,
        entry => Site::Grub {
            entry: entry.unwrap_or_default(),
        },
    };
    let own_name = || {
        if args.lab {
            Ok("lab".into())
        } else {
            nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned())
        }
    };
    let pcpus = if survey.pcpus == 0 {
        matrix.variants[0].guest.vcpus
    } else {
        survey.pcpus
    };
    Ok(Plan {
        emulated: survey.emulated,
        keep_traces: args.keep_traces,
        allow_domains: args.allow_domains,
        usual_build: survey.build,
        ..Plan::new(
            matrix,
            site,
            args.host.clone().map_or_else(own_name, Ok)?,
            pcpus,
        )
    })
}

/// Where the user boots the machine's own kernel, only its release can show which one it is.
fn check_kernels_differ(plan: &Plan) -> Result<()> {
    if plan.site != Site::ByHand || !plan.is_plain_linux() {
        return Ok(());
    }
    for (a, b) in plan
        .variants
        .iter()
        .flat_map(|a| plan.variants.iter().map(move |b| (a, b)))
    {
        ensure!(
            a.guest.release != b.guest.release || a.guest.kernel == b.guest.kernel,
            "the kernels of {} and {} have one release, so nothing would show which was booted; give each its own LOCALVERSION",
            a.name,
            b.name
        );
    }
    Ok(())
}

fn create(
    out: &Path,
    mut plan: Plan,
    matrix: &str,
    image: Option<&Image>,
) -> Result<Held, Failure> {
    if let (Site::Lab(_), Some(image)) = (&plan.site, image) {
        fit_to_lab(&mut plan, image).or_exit(Exit::BadInput)?;
    }
    plan.record_packages(image.map(|image| &image.manifest));
    let fill = |folder: &mut Folder| {
        image
            .map(|image| image.copy_to(&folder.work()))
            .transpose()?;
        if matches!(folder.plan.site, Site::Grub { .. }) {
            keep_program(folder)?;
        }
        Ok(())
    };
    Held::create(out, plan, matrix, fill).or_exit(Exit::Failed)
}

fn fit_to_lab(plan: &mut Plan, image: &Image) -> Result<()> {
    lab::check_guest_memory(plan, &image.folder)?;
    if plan.is_plain_linux() {
        return Ok(());
    }
    let usual = plan
        .usual_build
        .insert(Build::read(&image.folder.join(image::XEN))?)
        .release;
    let check = |variant| checks::check_tools(variant, usual, |release| Some(release) == usual);
    plan.variants
        .iter()
        .try_for_each(check)
        .map_err(|why| anyhow!("{why}; {}", checks::TOOLS_FIX))
}

/// The unit runs a copy, so that the user's may be upgraded or removed meanwhile.
fn keep_program(folder: &Folder) -> Result<()> {
    use nix::sys::statfs::{TMPFS_MAGIC, statfs};

    let root = &folder.root;
    let cleared = root.starts_with("/tmp") || statfs(root)?.filesystem_type() == TMPFS_MAGIC;
    ensure!(!cleared, "a reboot would empty it; choose another --out");
    let copy = folder.work().join(grub::unit::PROGRAM);
    fs::copy("/proc/self/exe", &copy)?;
    let limit = std::time::Duration::from_secs(60);
    crate::sys::process::run(std::process::Command::new(copy).arg("--version"), limit)
        .map(drop)
        .context("programs cannot run from there; choose another --out")
}

fn summary(plan: &Plan) -> String {
    let all: Vec<usize> = (0..plan.slots.len()).collect();
    let runs: usize = plan.slots.iter().map(|slot| slot.runs.len()).sum();
    let place = match plan.site {
        Site::Lab(lab) if lab.clock == Clock::Instructions => format!(
            "emulated, on the instruction clock, {} side by side",
            plan.side_by_side().min(all.len())
        ),
        Site::Lab(_) => "emulated, on the wall clock, one at a time".into(),
        Site::Grub { .. } => format!("on {}, with {} reboots", plan.host, all.len() + 1),
        Site::ByHand => format!("on {}, rebooted by you", plan.host),
    };
    format!(
        "{} boots and {runs} runs, {place}: about {}.\n",
        all.len(),
        roughly(plan.time_for(&all))
    )
}

fn schedule(plan: &Plan) -> String {
    let mut text = String::from("\nVariants\n");
    for variant in &plan.variants {
        let file = |file: Option<&PathBuf>| {
            file.map(|file| file.display().to_string())
                .unwrap_or_default()
        };
        let parts = [
            ("xen", variant.xen.to_string()),
            (
                "hypervisor",
                file(variant.hypervisor.as_ref().map(|own| &own.file)),
            ),
            ("tools", file(variant.tools.as_ref())),
            ("dom0", variant.dom0.to_string()),
            ("guest", variant.guest.to_string()),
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
