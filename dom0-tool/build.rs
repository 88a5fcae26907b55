//! In an image this binary is `/init`, and its libraries, which may differ from the image's, are
//! kept apart in one folder. The old kind of run path covers the libraries' own needs as well.

fn main() {
    const FOLDER: &str = "/.xptibench";
    println!("cargo::rustc-env=OWN_LIBRARIES={FOLDER}");
    println!("cargo::rerun-if-changed=build.rs");
    // A static binary needs no run path, and glibc's start-up code aborts on finding one.
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if !features.contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,--disable-new-dtags,-rpath,{FOLDER}");
    }
}
