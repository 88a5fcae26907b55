//! Checks that a variant which leaves out a mitigation turned off that mitigation and nothing else.

use itertools::Itertools;

use super::environment::on_off;
use crate::dataset::Warning;
use crate::plan::{Plan, Variant};
use crate::store::Attempt;

pub fn check(plan: &Plan, boots: &[&Attempt]) -> Vec<Warning> {
    // Returns the mitigations and the PCID setting of a variant's first boot.
    let state_of = |variant: &Variant| {
        let is_of_variant = |boot: &&&Attempt| plan.variant_of(boot.slot).name == variant.name;
        let xen = boots.iter().find(is_of_variant)?.host()?.xen.as_ref()?;
        let word = |on| if on { "enabled" } else { "disabled" };
        let xpti =
            (xen.xpti).map(|it| format!("XPTI: Dom0 {}, DomU {}", word(it.dom0), word(it.domu)));
        Some((xen.mitigations_with(xpti.as_deref())?, xen.pcid))
    };
    let Some((baseline, baseline_pcid)) = state_of(plan.baseline_variant()) else {
        return Vec::new();
    };
    let mut warnings = Vec::new();
    for variant in plan.variants.iter().filter(|it| !it.leaves_out.is_empty()) {
        let Some((state, pcid)) = state_of(variant) else {
            continue;
        };
        let side_effects = (baseline.changes_in(&state).iter())
            .filter(|(setting, _)| !variant.leaves_out.iter().any(|name| name == setting.name))
            .map(|(setting, value)| format!("{setting} to {value}"))
            .chain((pcid != baseline_pcid).then(|| format!("PCID to {}", on_off(pcid))))
            .join(", ");
        if !side_effects.is_empty() {
            warnings.push(Warning::OtherDefaultsChanged(
                variant.name.clone(),
                side_effects,
            ));
        }
        for name in &variant.leaves_out {
            if !baseline.names().contains(&name.as_str()) {
                warnings.push(Warning::MitigationNeverOn(name.clone()));
            }
            if state.names().contains(&name.as_str()) {
                warnings.push(Warning::MitigationStillOn(
                    name.clone(),
                    variant.name.clone(),
                ));
            }
        }
    }
    warnings
}
