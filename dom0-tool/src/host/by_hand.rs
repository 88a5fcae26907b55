//! `--no-reboot`: measures the variant that is in force, and says what to boot next.

use std::fmt::Write;

use anyhow::Result;

use super::progress::Progress;
use super::{Standing, grub, measure_here, this_boot};
use crate::measure::{self, verify};
use crate::plan::options::{boolean, name_of};
use crate::plan::{Options, Plan, Variant};
use crate::store::{Folder, Held};
use crate::xen::BootLog;

pub fn carry_on(held: &mut Held, progress: &mut Progress) -> Result<Standing> {
    super::close_open_attempts(held)?;
    let (state, now) = (held.folder.state()?, this_boot()?);
    // A second set of samples from one boot would pass for independent evidence.
    let used = state
        .attempts
        .iter()
        .any(|attempt| attempt.from == now && attempt.is_complete());
    let in_force =
        |slot: &&usize| why_not(&held.folder, held.folder.plan.variant_of(**slot)).is_none();
    match (
        state.pending.first(),
        state.pending.iter().filter(|_| !used).find(in_force),
    ) {
        (_, Some(&slot)) => {
            super::check_space(&held.folder)?;
            let boot = held.begin_attempt(slot, now)?;
            measure_here(held, boot, slot, progress)?;
        }
        (Some(_), None) if used => {
            progress.say("This boot has been measured; each boot counts once.")
        }
        (Some(&slot), None) => {
            let variant = held.folder.plan.variant_of(slot);
            let why = why_not(&held.folder, variant).unwrap_or_default();
            progress.say("No variant that still needs a boot is in force.");
            // With its options given and not taken, another reboot would not help.
            if why.contains("Its log says") || why.contains("did not take effect") {
                return Err(verify::refusal(variant, &why).into());
            }
            progress.say(&format!("For {}: {why}", variant.name));
        }
        (None, None) => {}
    }
    Ok(match held.folder.state()?.pending.first() {
        Some(&slot) => Standing::NeedsBoot(instructions(&held.folder, slot)?),
        None => Standing::Finished,
    })
}

/// `None` if the variant is in force, and no other variant's doing is left over.
fn why_not(folder: &Folder, variant: &Variant) -> Option<String> {
    let (plan, linux) = (&folder.plan, measure::linux_facts().kernel_command_line);
    if plan.is_plain_linux() {
        let verdict = verify::linux(&variant.guest, &xptibench_agent::facts::gather());
        let other_kernel = plan.variants.iter().any(|other| {
            other.guest.release.is_some()
                && other.guest.release == Some(measure::linux_facts().kernel)
        });
        let other_kernel = (other_kernel && variant.guest.release.is_none())
            .then(|| "the running kernel is another variant's".to_owned());
        return verdict
            .err()
            .or(other_kernel)
            .or_else(|| left_over(plan, variant, |v| &v.guest.linux, &linux));
    }
    let tools = measure::tools_of(variant, &folder.root);
    let (info, log) = match tools.info().and_then(|info| Ok((info, tools.boot_log()?))) {
        Ok(both) => both,
        Err(error) => return Some(format!("{error:#}")),
    };
    let builds = || {
        plan.variants
            .iter()
            .filter_map(|other| other.hypervisor.as_ref())
    };
    let other_build =
        variant.hypervisor.is_none() && builds().any(|own| own.build.id == info.build_id);
    (verify::xen(variant, &info, &BootLog(&log), &linux).err())
        .or_else(|| other_build.then(|| "the running hypervisor is another variant's".to_owned()))
        .or_else(|| left_over(plan, variant, |v| &v.xen, &info.command_line))
        .or_else(|| left_over(plan, variant, |v| &v.dom0, &linux))
}

fn left_over(
    plan: &Plan,
    variant: &Variant,
    options: fn(&Variant) -> &Options,
    command_line: &str,
) -> Option<String> {
    let mut theirs = plan
        .variants
        .iter()
        .flat_map(|other| options(other).words());
    let set_here = |word: &str| options(variant).words().any(|own| overrides(own, word));
    let word = theirs
        .find(|word| !set_here(word) && command_line.split(' ').any(|given| given == *word))?;
    Some(format!(
        "`{word}` belongs to another variant; take it off the command line"
    ))
}

/// Whether nothing of `earlier` is left in effect after `own`. Options that take a list add up.
fn overrides(own: &str, earlier: &str) -> bool {
    let name = name_of(own);
    let is_plain = own
        .split_once('=')
        .is_none_or(|(_, value)| boolean(value).is_some());
    let last_wins = ["pcid", "sched", "sched-gran", "smt", "pti", "lsm"].contains(&name)
        || name == "xpti" && is_plain;
    own == earlier || last_wins && name == name_of(earlier)
}

fn instructions(folder: &Folder, slot: usize) -> Result<String> {
    let (plan, variant) = (&folder.plan, folder.plan.variant_of(slot));
    let mut text = format!(
        "Next is {}, in round {} of {}. Reboot with:\n",
        variant.name,
        plan.slots[slot].round,
        plan.rounds()
    );
    let file = |file: Option<&std::path::PathBuf>| {
        file.map_or("the host's own".to_owned(), |file| {
            folder.root.join(file).display().to_string()
        })
    };
    if plan.is_plain_linux() {
        writeln!(
            text,
            "  kernel:         {}",
            file(variant.guest.kernel.as_ref())
        )?;
        writeln!(text, "  Linux options:  {}", variant.guest.linux)?;
    } else {
        writeln!(
            text,
            "  hypervisor:     {}",
            file(variant.hypervisor.as_ref().map(|own| &own.file))
        )?;
        writeln!(
            text,
            "  Xen options:    {} {}",
            grub::LOG_OPTIONS,
            variant.xen
        )?;
        if !variant.dom0.is_empty() {
            writeln!(text, "  dom0 options:   {}", variant.dom0)?;
        }
    }
    writeln!(
        text,
        "Put the options after the host's own, in place of the last variant's. Then run:"
    )?;
    writeln!(text, "  xptibench resume {}", folder.root.display())?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_option_does_not_undo_another_variants() {
        assert!(overrides("xpti=false", "xpti=true") && overrides("sched=credit", "sched=credit2"));
        assert!(!overrides("spec-ctrl=no-xen", "spec-ctrl=no"));
        assert!(!overrides("xpti=dom0=0", "xpti=false"));
    }
}
