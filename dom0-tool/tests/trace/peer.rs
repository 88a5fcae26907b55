//! Provides Debian's xenalyze, which is unpacked under `target/` and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Returns `$XENALYZE` if that is set. Otherwise xenalyze is downloaded on first use.
pub fn xenalyze() -> PathBuf {
    if let Some(program) = std::env::var_os("XENALYZE") {
        return program.into();
    }
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let program = scratch.join("xenalyze");
    if !program.exists() {
        let folder = tempfile::tempdir_in(scratch).unwrap();
        let script = "apt-get download xen-utils-common && dpkg-deb -x ./*.deb .";
        let fetched = Command::new("sh")
            .args(["-c", script])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            fetched.status.success(),
            "cannot fetch xenalyze; run apt-get update, or name the program in XENALYZE:\n{}",
            String::from_utf8_lossy(&fetched.stderr)
        );
        fs::rename(folder.path().join("usr/bin/xenalyze"), &program).unwrap();
    }
    program
}
