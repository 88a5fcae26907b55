//! Xen's boot log: the only place where it says which options took effect.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::GuestType;

/// `20_linux_xen` writes these, and Xen up to 4.15 complains of the last two on UEFI.
const GRUBS_WORDS: [&str; 3] = ["placeholder", "no-real-mode", "edd"];

pub struct BootLog<'a>(pub &'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Xpti {
    pub dom0: bool,
    pub domu: bool,
}

impl fmt::Display for Xpti {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |on| if on { "on" } else { "off" };
        write!(f, "dom0 {}, domU {}", word(self.dom0), word(self.domu))
    }
}

impl<'a> BootLog<'a> {
    /// Xen's own lines, without the prefix and time stamp. A guest's lines start otherwise.
    fn lines(&self) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(|line| {
            let line = line.strip_prefix("(XEN) ")?;
            let stamped = line
                .strip_prefix('[')
                .and_then(|rest| rest.split_once("] "));
            Some(stamped.map_or(line, |(_, rest)| rest).trim())
        })
    }

    pub fn line(&self, start: &str) -> Option<&'a str> {
        self.lines().find(|line| line.starts_with(start))
    }

    pub fn boots(&self) -> usize {
        self.lines()
            .filter(|line| line.starts_with("Xen version "))
            .count()
    }

    /// Complaints about options come before the banner, so with the banner they may still be gone.
    pub fn has_its_start(&self) -> bool {
        // figlet draws the banner. Without it, the banner is the release, indented until Xen 4.20.
        let first = self.0.trim_start();
        let is_plain_banner = (first.strip_prefix("Xen "))
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let first_is_whole =
            first.starts_with("(XEN) ") || is_plain_banner || self.0.starts_with(" __");
        self.line("Xen version").is_some() && first_is_whole
    }

    /// Each option that Xen did not take, with the line that says so.
    pub fn rejections(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.lines().filter_map(|line| {
            let option = if let Some(rest) = line.strip_prefix("parameter \"") {
                rest.split('"').next()?
            } else if line.starts_with("Could not find scheduler") {
                "sched"
            } else if line.ends_with("Turning VPMU off.") {
                "vpmu"
            } else if line.starts_with("CONFIG_") {
                line.split_once("ignoring '")?.1.split(['=', '\'']).next()?
            } else {
                return None;
            };
            Some((option, line))
        })
    }

    /// Those lines, but for the ones on words that GRUB adds by itself.
    pub fn complaints(&self) -> impl Iterator<Item = &'a str> {
        let rejections = self.rejections();
        rejections.filter_map(|(name, line)| (!GRUBS_WORDS.contains(&name)).then_some(line))
    }

    fn after(&self, start: &str) -> Option<&'a str> {
        Some(self.line(start)?[start.len()..].trim())
    }

    pub fn version(&self) -> Option<&'a str> {
        self.after("Xen version ")?.split(' ').next()
    }

    pub fn command_line(&self) -> Option<&'a str> {
        self.after("Command line:")
    }

    /// `CONFIG_CMDLINE`, which Xen parses before the boot loader's and `xl info` does not show.
    pub fn built_in_command_line(&self) -> Option<&'a str> {
        self.after("Built-in command line:")
    }

    pub fn microcode(&self) -> Option<&'a str> {
        self.after("BSP microcode revision:")
    }

    /// As `sched=` names it.
    pub fn scheduler(&self) -> Option<&'a str> {
        self.after("Using scheduler:")?
            .rsplit_once('(')?
            .1
            .strip_suffix(')')
    }

    pub fn dom0_type(&self) -> Option<GuestType> {
        match self.after("*** Building a ")? {
            "PV Dom0 ***" => Some(GuestType::Pv),
            "PVH Dom0 ***" => Some(GuestType::Pvh),
            _ => None,
        }
    }

    pub fn uses_fred(&self) -> bool {
        self.line("Using FRED event delivery").is_some()
    }

    /// The pages of each pCPU's trace buffer, once Xen has made them.
    pub fn trace_pages(&self) -> Option<u64> {
        let last = self
            .lines()
            .filter(|line| line.starts_with("xentrace: requesting "))
            .last()?;
        last.split_once(" pages for ")?
            .1
            .split(' ')
            .next()?
            .parse()
            .ok()
    }

    pub fn xpti_line(&self) -> Option<&'a str> {
        self.line("XPTI (").or_else(|| self.line("XPTI:"))
    }

    pub fn xpti(&self) -> Option<Xpti> {
        let line = self.xpti_line()?;
        let both = line == "XPTI: enabled";
        Some(Xpti {
            dom0: both || line.contains("Dom0 enabled"),
            domu: both || line.contains("DomU enabled"),
        })
    }

    /// `cpu`, `core` or `socket`.
    pub fn granularity(&self) -> Option<&'a str> {
        let line = self.line("Scheduling granularity: ")?;
        line.split([':', ',']).nth(1).map(str::trim)
    }

    pub fn is_debug(&self) -> Option<bool> {
        Some(self.line("Xen version")?.contains(" debug=y"))
    }

    /// The lines that show what `spec-ctrl=` and `pv-l1tf=` came to.
    pub fn mitigations(&self) -> Vec<String> {
        let starts = [
            "Xen settings:",
            "Support for HVM VMs:",
            "Support for PV VMs:",
            "PV L1TF shadowing:",
        ];
        let lines = starts.into_iter().filter_map(|start| self.line(start));
        // Up to Xen 4.11, both kinds of guest share a line.
        let shared = self
            .after("Support for VMs: PV:")
            .and_then(|rest| rest.split_once(", HVM:"));
        let shared = shared.into_iter().flat_map(|(pv, hvm)| {
            [
                format!("Support for HVM VMs:{hvm}"),
                format!("Support for PV VMs: {pv}"),
            ]
        });
        lines.map(str::to_owned).chain(shared).collect()
    }

    /// The lines from which the mitigations in microcode are inferred.
    pub fn microcode_lines(&self) -> Vec<&'a str> {
        let starts = ["Hardware features:", "Mitigating GDS", "GDS_MIT locked"];
        starts.into_iter().filter_map(|it| self.line(it)).collect()
    }

    /// Whether Xen would turn XPTI on by itself.
    /// Xen's usual log level leaves the vendor out, so /proc/cpuinfo can give it.
    pub fn cpu_needs_xpti(&self, cpuinfo: &str) -> bool {
        let says = |start, word| self.line(start).is_some_and(|line| line.contains(word));
        let immune = ["AuthenticAMD", "HygonGenuine"].iter().any(|vendor| cpuinfo.contains(vendor))
            || says("CPU Vendor:", "AMD")
            || says("CPU Vendor:", "Hygon")
            // Only AMD's CPUs give this hint.
            || says("Hardware hints:", "IBRS_SAME_MODE");
        !immune && !says("Hardware hints:", "RDCL_NO") && !says("Hardware features:", "RDCL_NO")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAD: &str = include_str!("../../tests/samples/xl-dmesg-bad-options.txt");

    #[test]
    fn finds_every_rejected_option() {
        let names: Vec<&str> = BootLog(BAD).rejections().map(|(name, _)| name).collect();
        assert_eq!(names, ["xpti", "nosuch", "sched"]);
    }

    #[test]
    fn reads_the_state_with_or_without_time_stamps() {
        let plain = include_str!("../../tests/samples/xl-dmesg-xpti-on.txt");
        for text in [plain, &plain.replace("(XEN) ", "(XEN) [    0.123456] ")] {
            let log = BootLog(text);
            assert_eq!(log.xpti().unwrap().to_string(), "dom0 on, domU on");
            assert_eq!(
                (log.granularity(), log.is_debug()),
                (Some("cpu"), Some(false))
            );
            assert!(log.has_its_start() && !log.cpu_needs_xpti("AuthenticAMD"));
            assert!(!log.cpu_needs_xpti(""));
            assert!(BootLog(&text.replace("AMD", "Intel")).cpu_needs_xpti("GenuineIntel"));
        }
    }

    #[test]
    fn notices_a_ring_that_has_wrapped() {
        assert!(!BootLog(&BAD[20..]).has_its_start());
        assert!(!BootLog(&BAD[2000..]).has_its_start());
    }

    #[test]
    fn every_form_of_the_banner_is_a_start() {
        let log = |first: &str| format!("{first}\n(XEN) Xen version 4.21.1 (a@b) debug=n\n");
        for banner in [
            "Xen 4.21.1",
            " Xen 4.17.5",
            " __  __",
            "(XEN) Built-in command line: a",
        ] {
            assert!(BootLog(&log(banner)).has_its_start(), "{banner}");
        }
        assert!(!BootLog(&log("Xen will not use that")).has_its_start());
    }

    #[test]
    fn reads_the_trace_buffers_size_and_a_vpmu_that_was_turned_off() {
        let log = BootLog(
            "(XEN) parameter \"no-real-mode\" unknown!\n(XEN) NMI watchdog is enabled. Turning VPMU off.\n\
             (XEN) xentrace: requesting 1 t_info pages for 32 trace pages on 4 cpus\n",
        );
        assert_eq!(log.trace_pages(), Some(32));
        assert_eq!(log.rejections().last().unwrap().0, "vpmu");
        assert_eq!(log.complaints().count(), 1);
    }

    #[test]
    fn a_guest_cannot_speak_for_xen() {
        assert_eq!(BootLog("(d1) XPTI: enabled\n").xpti(), None);
    }
}
