//! Checks that the packages needed to build Xen are installed, and names all missing ones in one
//! error.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::sys::process;

const TIMEOUT: Duration = Duration::from_secs(120);

enum Prerequisite {
    Program(&'static str),
    /// A C header. Any one of the listed names is enough.
    Header(&'static [&'static str]),
}
use Prerequisite::{Header, Program};

/// What the hypervisor's build needs, each with the Debian package that provides it.
const HYPERVISOR: [(Prerequisite, &str); 7] = [
    (Program("make"), "make"),
    (Program("gcc"), "gcc"),
    (Program("ld"), "binutils"),
    (Header(&["stdio.h"]), "libc6-dev"),
    (Program("flex"), "flex"),
    (Program("bison"), "bison"),
    (Program("python3"), "python3"),
];
const TOOLS: [(Prerequisite, &str); 9] = [
    (Program("perl"), "perl"),
    (Program("pkg-config"), "pkgconf"),
    (Program("iasl"), "acpica-tools"),
    (Program("python3-config"), "python3-dev"),
    (Header(&["uuid/uuid.h"]), "uuid-dev"),
    (Header(&["curses.h"]), "libncurses-dev"),
    (Header(&["zlib.h"]), "zlib1g-dev"),
    // Without liblzma and libzstd, the tools build but cannot unpack a PV guest's kernel.
    (Header(&["lzma.h"]), "liblzma-dev"),
    (Header(&["zstd.h"]), "libzstd-dev"),
];
const YAJL: &str = "yajl/yajl_gen.h";
const AUTOCONF: [(Prerequisite, &str); 1] = [(Program("autoconf"), "autoconf autotools-dev")];

impl Prerequisite {
    fn is_met(&self) -> bool {
        match self {
            Program(name) => which::which(name).is_ok(),
            Header(names) => names.iter().any(|name| {
                let include = ["-E", "-include", name, "-x", "c", "/dev/null"];
                process::run(Command::new("gcc").args(include), TIMEOUT).is_ok()
            }),
        }
    }
}

fn check<'a>(needs: impl Iterator<Item = &'a (Prerequisite, &'a str)>) -> Result<()> {
    let missing = needs.filter(|(need, _)| !need.is_met());
    let missing = missing.map(|(_, package)| package).join(" ");
    ensure!(
        missing.is_empty(),
        "building Xen needs packages that are not installed; on Debian: apt install {missing}"
    );
    Ok(())
}

pub fn check_hypervisor_packages() -> Result<()> {
    check(HYPERVISOR.iter())
}

/// The properties of a commit that decide which packages its tools need.
pub(super) struct ToolsTree {
    pub has_configure: bool,
    pub supports_json_c: bool,
}

pub(super) fn check_all_packages(tree: ToolsTree) -> Result<()> {
    let autoconf = AUTOCONF.iter().filter(|_| !tree.has_configure);
    let json = match tree.supports_json_c {
        true => [(Header(&[YAJL, "json-c/json.h"]), "libjson-c-dev")],
        false => [(Header(&[YAJL]), "libyajl-dev")],
    };
    check(HYPERVISOR.iter().chain(&TOOLS).chain(&json).chain(autoconf))
}

/// Returns the first line that a program prints for `--version`.
pub(super) fn version_of(program: &str) -> Result<String> {
    let text = process::run(Command::new(program).arg("--version"), TIMEOUT)?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

/// Returns a digest of the compiler, assembler and linker. The version is not enough, since two
/// different builds of GCC can print the same one.
pub(super) fn toolchain() -> Result<String> {
    let cc1 = process::run(Command::new("gcc").arg("-print-prog-name=cc1"), TIMEOUT)?;
    let programs = ["gcc", cc1.trim(), "as", "ld"]
        .into_iter()
        .filter_map(process::which);
    let contents: Vec<_> = programs.map(fs_err::read).try_collect()?;
    Ok(super::digest(contents))
}
