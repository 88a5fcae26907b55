//! How each boot of a plan is reached: in the lab, through GRUB, or by the user's own hand.
//!
//! A reboot, a crash and Ctrl-C are the same event here. `carry_on` reads the journals and does
//! the next step.

mod by_hand;
pub mod checks;
pub mod grub;
pub mod lab;
pub mod progress;

use std::fs;

use anyhow::{Result, bail};

use crate::measure;
use crate::plan::{Plan, Site};
use crate::store::{Attempt, BootNumber, Ending, Event, Folder, Held, MARK, State, Step};
use crate::xen::xentrace::Buffer;
use crate::xen::{self, Role, Tools};
use progress::Progress;

/// How often a slot's boot may die before the slot is given up.
pub const TRIES: usize = 2;

/// A run stops below this much free space, while its journals can still say so.
const LEAST_FREE_MIB: u64 = 32;

/// Where `carry_on` left the plan.
pub enum Standing {
    Finished,
    Rebooting,
    /// What the user must boot next.
    NeedsBoot(String),
}

/// `first_round` is called when every variant has had one boot and more are to come.
pub fn carry_on(
    held: &mut Held,
    first_round: &mut dyn FnMut(&Folder) -> String,
) -> Result<Standing> {
    let state = held.folder.state()?;
    let mut progress = Progress::new(&held.folder.plan, &state);
    match held.folder.plan.site.clone() {
        Site::Lab(lab) => lab::carry_on(held, lab, &mut progress, first_round),
        Site::Grub { entry } => grub::carry_on(held, &entry, &mut progress),
        Site::ByHand => by_hand::carry_on(held, &mut progress),
    }
}

/// Removes our guests, bridge, tracing, boot entry and unit. Each is tried whatever became of the others.
pub fn clean_up(folder: &Folder) -> Result<()> {
    let plan = &folder.plan;
    if matches!(plan.site, Site::Lab(_)) {
        return Ok(());
    }
    let entry = if matches!(plan.site, Site::Grub { .. }) {
        grub::remove(folder)
    } else {
        Ok(())
    };
    let tools = working_tools(folder);
    let guests = (tools.as_ref()).map_or(Ok(()), |tools| measure::remove_leftovers(plan, tools));
    // That file is there only if a run was killed while it was tracing.
    let tracing = match tools.filter(|_| scratch(folder).join("trace").exists()) {
        Some(tools) => tools
            .info()
            .and_then(|info| tools.trace_briefly(Buffer::for_host(&info, plan.widest_events()))),
        None => Ok(()),
    };
    let _ = fs::remove_dir_all(scratch(folder));
    entry.and(guests).and(tracing)
}

fn scratch(folder: &Folder) -> std::path::PathBuf {
    folder.work().join("scratch")
}

/// Tools that match the running hypervisor and can reach xenstore: the host's, or a variant's.
fn working_tools(folder: &Folder) -> Option<Tools> {
    let own = folder
        .plan
        .variants
        .iter()
        .map(|variant| measure::tools_of(variant, &folder.root));
    let mut all = [Tools::default()].into_iter().chain(own);
    (xen::role() == Role::Dom0)
        .then(|| all.find(|tools| tools.info().is_ok() && tools.has_store()))?
}

/// Linux's id of this boot of this machine.
fn this_boot() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?
        .trim()
        .to_owned())
}

/// Which of the plan's boots this machine is in, if any.
pub fn marked_boot(plan: &Plan) -> Option<BootNumber> {
    let line = fs::read_to_string("/proc/cmdline").ok()?;
    let label = line
        .split_whitespace()
        .find_map(|word| word.strip_prefix(MARK))?;
    Some(BootNumber(
        label
            .strip_prefix(&plan.id)?
            .strip_prefix('-')?
            .parse()
            .ok()?,
    ))
}

/// Measures in this very machine.
fn measure_here(
    held: &mut Held,
    number: BootNumber,
    slot: usize,
    progress: &mut Progress,
) -> Result<()> {
    let folder = &held.folder;
    let boot = measure::Boot {
        folder,
        number,
        slot,
        image: folder.work(),
        files: folder.root.clone(),
        scratch: scratch(folder),
    };
    match boot.measure(&mut |step| progress.step(slot, step)) {
        Ok(ending) => settle(held, number, slot, ending, progress),
        Err(error) => {
            // With the disk full this fails too, and the next `resume` records it.
            let _ = held.record(&Event::Interrupted { boot: number });
            Err(error)
        }
    }
}

/// Records what follows from a boot's ending. An error stops the run.
fn settle(
    held: &mut Held,
    boot: BootNumber,
    slot: usize,
    ending: Ending,
    progress: &mut Progress,
) -> Result<()> {
    let reason = match ending {
        Ending::Complete => return Ok(()),
        Ending::Failed(reason) if check_space(&held.folder).is_ok() => reason,
        Ending::Failed(reason) | Ending::Refused(reason) | Ending::Stopped(reason) => {
            held.record(&Event::Interrupted { boot })?;
            check_space(&held.folder)?;
            bail!(reason)
        }
    };
    progress.died(slot, &reason);
    held.record(&Event::Died {
        boot,
        reason: reason.clone(),
    })?;
    for slot in slots_to_give_up(&held.folder.plan, &held.folder.state()?, slot) {
        progress.gave_up(slot);
        held.record(&Event::GaveUp {
            slot,
            reason: reason.clone(),
        })?;
    }
    Ok(())
}

/// A variant that has died that often without ever reaching a workload loses all its slots.
fn slots_to_give_up(plan: &Plan, state: &State, slot: usize) -> Vec<usize> {
    let variant = plan.slots[slot].variant;
    let boots = || {
        state
            .attempts
            .iter()
            .filter(|attempt| plan.slots[attempt.slot].variant == variant)
    };
    let deaths = || boots().filter(|attempt| attempt.died.is_some());
    let worked = |attempt: &Attempt| {
        attempt
            .steps
            .iter()
            .any(|step| matches!(step, Step::RunStarted { .. }))
    };
    let hopeless =
        deaths().count() >= TRIES && !boots().any(|attempt| worked(attempt) || attempt.is_open());
    let spent = deaths().filter(|attempt| attempt.slot == slot).count() >= TRIES;
    let lost = |other: &usize| {
        hopeless && plan.slots[*other].variant == variant || spent && *other == slot
    };
    state.pending.iter().copied().filter(lost).collect()
}

/// Boots that were under way when the last process went.
fn close_open_attempts(held: &mut Held) -> Result<()> {
    let state = held.folder.state()?;
    let mut open = state.attempts.iter().filter(|attempt| attempt.is_open());
    open.try_for_each(|attempt| held.record(&Event::Interrupted { boot: attempt.boot }))
}

fn check_space(folder: &Folder) -> Result<()> {
    let stat = nix::sys::statvfs::statvfs(&folder.root)?;
    // Root may use the reserved blocks as well.
    let blocks = if nix::unistd::geteuid().is_root() {
        stat.blocks_free()
    } else {
        stat.blocks_available()
    };
    if (blocks.saturating_mul(stat.fragment_size())) >> 20 < LEAST_FREE_MIB {
        bail!(
            "the disk that holds {} is full; free some space",
            folder.root.display()
        );
    }
    Ok(())
}
