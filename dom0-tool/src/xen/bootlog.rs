//! Xen's boot log: the only place where it says which options took effect.

use std::fmt;

use serde::{Deserialize, Serialize};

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

    /// Complaints about options come before the banner, so with the banner they may still be gone.
    pub fn has_its_start(&self) -> bool {
        let first_is_whole = self.0.trim_start().starts_with("(XEN) ")
            || self.0.starts_with(" Xen ")
            || self.0.starts_with(" __");
        self.line("Xen version").is_some() && first_is_whole
    }

    /// Each option that Xen did not take, with the line that says so.
    pub fn rejections(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.lines().filter_map(|line| {
            let option = if let Some(rest) = line.strip_prefix("parameter \"") {
                rest.split('"').next()?
            } else if line.starts_with("Could not find scheduler") {
                "sched"
            } else if line.starts_with("CONFIG_") {
                line.split_once("ignoring '")?.1.split(['=', '\'']).next()?
            } else {
                return None;
            };
            Some((option, line))
        })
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
        lines.map(str::to_owned).collect()
    }

    /// Whether Xen would turn XPTI on by itself.
    /// The vendor comes from /proc/cpuinfo, since Xen's usual log level leaves it out.
    pub fn cpu_needs_xpti(&self, cpuinfo: &str) -> bool {
        let says = |start, word| self.line(start).is_some_and(|line| line.contains(word));
        let immune = cpuinfo.contains("AuthenticAMD") || cpuinfo.contains("HygonGenuine");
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
            assert!(log.cpu_needs_xpti("GenuineIntel"));
        }
    }

    #[test]
    fn notices_a_ring_that_has_wrapped() {
        assert!(!BootLog(&BAD[20..]).has_its_start());
        assert!(!BootLog(&BAD[2000..]).has_its_start());
    }

    #[test]
    fn a_guest_cannot_speak_for_xen() {
        assert_eq!(BootLog("(d1) XPTI: enabled\n").xpti(), None);
    }
}
