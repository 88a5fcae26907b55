//! What `doctor` reports, and what `run` checks before it changes anything.

mod dom0;
pub mod variants;

use std::fmt;
use std::fs;
use std::path::Path;

use super::reboot::{grub, unit};
use crate::plan::{Lab, Plan, Site};
use crate::sys::files::as_argument;
use crate::sys::process;
use crate::xen::{self, Build, GuestType, Info, Role};
pub use dom0::is_measuring;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Fine,
    /// It spoils or limits a measurement.
    Warning,
    /// The plan cannot run here, though it may on the machine that it is meant for.
    WrongMachine,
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
            Level::WrongMachine | Level::Problem => {
                write!(f, "problem  {}\n         fix: {}", self.text, self.fix)
            }
        }
    }
}

#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    pub pcpus: Option<u32>,
    pub emulated: bool,
    /// The host's usual GRUB entry, where we may reboot.
    pub entry: Option<String>,
    /// The hypervisor that this entry boots.
    pub build: Option<Build>,
}

impl Survey {
    pub fn worst(&self) -> Level {
        let levels = self.findings.iter().map(|finding| finding.level);
        levels.max().unwrap_or(Level::Fine)
    }

    fn fine(&mut self, text: impl Into<String>) {
        self.note(Level::Fine, text, "");
    }

    pub fn warn(&mut self, text: impl Into<String>, fix: impl Into<String>) {
        self.note(Level::Warning, text, fix);
    }

    fn problem(&mut self, text: impl Into<String>, fix: impl Into<String>) {
        self.note(Level::Problem, text, fix);
    }

    pub fn wrong_machine(&mut self, text: impl Into<String>, fix: impl Into<String>) {
        self.note(Level::WrongMachine, text, fix);
    }

    fn note(&mut self, level: Level, text: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding {
            level,
            text: text.into(),
            fix: fix.into(),
        });
    }

    /// `plan` lacks what the survey finds out: the pCPUs, and the host's usual entry and build.
    pub fn of(plan: &Plan) -> Self {
        let mut survey = Self {
            emulated: plan.site.is_lab() || is_emulated(),
            ..Self::default()
        };
        let to_lab = "add --lab to `xptibench run`, to boot real Xen under QEMU here";
        match (&plan.site, xen::role(), plan.is_plain_linux()) {
            (Site::Lab(lab), ..) => survey.lab(plan, *lab),
            (_, Role::NoXen, true) => survey.plain_linux(plan),
            (_, Role::NoXen, false) => {
                survey.wrong_machine("this machine is not running Xen", to_lab)
            }
            (_, Role::Guest, false) => survey.wrong_machine(
                "this is a Xen guest, not a dom0",
                format!("run xptibench in dom0, or {to_lab}"),
            ),
            (_, _, true) => survey.wrong_machine(
                "the matrix is for plain Linux, and this machine is running Xen",
                "boot without Xen, or add --lab",
            ),
            (_, Role::Dom0, false) if !nix::unistd::geteuid().is_root() => {
                survey.wrong_machine("Xen's tools need root", "run xptibench as root")
            }
            (_, Role::Dom0, false) => survey.dom0(plan),
        }
        survey
    }

    fn lab(&mut self, plan: &Plan, lab: Lab) {
        self.pcpus = Some(lab.pcpus);
        match crate::image::qemu() {
            Some(_) => self.fine("QEMU is installed"),
            None => self.wrong_machine(
                "QEMU is not installed",
                "install it; on Debian it is qemu-system-x86",
            ),
        }
        if plan
            .variants
            .iter()
            .any(|variant| variant.guest.config.is_some())
        {
            self.problem(
                "a guest's own `config` names files that the lab machine does not have",
                "run it on a real dom0",
            );
        }
        if lab.threads > 1 && (plan.has_guests(GuestType::Pvh) || plan.has_guests(GuestType::Hvm)) {
            self.problem(
                "the lab's CPU with sibling threads runs PV guests only",
                "remove `threads` from [lab]",
            );
        }
    }

    fn reboots(&mut self, plan: &Plan, xen: Option<&Info>) {
        if self.emulated {
            self.warn(
                "this machine is itself emulated, and results will say so",
                "measure on hardware for figures that count",
            );
        }
        if let Some(other) = unit::owner() {
            return self.problem(
                format!("the run in {other} has this host"),
                format!(
                    "wait for it, or end it with `xptibench abort {}`",
                    as_argument(Path::new(&other))
                ),
            );
        }
        if plan.site == Site::ByHand {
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

    fn plain_linux(&mut self, plan: &Plan) {
        self.pcpus = Some(crate::measure::linux_facts().pcpus);
        self.fine("this is plain Linux, as the matrix asks");
        for needs in plan.wants().needs {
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
        if plan.site != Site::ByHand && !nix::unistd::geteuid().is_root() {
            return self.wrong_machine(
                "rebooting needs root",
                "run xptibench as root, or give --no-reboot",
            );
        }
        self.reboots(plan, None);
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
