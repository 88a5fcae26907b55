//! What a boot ran in, apart from its variant: recorded with each boot, and doubted where two
//! boots differ in it and nobody asked.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::plan::{Plan, Variant};
use crate::store::Attempt;
use crate::xen::options::name_of;

/// A label, its value in one boot, and what in a variant asks for another value.
struct Aspect {
    label: &'static str,
    value: fn(&Attempt) -> Option<String>,
    asked: fn(&Variant) -> String,
}

const ASPECTS: [Aspect; 8] = [
    Aspect {
        label: "Microcode",
        value: |boot| boot.host()?.tuning.microcode.clone(),
        asked: |variant| options(variant, &["ucode", "dis_ucode_ldr"]),
    },
    Aspect {
        label: "Governor",
        value: |boot| boot.host()?.tuning.governor.clone(),
        asked: |variant| options(variant, FREQUENCY),
    },
    Aspect {
        label: "Turbo",
        value: |boot| {
            Some(
                if boot.host()?.tuning.turbo? {
                    "on"
                } else {
                    "off"
                }
                .into(),
            )
        },
        asked: |variant| options(variant, FREQUENCY),
    },
    Aspect {
        label: "Deepest C-state",
        value: |boot| boot.host()?.tuning.deepest_c_state.clone(),
        asked: |variant| {
            options(
                variant,
                &[
                    "max_cstate",
                    "cpuidle",
                    "mwait-idle",
                    "idle",
                    "intel_idle",
                    "processor",
                ],
            )
        },
    },
    Aspect {
        label: "Threads a core",
        value: |boot| Some(boot.host()?.tuning.threads_per_core?.to_string()),
        asked: |variant| options(variant, &["smt", "nosmt", "maxcpus", "mitigations"]),
    },
    Aspect {
        label: "NUMA nodes",
        value: |boot| Some(boot.host()?.tuning.numa_nodes?.to_string()),
        asked: |variant| options(variant, &["numa"]),
    },
    Aspect {
        label: "Guest placement",
        value: |boot| boot.guest()?.placement.clone(),
        asked: |variant| format!("{:?} {:?}", variant.guest.cpus, variant.guest.config),
    },
    Aspect {
        label: "Built-in command line",
        value: |boot| boot.host()?.tuning.built_in_command_line.clone(),
        asked: |_| String::new(),
    },
];
const FREQUENCY: &[&str] = &["cpufreq", "intel_pstate", "amd_pstate"];

/// A variant's words for Xen or Linux that set one of those options, or a parameter of such a module.
fn options(variant: &Variant, names: &[&str]) -> String {
    let words = variant
        .xen
        .words()
        .chain(variant.dom0.words())
        .chain(variant.guest.linux.words());
    words
        .filter(|word| {
            name_of(word)
                .split('.')
                .next()
                .is_some_and(|name| names.contains(&name))
        })
        .join(" ")
}

pub fn facts(boot: &Attempt) -> impl Iterator<Item = (String, String)> {
    let known = ASPECTS
        .iter()
        .filter_map(|aspect| Some((aspect.label.to_owned(), (aspect.value)(boot)?)));
    let states = boot
        .guest()
        .into_iter()
        .flat_map(|guest| &guest.vulnerabilities);
    let mut affected = states
        .filter(|(_, state)| *state != "Not affected")
        .map(|(name, state)| format!("{name}: {state}"));
    let vulnerabilities = ("Linux's vulnerabilities".to_owned(), affected.join(" | "));
    known
        .chain([vulnerabilities])
        .filter(|(_, value)| !value.is_empty())
}

pub fn warnings(plan: &Plan, boots: &[&Attempt]) -> Vec<String> {
    let variant = |boot: &Attempt| plan.variant_of(boot.slot);
    let both = |a: &Attempt, b: &Attempt| {
        format!(
            "Boot {} of {} and boot {} of {}",
            a.boot,
            variant(a).name,
            b.boot,
            variant(b).name
        )
    };
    let mut warnings = Vec::new();
    for Aspect {
        label,
        value,
        asked,
    } in &ASPECTS
    {
        let known = boots.iter().filter_map(|&boot| Some((boot, value(boot)?)));
        let mut pairs = known.collect_vec().into_iter().array_combinations();
        if let Some([(a, ours), (b, theirs)]) = pairs.find(|[(a, ours), (b, theirs)]| {
            ours != theirs && asked(variant(a)) == asked(variant(b))
        }) {
            warnings.push(format!("{} differ in what no variant sets, and that is part of any difference. {label}: \"{ours}\" and \"{theirs}\".", both(a, b)));
        }
    }
    // A guest chooses its own mitigations by what Xen shows it of the CPU.
    let known = boots
        .iter()
        .filter_map(|&boot| Some((boot, &boot.guest()?.vulnerabilities)));
    let known = known
        .filter(|(_, states)| !states.is_empty())
        .unique_by(|(boot, states)| (&variant(boot).name, *states));
    let linux = |boot| {
        let guest = &variant(boot).guest;
        (&guest.linux, &guest.kernel, &guest.config, guest.shape.kind)
    };
    let mut pairs = known.collect_vec().into_iter().array_combinations();
    if let Some([(a, ours), (b, theirs)]) =
        pairs.find(|[(a, ours), (b, theirs)]| ours != theirs && linux(a) == linux(b))
    {
        let names: BTreeSet<&String> = ours.keys().chain(theirs.keys()).collect();
        let mut changes = names
            .into_iter()
            .filter(|name| ours.get(*name) != theirs.get(*name))
            .map(|name| {
                let [ours, theirs] =
                    [ours, theirs].map(|states| states.get(name).map_or("", String::as_str));
                format!("{name}, \"{ours}\" and \"{theirs}\"")
            });
        warnings.push(format!("{} differ in the mitigations that Linux chose for itself, whose cost is part of any difference: {}.", both(a, b), changes.join("; ")));
    }
    let lasting = plan.lasting_controls(&plan.usual_options);
    warnings.extend(
        lasting
            .iter()
            .map(|word| format!("The host's own `{word}` stays in force in every variant.")),
    );
    let xpti_through_fred = |boot: &&Attempt| {
        (boot.host().and_then(|host| host.xen.as_ref()))
            .is_some_and(|xen| xen.fred && xen.xpti.is_some_and(|xpti| xpti.domu || xpti.dom0))
    };
    if boots.iter().any(xpti_through_fred) {
        warnings.push("Xen was entered through FRED, whose entry code may do nothing for XPTI whatever the log says; give every variant fred=0.".into());
    }
    warnings.extend(moved_defaults(plan, boots));
    warnings
}

/// Where leaving a mitigation out did more or less than that.
fn moved_defaults(plan: &Plan, boots: &[&Attempt]) -> Vec<String> {
    let state_of = |variant: &Variant| {
        let boot = boots
            .iter()
            .find(|boot| plan.variant_of(boot.slot).name == variant.name)?;
        let xen = boot.host()?.xen.as_ref()?;
        let word = |on| if on { "enabled" } else { "disabled" };
        let xpti = xen
            .xpti
            .map(|xpti| format!("XPTI: Dom0 {}, DomU {}", word(xpti.dom0), word(xpti.domu)));
        Some((xen.mitigations_with(xpti.as_deref())?, xen.pcid))
    };
    let Some((baseline, usual_pcid)) = state_of(plan.baseline_variant()) else {
        return Vec::new();
    };
    let mut warnings = Vec::new();
    for variant in plan
        .variants
        .iter()
        .filter(|variant| !variant.leaves_out.is_empty())
    {
        let Some((state, pcid)) = state_of(variant) else {
            continue;
        };
        let changes = baseline.changes_in(&state);
        let moved = changes
            .iter()
            .filter(|(setting, _)| !variant.leaves_out.iter().any(|name| name == setting.name));
        let pcid =
            (pcid != usual_pcid).then(|| format!("PCID to {}", if pcid { "on" } else { "off" }));
        let moved = moved
            .map(|(setting, value)| format!("{setting} to {value}"))
            .chain(pcid)
            .join(", ");
        if !moved.is_empty() {
            warnings.push(format!(
                "{} also moved other defaults, which are part of what it saves: {moved}.",
                variant.name
            ));
        }
        let never_on = variant
            .leaves_out
            .iter()
            .filter(|name| !baseline.names().contains(&name.as_str()));
        warnings.extend(never_on.map(|name| {
            format!(
                "{name} was not in force in the baseline's boots, so leaving it out saves nothing."
            )
        }));
        let stayed = variant
            .leaves_out
            .iter()
            .filter(|name| state.names().contains(&name.as_str()));
        warnings.extend(
            stayed.map(|name| format!("{name} was still in force under {}.", variant.name)),
        );
    }
    warnings
}
