//! The checks that ask Xen: its tools, room for guests, other domains, tracing and frequency.

use super::Survey;
use super::variants::{self, TOOLS_FIX};
use crate::plan::{Guest, Plan, Site, TAG};
use crate::units::Mebibytes;
use crate::xen::xentrace::Buffer;
use crate::xen::{BootLog, Domain, GuestType, Info, Release, Tools, toolset};

impl Survey {
    pub(super) fn dom0(&mut self, plan: &Plan) {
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
        self.pcpus = Some(info.pcpus);
        self.fine(format!(
            "the tools match the hypervisor, Xen {}",
            info.version
        ));
        for variant in &plan.variants {
            if let Err(why) = variants::check_tools(variant, Release::running(), toolset::host_has)
            {
                self.problem(why.to_string(), TOOLS_FIX);
            }
        }
        self.guests(plan, &info);
        self.domains(plan, &tools, &info);
        let is_traced = |variant| plan.counters_of(variant).needs_xentrace();
        if plan.variants.iter().any(is_traced) && !is_measuring(&tools) {
            match tools.trace_briefly(Buffer::for_host(&info, plan.widest_events())) {
                Ok(()) => self.fine("the trace buffer works"),
                Err(error) => self.problem(
                    format!("Xen cannot be traced: {error:#}"),
                    "build Xen with CONFIG_TRACEBUFFER, or set counters = \"none\"",
                ),
            }
        }
        self.reboots(plan, Some(&info));
        self.frequency(&tools.frequency_settings().unwrap_or_default());
        if !info.command_line.contains("dom0_mem=") {
            self.warn(
                "dom0 is ballooned down to make room for guests",
                "boot Xen with dom0_mem=4G,max:4G or the like",
            );
        }
        let about_xpti = plan
            .variants
            .iter()
            .any(|variant| variant.xen.values("xpti").next().is_some());
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        if about_xpti
            && tools
                .boot_log()
                .is_ok_and(|log| !BootLog(&log).cpu_needs_xpti(&cpuinfo))
        {
            self.warn(
                "this CPU does not need XPTI, so its cost here is not what an affected CPU pays",
                "measure on an Intel CPU from before 2019",
            );
        }
    }

    fn guests(&mut self, plan: &Plan, info: &Info) {
        let guests = || plan.variants.iter().map(|variant| &variant.guest);
        for (name, kind) in GuestType::NAMES
            .into_iter()
            .filter(|(_, kind)| guests().any(|guest| guest.shape.kind == *kind))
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
            .map(|guest: &Guest| guest.shape.vcpus * guest.count)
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

    fn domains(&mut self, plan: &Plan, tools: &Tools, info: &Info) {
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
        match (others.is_empty(), plan.allow_domains) {
            (true, _) => self.fine("no other domain is running"),
            (false, true) => self.warn(running, "shut them down, for a quiet host"),
            (false, false) => self.problem(
                running,
                "shut them down, or give --allow-domains to reboot and measure regardless",
            ),
        }
        let freed = others
            .iter()
            .filter(|_| plan.site != Site::ByHand)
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
        let needed = plan
            .variants
            .iter()
            .map(|variant| variant.guest.memory_for(&plan.workloads))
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
}

/// Whether some run has a guest up. Tracing now would take the buffer from under it.
pub fn is_measuring(tools: &Tools) -> bool {
    let ours = |domain: &Domain| domain.is_a_guest() && domain.name.starts_with(TAG);
    tools.domains().is_ok_and(|all| all.iter().any(ours))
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
