//! Loads the plugin of `lab-plugin/` into QEMU, where QEMU will have it.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use fs_err as fs;

use crate::image::{self, kernel};
use crate::profile::kallsyms;
use crate::store::{AttemptId, Folder};
use crate::sys::process;

const SHARED_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/lab-plugin.so"));
const TRIAL_LIMIT: Duration = Duration::from_secs(120);

/// Has `qemu`, which starts in the results folder, profile the attempt, or records why it cannot.
pub fn add(qemu: &mut Command, folder: &Folder, attempt: AttemptId) -> Result<()> {
    let boot = attempt.boot;
    if let Some(complaint) = refusal(Command::new(qemu.get_program()))? {
        let why = format!(
            "QEMU would not load the lab's plugin ({complaint}); Debian 12's and Debian 13's do"
        );
        return Ok(folder.save_why_no_profiles(boot, &why)?);
    }
    let guest = &folder.plan.variant_of(attempt.slot).guest;
    let linux = match &guest.kernel {
        Some(named) => folder.root.join(named),
        None => folder.work().join(image::KERNEL),
    };
    folder.save_linux_map(
        boot,
        &kallsyms::read(&unpacked(&linux)?).unwrap_or_default(),
    )?;
    let arguments = format!("boot={},folder=boots/{boot}", folder.boot_label(boot));
    Ok(load(qemu, &arguments)?)
}

/// In a packing that we do not know, a kernel only goes without names.
fn unpacked(linux: &Path) -> io::Result<Vec<u8>> {
    kernel::unpack(linux).or_else(|_| fs::read(linux))
}

/// From memory, since a results folder may be mounted `noexec`.
fn load(qemu: &mut Command, arguments: &str) -> io::Result<()> {
    let mut file = process::memory_file().map_err(io::Error::other)?;
    file.write_all(SHARED_OBJECT)?;
    let path = process::hand_over(qemu, file);
    qemu.args(["-plugin", &format!("{path},{arguments}")]);
    Ok(())
}

/// What QEMU says, if it will not start with the plugin.
fn refusal(mut trial: Command) -> Result<Option<String>> {
    trial.args(["-nodefaults", "-no-user-config", "-display", "none"]);
    trial.args(["-machine", "none", "-accel", "tcg"]);
    load(&mut trial, "boot=none,folder=.,trial=on")?;
    let finished = process::finish(&mut trial, TRIAL_LIMIT)?;
    Ok((!finished.status.success()).then(|| process::last_lines(&finished.stderr, 1)))
}
