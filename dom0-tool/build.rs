//! Compiles the lab's QEMU plugin, and says where an image keeps this program's libraries.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    set_run_path();
    compile_plugin()
}

/// In an image this binary is `/init`, and its libraries, which may differ from the image's, are
/// kept apart in one folder. `DT_RPATH`, unlike `DT_RUNPATH`, covers their dependencies too.
fn set_run_path() {
    const FOLDER: &str = "/.xptibench";
    println!("cargo::rustc-env=INIT_LIBRARIES={FOLDER}");
    // A static binary needs no DT_RPATH, and glibc's start-up code aborts on finding one.
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if !features.contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,--disable-new-dtags,-rpath,{FOLDER}");
    }
}

/// Stable Cargo cannot hand one crate another's shared object. rustc alone also leaves out this
/// build's flags, of which `+crt-static` would forbid a shared object.
fn compile_plugin() -> Result<(), Box<dyn Error>> {
    const SOURCE: &str = "../lab-plugin/src";
    println!("cargo::rerun-if-changed={SOURCE}");
    let status = Command::new(env::var("RUSTC")?)
        .args(["--edition=2024", "--crate-type=cdylib", "--cfg=qemu"])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
        .args(["--crate-name=lab_plugin", &format!("{SOURCE}/lib.rs"), "-o"])
        .arg(Path::new(&env::var("OUT_DIR")?).join("lab-plugin.so"))
        .status()?;
    match status.success() {
        true => Ok(()),
        false => Err(format!("rustc could not compile {SOURCE} ({status})").into()),
    }
}
