//! Runs a bisection across real reboots of the emulated test host.
//!
//! Compiling Xen under emulation would take hours. So the commits are built here, and the test
//! host's repository holds those builds, with a Makefile that puts them in place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use xptibench::source::{BuildCache, Repository};

use crate::kit::{self, PROJECT, SCRATCH, assert_has};
use crate::machine::{Firmware, Machine};

const MATRIX: &str = "repeats = 1\ncounters = 'none'\nworkloads = ['probe-syscall']\n\
    workload.probe-syscall.milliseconds = 1000\nguest = { vcpus = 1, memory = '256M' }\nxen = 'xpti=false'\n\
    [[variant]]\nname = 'xen'\n";
const MAKEFILE: &str = "XEN_VERSION = 4\nXEN_SUBVERSION = 17\nXEN_EXTRAVERSION = .5\n\
    olddefconfig:\nbuild:\n\tcp built/* .\n";

/// Returns a tar file of the repository, and the id of its last commit.
fn repository() -> (PathBuf, String) {
    let source = Path::new(SCRATCH).join("xen-commits");
    kit::run(Command::new(format!("{PROJECT}/dom0-tool/tests/lab/make-commits")).arg(&source));
    let cache = xptibench::image::cache_folder().unwrap();
    let real = Repository::open(&source.join("source"), &cache).unwrap();
    let build_cache = BuildCache::open(&real.objects, &cache).unwrap();

    let folder = kit::fresh_folder("bisection-repository");
    let shell = |script: &str| {
        kit::run(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&folder),
        )
    };
    shell("git init --quiet xen; mkdir -p xen/xen/built");
    fs::write(folder.join("xen/xen/Makefile"), MAKEFILE).unwrap();
    for revision in ["base", "gross~", "gross"] {
        let built = build_cache
            .build(&real.commit(revision).unwrap(), None, false)
            .unwrap();
        for name in ["xen", "xen-syms"] {
            fs::copy(
                built.hypervisor.with_file_name(name),
                folder.join("xen/xen/built").join(name),
            )
            .unwrap();
        }
        shell(&format!(
            "cd xen; git add --all; git -c user.name=test -c user.email=test@example.org commit -q --allow-empty -m {revision}"
        ));
    }
    let tip = shell("tar --owner=0 --group=0 -cf xen.tar xen; git -C xen rev-parse HEAD");
    (folder.join("xen.tar"), tip.trim().into())
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_bisection_goes_on_by_itself_and_leaves_the_host_as_it_was() {
    let (tar, tip) = repository();
    // Each of two steps takes 6 boots and one to return. A noisy wall clock can double the steps.
    let mut host = Machine::new("bisection", Firmware::Bios, 1 + 4 * 7);
    host.copy_in_program();
    host.copy_in_image(&kit::image("bisection-image", MATRIX));
    host.copy_in(&tar, "/root/xen.tar");
    host.write("/root/matrix.toml", MATRIX);
    host.start();
    let bisect = "xptibench bisect xen HEAD~2 HEAD --matrix matrix.toml --image image --out out";
    assert_has(
        &host.exits(&[2], &format!("tar -xf xen.tar; {bisect}")),
        &["no terminal", "--yes"],
    );
    host.reboots(&format!("{bisect} --yes"));
    host.wait_until_back();

    assert_eq!(host.status("out")["state"], "finished");
    host.ok("cat out/bisect.txt");
    let found: Value = serde_json::from_str(&host.ok("cat out/bisect.json")).unwrap();
    assert_eq!(found["culprit"], tip);
    assert_eq!(found["emulated"], true);
    host.assert_as_it_was();
}
