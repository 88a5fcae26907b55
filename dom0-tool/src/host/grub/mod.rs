//! Unattended reboots: an entry of ours in GRUB's custom.cfg, armed for one boot at a time.
//!
//! GRUB forgets the choice before it boots, so whatever goes wrong, the next reset brings the
//! host's usual entry, and the unit carries on from there.

mod custom;
mod loader;
mod menu;
pub mod unit;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::progress::Progress;
use super::{MARK, Standing, TRIES, marked_boot, measure_here, settle, this_boot};
use crate::plan::options::name_of;
use crate::plan::{Options, Plan, Site, Variant};
use crate::store::{Attempt, Ending, Event, Folder, Held};
use crate::sys::files::replace_file;
use crate::sys::interrupt;
use crate::xen::{Build, Info};
use loader::{Loader, on_host};
use menu::{Changes, Entry};

/// Without these, the lines that prove a variant can be hidden or overwritten.
pub const LOG_OPTIONS: &str = "conring_size=1M loglvl=info";
/// Guests must not start where a mitigation may be off, and a boot that is stuck must reset.
const LINUX_OPTIONS: &str = "panic=10 rd.emergency=reboot rd.shell=0 systemd.crash_reboot \
    systemd.wants=xptibench-deadline systemd.mask=xendomains systemd.mask=libvirtd systemd.mask=virtxend";
/// Linux options with which a host would never come back by itself.
const STRANDING: [&str; 5] = ["panic", "init", "rdinit", "break", "rd.break"];

/// For the rest of the host's start-up to pass.
const SETTLE: Duration = Duration::from_secs(10);

/// The host's own entry, if unattended reboots are safe here.
pub fn inspect(xen: Option<&Info>) -> Result<String> {
    unit::check_systemd()?;
    let loader = Loader::find()?;
    loader.check_one_time()?;
    let entry = loader.running_entry(xen)?;
    check_files(&entry)?;
    Ok(entry.0)
}

pub fn build_of(entry: &str) -> Option<Build> {
    Build::read(&on_host(Entry(entry.to_owned()).hypervisor()?)?).ok()
}

fn id(plan: &Plan) -> String {
    format!("xptibench-{}", plan.id)
}

pub fn carry_on(held: &mut Held, entry: &str, progress: &mut Progress) -> Result<Standing> {
    unit::lift_deadline()?;
    if let Some(attempt) = held.folder.state()?.attempts.pop().filter(Attempt::is_open) {
        arrive(held, &attempt, progress)?;
    }
    let (plan, state) = (&held.folder.plan, held.folder.state()?);
    let Some(&slot) = state.pending.first() else {
        return Ok(Standing::Finished);
    };
    let reboots = state
        .attempts
        .iter()
        .filter(|attempt| !attempt.interrupted)
        .count();
    ensure!(
        reboots < TRIES * plan.slots.len(),
        "the plan has used up its {reboots} reboots"
    );
    interrupt::check()?;
    super::check_space(&held.folder)?;
    check_no_guests(&held.folder)?;
    let boot = held.begin_attempt(slot, this_boot()?)?;
    unit::install(&held.folder)?;
    arm(
        &held.folder,
        &Entry(entry.to_owned()),
        slot,
        &held.folder.boot_label(boot),
    )?;
    interrupt::check()?;
    progress.say(&format!(
        "Rebooting into {}",
        held.folder.plan.variant_of(slot).name
    ));
    unit::reboot()?;
    Ok(Standing::Rebooting)
}

/// Deals with the boot that was last armed: this is it, or it has come and gone.
fn arrive(held: &mut Held, attempt: &Attempt, progress: &mut Progress) -> Result<()> {
    let Attempt { boot, slot, .. } = *attempt;
    let is_this = marked_boot(&held.folder.plan) == Some(boot);
    let rebooted = attempt.from != this_boot()?;
    // Otherwise a variant that crashes would be booted again and again.
    if rebooted && Loader::find()?.armed()? == Some(id(&held.folder.plan)) {
        held.record(&Event::Interrupted { boot })?;
        bail!(
            "the host has rebooted, and our entry is still armed: GRUB cannot write its grubenv, or is not what boots this host; start again with --no-reboot"
        );
    }
    if is_this && attempt.steps.is_empty() {
        thread::sleep(SETTLE);
        return measure_here(held, boot, slot, progress);
    }
    // The reboot never happened, or only this program died.
    if is_this || !rebooted {
        return held.record(&Event::Interrupted { boot });
    }
    let ending = attempt.ending().cloned().unwrap_or_else(|| {
        Ending::Failed(match attempt.steps.len() {
            0 => "the host came back on another entry: Xen or Linux did not boot".into(),
            _ => "the host went down in mid-run".into(),
        })
    });
    settle(held, boot, slot, ending, progress)
}

pub fn check_no_guests(folder: &Folder) -> Result<()> {
    let Some(tools) = super::working_tools(folder).filter(|_| !folder.plan.allow_domains) else {
        return Ok(());
    };
    crate::measure::check_alone(&folder.plan, &tools).context("the host will not be rebooted")
}

/// Shows before the first reboot that every variant's entry can be made.
pub fn rehearse(plan: &Plan) -> Result<()> {
    let Site::Grub { entry } = &plan.site else {
        return Ok(());
    };
    for variant in &plan.variants {
        let entry = Entry(entry.clone());
        let ours = entry.changed(&changes(plan, variant, &entry, "0")?);
        Loader::find()?.check_script(ours.text(&id(plan)).as_bytes())?;
    }
    Ok(())
}

fn changes(plan: &Plan, variant: &Variant, host: &Entry, label: &str) -> Result<Changes> {
    let options = |text: String| Options::try_from(text);
    let beside =
        |file: Option<&str>, name: &str| Some(format!("{}/{name}", file?.rsplit_once('/')?.0));
    let own = if plan.is_plain_linux() {
        &variant.guest.linux
    } else {
        &variant.dom0
    };
    if let Some(word) = stranding(&variant.xen, own) {
        bail!(
            "variant {}: with `{word}` the host might not come back; remove it, or use --no-reboot",
            variant.name
        );
    }
    let mut changes = Changes {
        hypervisor: variant
            .hypervisor
            .as_ref()
            .and_then(|_| beside(host.hypervisor(), &id(plan))),
        xen: options(format!("watchdog {LOG_OPTIONS} {}", variant.xen))?,
        linux: options(format!("{LINUX_OPTIONS} {MARK}{label} {own}"))?,
        ..Changes::default()
    };
    if plan.is_plain_linux() && variant.guest.kernel.is_some() {
        let release = variant.guest.release.as_deref().unwrap_or_default();
        let names = [
            format!("initrd.img-{release}"),
            format!("initramfs-{release}.img"),
            format!("initrd-{release}"),
        ];
        let initrd = names
            .iter()
            .filter_map(|name| beside(host.kernel(), name))
            .find(|file| on_host(file).is_some());
        changes.kernel = beside(host.kernel(), &id(plan));
        changes.initrd = Some(initrd.with_context(|| {
            format!("variant {}: /boot has no initramfs for its kernel {release}; install that kernel's modules and initramfs", variant.name)
        })?);
    }
    Ok(changes)
}

fn stranding<'a>(xen: &'a Options, linux: &'a Options) -> Option<&'a str> {
    let for_xen = xen.words().find(|word| name_of(word) == "noreboot");
    for_xen.or(linux
        .words()
        .find(|word| STRANDING.contains(&name_of(word))))
}

/// Where a variant's own hypervisor or kernel is put: beside the host's, where GRUB can read it.
fn boot_copy(plan: &Plan, host: &Entry) -> Option<PathBuf> {
    Some(on_host(host.hypervisor().or(host.kernel())?)?.with_file_name(id(plan)))
}

fn arm(folder: &Folder, host: &Entry, slot: usize, label: &str) -> Result<()> {
    let (plan, loader) = (&folder.plan, Loader::find()?);
    let (variant, id) = (plan.variant_of(slot), id(plan));
    loader.check_one_time()?;
    if let Some(other) = loader.armed()?.filter(|armed| *armed != id) {
        bail!(
            "GRUB is already armed to boot `{other}` once; reboot first, or run `grub-editenv - unset next_entry`"
        );
    }
    let kernel = variant
        .guest
        .kernel
        .as_ref()
        .filter(|_| plan.is_plain_linux());
    if let Some((own, copy)) = variant
        .hypervisor
        .as_ref()
        .map(|own| &own.file)
        .or(kernel)
        .zip(boot_copy(plan, host))
    {
        let own = folder.root.join(own);
        let bytes = fs::read(&own).with_context(|| format!("cannot read {}", own.display()))?;
        replace_file(&copy, &bytes).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    let ours = host.changed(&changes(plan, variant, host, label)?);
    check_files(&ours)?;
    let file = loader.file("custom.cfg");
    let script = custom::with_block(read_if_there(&file)?, &id, &ours.text(&id));
    loader
        .check_script(&script)
        .context("custom.cfg would not be valid")?;
    // If it is a link, it stays one.
    let file = file.canonicalize().unwrap_or(file);
    replace_file(&file, &script).with_context(|| format!("cannot write {}", file.display()))?;
    loader.edit_env(&["set", &format!("next_entry={id}")])?;
    Ok(())
}

fn check_files(entry: &Entry) -> Result<()> {
    match entry
        .files()
        .into_iter()
        .find(|file| on_host(file).is_none())
    {
        Some(file) => bail!("the boot entry names {file}, which does not exist"),
        None => Ok(()),
    }
}

fn read_if_there(file: &Path) -> Result<custom::Contents> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot read {}", file.display())),
    }
}

/// The choice is cleared first: one that names no entry would boot the menu's first.
pub fn remove(folder: &Folder) -> Result<()> {
    let (plan, id) = (&folder.plan, id(&folder.plan));
    // A copy of the folder has the same id, and must not disarm the original.
    if unit::owner().is_some_and(|owner| !unit::resumes(folder) && Path::new(&owner).exists()) {
        return Ok(());
    }
    let in_ours = marked_boot(plan).map_or(Ok(()), |_| unit::lift_deadline());
    let unit = unit::remove().and(in_ours);
    let (Ok(loader), Site::Grub { entry }) = (Loader::find(), &plan.site) else {
        return unit;
    };
    if loader.armed()?.as_ref() == Some(&id) {
        loader.edit_env(&["unset", "next_entry"])?;
    }
    if let Some(copy) = boot_copy(plan, &Entry(entry.clone())).filter(|copy| copy.exists()) {
        fs::remove_file(&copy).with_context(|| format!("cannot remove {}", copy.display()))?;
    }
    let file = loader.file("custom.cfg");
    let before = read_if_there(&file)?;
    let after = custom::without_block(before.clone(), &id);
    if after == before {
        return unit;
    }
    let file = file.canonicalize()?;
    let restored = match after {
        // On a full disk there is no room for a second copy, but the file only shrinks.
        Some(bytes) => replace_file(&file, &bytes).or_else(|_| overwrite(&file, &bytes)),
        None => fs::remove_file(&file),
    };
    nix::unistd::sync();
    restored
        .with_context(|| format!("cannot restore {}", file.display()))
        .and(unit)
}

fn overwrite(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = fs::OpenOptions::new().write(true).open(file)?;
    io::Write::write_all(&mut file, bytes)?;
    file.set_len(bytes.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_strand_a_host_are_found() {
        let found = |xen: &str, linux: &str| {
            let options = |text: &str| Options::try_from(text.to_owned()).unwrap();
            stranding(&options(xen), &options(linux)).map(str::to_owned)
        };
        assert_eq!(found("xpti=1", "pti=on init_on_free=1"), None);
        assert_eq!(found("smt=0 noreboot", "").unwrap(), "noreboot");
        assert_eq!(found("", "ro init=/bin/sh").unwrap(), "init=/bin/sh");
        assert_eq!(found("", "panic=0").unwrap(), "panic=0");
    }
}
