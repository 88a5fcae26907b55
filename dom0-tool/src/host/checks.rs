//! What `doctor` reports, and what `run` checks before it changes anything.

use std::fmt;
use std::fs;

use super::{grub, lab};
use crate::image::Wants;
use crate::plan::{Counters, Guest, GuestType, Matrix, Mebibytes, Variant};
use crate::process;
use crate::xen::toolset::{self, Toolset};
use crate::xen::xentrace::{Buffer, Events};
use crate::xen::{self, BootLog, Build, Info, Release, Role, Tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Fine,
    /// It spoils or limits a measurement.
    Warning,
    /// A run cannot start.
    Problem,
}

pub struct Finding {
    pub level: Level,
    pub text: String,
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.level {
            Level::Fine => write!(f, "ok       {}", self.text),
            Level::Warning => write!(f, "warning  {}\n         fix: {}", self.text, self.fix),
            Level::Problem => write!(f, "problem  {}\n         fix: {}", self.text, self.fix),
        }
    }
}

/// What the user has allowed.
#[derive(Clone, Copy)]
pub struct Intent {
    pub reboot: bool,
    pub allow_domains: bool,
}

#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    pub pcpus: u32,
    pub emulated: bool,
    /// The host's own GRUB entry, where we may reboot.
    pub entry: Option<String>,
    /// The hypervisor that this entry boots.
    pub build: Option<Build>,
}

impl Survey {
    pub fn has_problem(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.level == Level::Problem)
    }

    fn fine(&mut self, text: impl Into<String>) {
        self.note(Level::Fine, text, "");
    }

    fn warn(&mut self, text: impl Into<String>, fix: impl Into<String>) {
        self.note(Level::Warning, text, fix);
    }

    fn problem(&mut self, text: impl Into<String>, fix: impl Into<String>) {
        self.note(Level::Problem, text, fix);
    }

    fn note(&mut self, level: Level, text: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding {
            level,
            text: text.into(),
            fix: fix.into(),
        });
    }

    pub fn of_lab(matrix: &Matrix) -> Self {
        let mut survey = Self {
            pcpus: matrix.lab.pcpus,
            emulated: true,
            ..Self::default()
        };
        match process::which(lab::PROGRAM) {
            Some(_) => survey.fine("QEMU is installed"),
            None => survey.problem(
                "QEMU is not installed",
                "install it; on Debian it is qemu-system-x86",
            ),
        }
        if matrix
            .variants
            .iter()
            .any(|variant| variant.guest.config.is_some())
        {
            survey.problem(
                "a guest's own `config` names files that the lab machine does not have",
                "run it on a real dom0",
            );
        }
        if matrix.lab.threads > 1
            && matrix
                .variants
                .iter()
                .any(|v| matches!(v.guest.kind, GuestType::Pvh | GuestType::Hvm))
        {
            survey.problem(
                "the lab's CPU with sibling threads runs PV guests only",
                "remove `threads` from [lab]",
            );
        }
        survey
    }

    pub fn of_host(matrix: &Matrix, intent: Intent) -> Self {
        let mut survey = Self {
            emulated: is_emulated(),
            ..Self::default()
        };
        let to_lab = "add --lab to `xptibench run`, to boot real Xen under QEMU here";
        match (xen::role(), matrix.is_plain_linux()) {
            (Role::NoXen, true) => survey.plain_linux(matrix, intent),
            (Role::NoXen, false) => survey.problem("this machine is not running Xen", to_lab),
            (Role::Guest, false) => survey.problem(
                "this is a Xen guest, not a dom0",
                format!("run xptibench in dom0, or {to_lab}"),
            ),
            (_, true) => survey.problem(
                "the matrix is for plain Linux, and this machine is running Xen",
                "boot without Xen, or add --lab",
            ),
            (Role::Dom0, false) if !nix::unistd::geteuid().is_root() => {
                survey.problem("Xen's tools need root", "run xptibench as root")
            }
            (Role::Dom0, false) => survey.dom0(matrix, intent),
        }
        survey
    }

    fn dom0(&mut self, matrix: &Matrix, intent: Intent) {
        self.fine("this is a Xen dom0");
        let tools = Tools::default();
        let info = match tools.info() {
            Ok(info) => info,
            Err(error) => {
                return self.problem(
                    format!("Xen's tools do not work with this hypervisor: {error:#}"),
                    "install the tools of the running Xen's release",
                );
            }
        };
        self.pcpus = info.pcpus;
        self.fine(format!(
            "the tools match the hypervisor, Xen {}",
            info.version
        ));
        for variant in &matrix.variants {
            if let Err(why) = check_tools(variant, Release::running(), toolset::host_has) {
                self.problem(why, TOOLS_FIX);
            }
        }
        self.guests(matrix, &info);
        self.domains(matrix, &tools, &info, intent);
        if matrix.counters == Counters::Trace {
            match tools.trace_briefly(Buffer::for_host(
                &info,
                if matrix.counts_entries() {
                    Events::Entries
                } else {
                    Events::Switches
                },
            )) {
                Ok(()) => self.fine("the trace buffer works"),
                Err(error) => self.problem(
                    format!("Xen cannot be traced: {error:#}"),
                    "build Xen with CONFIG_TRACEBUFFER, or set counters = \"none\"",
                ),
            }
        }
        self.reboots(Some(&info), intent);
        self.frequency(&tools.frequency_settings().unwrap_or_default());
        if !info.command_line.contains("dom0_mem=") {
            self.warn(
                "dom0 is ballooned down to make room for guests",
                "boot Xen with dom0_mem=4G,max:4G or the like",
            );
        }
        let about_xpti = matrix
            .variants
            .iter()
            .any(|variant| variant.xen.values("xpti").next().is_some());
        if about_xpti
            && tools
                .boot_log()
                .is_ok_and(|log| !BootLog(&log).cpu_needs_xpti())
        {
            self.warn(
                "this CPU does not need XPTI, so its cost here is not what an affected CPU pays",
                "measure on an Intel CPU from before 2019",
            );
        }
    }

    fn guests(&mut self, matrix: &Matrix, info: &Info) {
        let guests = || matrix.variants.iter().map(|variant| &variant.guest);
        for (name, kind) in GuestType::NAMES
            .into_iter()
            .filter(|(_, kind)| guests().any(|guest| guest.kind == *kind))
        {
            let text = |can| format!("{} guests {can} run", name.to_uppercase());
            match kind {
                GuestType::Pv if !info.runs_pv => self.problem(
                    text("cannot"),
                    "build Xen with CONFIG_PV, or use type = \"pvh\"",
                ),
                GuestType::Pvh | GuestType::Hvm if !info.runs_hvm => {
                    self.problem(text("cannot"), "turn on VT-x or AMD-V in the firmware")
                }
                _ => self.fine(text("can")),
            }
        }
        let vcpus = guests()
            .map(|guest: &Guest| guest.vcpus * guest.count)
            .max()
            .unwrap_or(0);
        if vcpus > info.pcpus {
            self.warn(
                format!(
                    "{vcpus} vCPUs will share {} pCPUs, which forces switches",
                    info.pcpus
                ),
                "lower `vcpus` in [guest], unless that is what you want to measure",
            );
        }
    }

    fn domains(&mut self, matrix: &Matrix, tools: &Tools, info: &Info, intent: Intent) {
        let domains = match tools.domains() {
            Ok(domains) => domains,
            Err(error) => {
                return self.problem(
                    format!("domains cannot be listed: {error:#}"),
                    "start xenstored",
                );
            }
        };
        let others: Vec<_> = domains
            .iter()
            .filter(|domain| domain.is_a_guest())
            .collect();
        let names: Vec<&str> = others.iter().map(|domain| &*domain.name).collect();
        let running = format!("other domains are running: {}", names.join(", "));
        match (others.is_empty(), intent.allow_domains) {
            (true, _) => self.fine("no other domain is running"),
            (false, true) => self.warn(running, "shut them down, for a quiet host"),
            (false, false) => self.problem(
                running,
                "shut them down, or give --allow-domains to reboot and measure regardless",
            ),
        }
        let freed = others
            .iter()
            .filter(|_| intent.reboot)
            .map(|domain| domain.memory.0)
            .sum::<u64>();
        let ballooned = domains
            .first()
            .filter(|_| !info.command_line.contains("dom0_mem="));
        let free = Mebibytes(
            info.free_memory.0
                + freed
                + ballooned.map_or(0, |dom0| dom0.memory.0.saturating_sub(1024)),
        );
        let needed = matrix
            .variants
            .iter()
            .map(|variant| variant.guest.memory_for(&matrix.workloads))
            .max()
            .unwrap_or(free);
        // Xen keeps some for page tables and trace buffers.
        if needed.0 + needed.0 / 64 + 16 <= free.0 {
            self.fine(format!(
                "guests need {needed} of the {free} that can be had"
            ));
        } else {
            self.problem(
                format!("guests need {needed}, and only {free} can be had"),
                "lower `memory` in [guest], or dom0_mem",
            );
        }
    }

    fn reboots(&mut self, xen: Option<&Info>, intent: Intent) {
        if self.emulated {
            self.warn(
                "this machine is itself emulated, and results will say so",
                "measure on hardware for figures that count",
            );
        }
        if !intent.reboot {
            return self.fine("you will reboot it yourself");
        }
        if let Some(other) = grub::unit::owner() {
            return self.problem(
                format!("the run in {other} has this host"),
                format!("wait for it, or end it with `xptibench abort {other}`"),
            );
        }
        match grub::inspect(xen) {
            Ok(entry) => {
                self.build = grub::build_of(&entry);
                self.entry = Some(entry);
                self.fine("reboots will use a one-time GRUB entry, and a systemd unit will resume");
            }
            Err(error) => self.problem(
                format!("it cannot be rebooted unattended: {error:#}"),
                "give --no-reboot, and boot each variant yourself",
            ),
        }
    }

    /// From `xenpm get-cpufreq-para`.
    fn frequency(&mut self, settings: &str) {
        let value = |key: &str| {
            settings
                .lines()
                .find_map(|line| line.split_once(':').filter(|(name, _)| name.trim() == key))
                .map(|(_, value)| value.trim())
        };
        if let Some(governor) =
            value("current_governor").filter(|&governor| governor != "performance")
        {
            self.warn(
                format!("the frequency governor is {governor}, so speed follows load"),
                "boot Xen with cpufreq=xen:performance",
            );
        }
        if value("turbo mode") == Some("enabled") {
            self.warn(
                "turbo is on, so speed follows temperature",
                "turn it off in the firmware",
            );
        }
    }

    fn plain_linux(&mut self, matrix: &Matrix, intent: Intent) {
        self.pcpus = crate::measure::linux_facts().pcpus;
        self.fine("this is plain Linux, as the matrix asks");
        for needs in Wants::new(&matrix.workloads, &matrix.variants, false).needs {
            let missing: Vec<&str> = needs
                .programs
                .iter()
                .filter(|name| process::which(name).is_none())
                .map(String::as_str)
                .collect();
            let crates = needs
                .crates
                .iter()
                .map(|built| format!(", and run `cargo install {}`", built.name));
            if !missing.is_empty() {
                self.problem(
                    format!("not installed: {}", missing.join(", ")),
                    format!(
                        "install {}{}",
                        needs.packages.join(" "),
                        crates.collect::<String>()
                    ),
                );
            }
            if !needs.files.is_empty() {
                self.problem(
                    "`files` are for a guest's image, and there is no guest",
                    "name them by their full paths in `command`",
                );
            }
        }
        if intent.reboot && !nix::unistd::geteuid().is_root() {
            return self.problem(
                "rebooting needs root",
                "run xptibench as root, or give --no-reboot",
            );
        }
        self.reboots(None, intent);
        let read = |file: &str| {
            fs::read_to_string(format!("/sys/devices/system/cpu/{file}"))
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        let governor = read("cpu0/cpufreq/scaling_governor");
        if !matches!(&*governor, "" | "performance") {
            self.warn(
                format!("the frequency governor is {governor}, so speed follows load"),
                "boot with cpufreq.default_governor=performance",
            );
        }
        if read("intel_pstate/no_turbo") == "0" || read("cpufreq/boost") == "1" {
            self.warn(
                "turbo is on, so speed follows temperature",
                "turn it off in the firmware",
            );
        }
    }
}

pub const TOOLS_FIX: &str = "give the variant `tools` from the same build as its `hypervisor`";

/// `usual` is the release of the hypervisor that a variant gets unless it names one.
pub fn check_tools(
    variant: &Variant,
    usual: Option<Release>,
    host_has: impl Fn(Release) -> bool,
) -> Result<(), String> {
    let name = &variant.name;
    let Some(release) = variant
        .hypervisor
        .as_ref()
        .map_or(usual, |own| own.build.release)
    else {
        return Ok(());
    };
    match variant
        .tools
        .as_deref()
        .map(|folder| Toolset::find(folder).ok()?.release())
    {
        None if !host_has(release) => Err(format!(
            "variant {name} boots Xen {release}, and the host has no tools of that release"
        )),
        Some(Some(own)) if own != release => Err(format!(
            "variant {name} boots Xen {release}, but its tools are for {own}"
        )),
        _ => Ok(()),
    }
}

/// QEMU names itself in the firmware's tables. It may be using KVM, but nested figures are not
/// hardware's either.
fn is_emulated() -> bool {
    let says_qemu = |file| fs::read_to_string(file).is_ok_and(|text| text.contains("QEMU"));
    says_qemu("/sys/class/dmi/id/sys_vendor") || says_qemu("/proc/cpuinfo")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warns_of_a_governor_and_turbo_only_where_they_are_on() {
        let warnings = |governor: &str, turbo: &str| {
            let mut survey = Survey::default();
            survey.frequency(&format!(
                "current_governor     : {governor}\nturbo mode           : {turbo}\n"
            ));
            survey.findings.len()
        };
        assert_eq!(warnings("ondemand", "enabled"), 2);
        assert_eq!(warnings("performance", "disabled or n/a"), 0);
    }
}
