//! What `doctor` reports, and what `run` checks before it changes anything.

mod dom0;

use std::fmt;
use std::fs;

use super::{grub, lab};
use crate::image::Wants;
use crate::plan::{GuestType, Matrix, Variant};
use crate::sys::process;
use crate::xen::toolset::Toolset;
use crate::xen::{self, Build, Info, Release, Role};
pub use dom0::is_measuring;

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

    fn reboots(&mut self, xen: Option<&Info>, intent: Intent) {
        if self.emulated {
            self.warn(
                "this machine is itself emulated, and results will say so",
                "measure on hardware for figures that count",
            );
        }
        if let Some(other) = grub::unit::owner() {
            return self.problem(
                format!("the run in {other} has this host"),
                format!("wait for it, or end it with `xptibench abort {other}`"),
            );
        }
        if !intent.reboot {
            return self.fine("you will reboot it yourself");
        }
        if asks_for_passphrase(&fs::read_to_string("/etc/crypttab").unwrap_or_default()) {
            self.warn(
                "/etc/crypttab has a disk that may ask for its passphrase at each boot",
                "unless it is unlocked without a person, give --no-reboot",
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

fn asks_for_passphrase(crypttab: &str) -> bool {
    let mut disks = crypttab.lines().map(str::trim);
    disks.any(|line| {
        let key = line.split_whitespace().nth(2).unwrap_or("none");
        let unattended = ["noauto", "keyscript=", "tpm2-device="];
        !line.is_empty()
            && !line.starts_with('#')
            && matches!(key, "none" | "-")
            && !unattended.iter().any(|option| line.contains(option))
    })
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
    fn knows_a_disk_that_waits_for_a_person() {
        assert!(asks_for_passphrase("# a\nroot UUID=1 none luks\n"));
        assert!(!asks_for_passphrase(
            "# a b none\n\nswap /dev/b /dev/urandom swap\n"
        ));
        assert!(!asks_for_passphrase("root UUID=1 - tpm2-device=auto"));
    }
}
