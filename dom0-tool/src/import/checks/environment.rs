//! The host environment of a boot, such as its microcode and CPU frequency governor. The report
//! lists these settings, and warns if two boots differ in one that no variant changes.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::dataset::{DifferingBoots, Warning};
use crate::plan::{Plan, Variant};
use crate::store::Attempt;
use crate::xen::options::name_of;

struct HostSetting {
    label: &'static str,
    /// Reads the setting from the record of a boot.
    value: fn(&Attempt) -> Option<String>,
    /// Returns the part of a variant that can change the setting. Two boots must have the same
    /// value if their variants agree on this part.
    requested: fn(&Variant) -> String,
}

const HOST_SETTINGS: [HostSetting; 8] = [
    HostSetting {
        label: "Microcode",
        value: |boot| boot.host()?.tuning.microcode.clone(),
        requested: |variant| options(variant, &["ucode", "dis_ucode_ldr"]),
    },
    HostSetting {
        label: "Governor",
        value: |boot| boot.host()?.tuning.governor.clone(),
        requested: |variant| options_and_platform(variant, FREQUENCY_OPTIONS),
    },
    HostSetting {
        label: "Turbo",
        value: |boot| Some(on_off(boot.host()?.tuning.turbo?)),
        requested: |variant| options(variant, FREQUENCY_OPTIONS),
    },
    HostSetting {
        label: "Deepest C-state",
        value: |boot| boot.host()?.tuning.deepest_c_state.clone(),
        requested: |variant| options_and_platform(variant, IDLE_OPTIONS),
    },
    HostSetting {
        label: "Threads a core",
        value: |boot| Some(boot.host()?.tuning.threads_per_core?.to_string()),
        requested: |variant| {
            options(
                variant,
                &["smt", "nosmt", "maxcpus", "nr_cpus", "mitigations"],
            )
        },
    },
    HostSetting {
        label: "NUMA nodes",
        value: |boot| Some(boot.host()?.tuning.numa_nodes?.to_string()),
        requested: |variant| options(variant, &["numa", "nr_cpus"]),
    },
    HostSetting {
        label: "Guest placement",
        value: |boot| boot.guest()?.placement.clone(),
        requested: |variant| format!("{:?} {:?}", variant.guest.cpus, variant.guest.config),
    },
    HostSetting {
        label: "Built-in command line",
        value: |boot| boot.host()?.tuning.built_in_command_line.clone(),
        requested: |_| String::new(),
    },
];
const FREQUENCY_OPTIONS: &[&str] = &["cpufreq", "intel_pstate", "amd_pstate"];
const IDLE_OPTIONS: &[&str] = &[
    "max_cstate",
    "cpuidle",
    "mwait-idle",
    "idle",
    "intel_idle",
    "processor",
];

pub fn on_off(on: bool) -> String {
    if on { "on" } else { "off" }.into()
}

/// Returns the variant's Xen and Linux options that have one of `names`. A module parameter such as
/// `intel_idle.max_cstate=1` matches the name of its module.
fn options(variant: &Variant, names: &[&str]) -> String {
    let is_named =
        |word: &&str| (name_of(word).split('.').next()).is_some_and(|it| names.contains(&it));
    let command_lines = [&variant.xen, &variant.dom0, &variant.guest.linux];
    let words = command_lines.into_iter().flat_map(|line| line.words());
    words.filter(is_named).join(" ")
}

/// Like [`options`], for a setting that Xen and plain Linux describe in different words.
fn options_and_platform(variant: &Variant, names: &[&str]) -> String {
    format!("{:?} {}", variant.platform, options(variant, names))
}

/// Returns the label and value of each setting that the boot recorded.
pub fn facts(boot: &Attempt) -> impl Iterator<Item = (String, String)> {
    let known =
        (HOST_SETTINGS.iter()).filter_map(|it| Some((it.label.to_owned(), (it.value)(boot)?)));
    let states = boot.guest().into_iter().flat_map(|it| &it.vulnerabilities);
    let mut affected = states
        .filter(|(_, state)| *state != "Not affected")
        .map(|(name, state)| format!("{name}: {state}"));
    let vulnerabilities = ("Linux's vulnerabilities".to_owned(), affected.join(" | "));
    known
        .chain([vulnerabilities])
        .filter(|(_, value)| !value.is_empty())
}

pub fn check(plan: &Plan, boots: &[&Attempt]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for setting in &HOST_SETTINGS {
        if let Some((boots, values)) =
            unexplained_difference(plan, boots, setting.value, setting.requested)
        {
            let label = setting.label;
            warnings.push(Warning::HostSettingDiffers {
                boots,
                label,
                values,
            });
        }
    }
    warnings.extend(check_linux_mitigations(plan, boots));
    for option in plan.inherited_mitigation_options(&plan.usual_options) {
        warnings.push(Warning::HostOptionStays(option.to_string()));
    }
    let mut hypervisors = boots.iter().filter_map(|boot| boot.host()?.xen.as_ref());
    if hypervisors.any(|xen| xen.fred && xen.xpti.is_some_and(|xpti| xpti.domu || xpti.dom0)) {
        warnings.push(Warning::XptiWithFred);
    }
    warnings
}

/// A guest kernel chooses its mitigations from the CPU features that Xen shows it, so a Xen option
/// can change them indirectly.
fn check_linux_mitigations(plan: &Plan, boots: &[&Attempt]) -> Option<Warning> {
    let (boots, [a, b]) = unexplained_difference(
        plan,
        boots,
        |boot| Some(&boot.guest()?.vulnerabilities).filter(|it| !it.is_empty()),
        |Variant {
             guest, platform, ..
         }| {
            (
                platform,
                &guest.linux,
                &guest.kernel,
                &guest.config,
                &guest.xl,
                guest.shape.kind,
            )
        },
    )?;
    let names: BTreeSet<&String> = a.keys().chain(b.keys()).collect();
    let changed = names.into_iter().filter(|&it| a.get(it) != b.get(it));
    let describe = |name: &String| {
        let [a, b] = [a, b].map(|states| states.get(name).map_or("", String::as_str));
        format!("{name}, \"{a}\" and \"{b}\"")
    };
    let changes = changed.map(describe).join("; ");
    Some(Warning::LinuxMitigationsDiffer { boots, changes })
}

/// Finds the boots that differ in `value` although their variants agree on `requested`, and the values
/// of the first two. Each boot is compared with the baseline's first boot if their variants agree on
/// `requested`, and otherwise with the first boot whose variant does.
fn unexplained_difference<'a, V: Clone + Eq + std::hash::Hash, R: PartialEq>(
    plan: &'a Plan,
    boots: &[&'a Attempt],
    value: impl Fn(&'a Attempt) -> Option<V>,
    requested: impl Fn(&'a Variant) -> R,
) -> Option<(DifferingBoots, [V; 2])> {
    let variant = |boot: &Attempt| plan.variant_of(boot.slot);
    let known = boots.iter().filter_map(|&boot| Some((boot, value(boot)?)));
    let distinct = known
        .unique_by(|(boot, value)| (&variant(boot).name, value.clone()))
        .sorted_by_key(|(boot, _)| variant(boot).name != plan.baseline)
        .collect_vec();
    let mut pairs = distinct.iter().filter_map(|other| {
        let wanted = requested(variant(other.0));
        let first = (distinct.iter()).find(|(boot, _)| requested(variant(boot)) == wanted)?;
        (first.1 != other.1).then_some([first, other])
    });
    let [first, second] = pairs.next()?;
    let other_variants = pairs
        .map(|[_, (boot, _)]| &variant(boot).name)
        .filter(|&name| *name != variant(second.0).name)
        .unique();
    let boots = DifferingBoots {
        names: [first.0, second.0].map(|boot| format!("{} of {}", boot.boot, variant(boot).name)),
        other_variants: other_variants.cloned().collect(),
    };
    Some((boots, [first.1.clone(), second.1.clone()]))
}
