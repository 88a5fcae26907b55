//! Checks that each way of installing xptibench lets a user who is not root run the lab from
//! outside the checkout.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::kit::{self, DEB, PROJECT, SCRATCH, assert_has};

const NOBODY: u32 = 65_534;

/// Makes a readable folder outside the checkout, since another user may be unable to enter that.
fn prefix() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

/// Runs the `quick` preset with an empty home folder, so that the image is built without a cache.
fn runs_quick(programs: &Path) {
    let home = prefix();
    let (qemu, qemu_copy) = (kit::qemu(), prefix());
    // A QEMU that scripts/setup unpacked is in this user's cache, which other users cannot enter.
    if which::which("qemu-system-x86_64").is_err() {
        let unpacked = qemu.parent().unwrap().join(".");
        kit::run(
            Command::new("cp")
                .arg("-r")
                .arg(unpacked)
                .arg(qemu_copy.path()),
        );
    }
    let mut run = Command::new("xptibench");
    run.args(["run", "quick", "--lab", "--boots", "1", "--out", "out"])
        .current_dir(home.path())
        .env("HOME", home.path())
        .env(
            "PATH",
            format!(
                "{}:{}:/usr/bin:/bin",
                programs.display(),
                qemu_copy.path().display()
            ),
        )
        .env_remove("XDG_CACHE_HOME")
        .env_remove("XPTIBENCH_CACHE");
    if nix::unistd::geteuid().is_root() {
        chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        run.uid(NOBODY).gid(NOBODY);
    }
    let table = kit::run(&mut run);
    assert_has(&table, &["xpti-on", "hackbench", "schbench-pipe"]);
    let report = fs::metadata(home.path().join("out/report.html")).unwrap();
    assert_ne!(report.uid(), 0);
}

/// This test installs the last commit, so it does not see uncommitted changes.
#[test]
#[ignore = "slow: make test-slow"]
fn cargo_install_runs_the_lab() {
    let root = prefix();
    let url = format!("file://{}", fs::canonicalize(PROJECT).unwrap().display());
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["install", "--locked", "--git", &url, "xptibench", "--root"])
        .arg(root.path())
        .arg("--target-dir")
        .arg(Path::new(SCRATCH).join("cargo-install"));
    kit::run(cargo.current_dir(root.path()));
    runs_quick(&root.path().join("bin"));
}

#[test]
#[ignore = "slow: make test-slow"]
fn the_deb_runs_the_lab() {
    let root = prefix();
    kit::run(
        Command::new("dpkg-deb")
            .arg("-x")
            .arg(&*DEB)
            .arg(root.path()),
    );
    runs_quick(&root.path().join("usr/bin"));
}
