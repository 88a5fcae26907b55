//! Finds a build in the cache by the digest of its inputs, and makes it if it is absent or damaged.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use fs_err as fs;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::checkout::{Checkout, absent};
use super::code::Code;
use super::git::{Commit, Objects};
use super::make::{BuildError, Make};
use super::{digest, kconfig, packages};
use crate::sys::{interrupt, say};
use crate::xen::Release;
use crate::xen::toolset::Toolset;

const BUILDS_KEPT: usize = 256;
/// In a finished build: the digest of its other files.
const SEAL: &str = "seal";

const HYPERVISOR_INPUTS: [&str; 3] = ["xen", "config", "Config.mk"];
const HYPERVISOR_RULES: [&str; 5] = [
    "xen/Makefile",
    "xen/Rules.mk",
    "xen/build.mk",
    "config",
    "Config.mk",
];
/// The tools take their version, the public headers and a few libraries from the hypervisor's tree.
const TOOLS_INPUTS: [&str; 21] = [
    "tools",
    "config",
    "Config.mk",
    "Makefile",
    "configure",
    "configure.ac",
    "m4",
    "xen/Makefile",
    "version.sh",
    "xen/tools/gen-cpuid.py",
    "xen/common/libelf",
    "xen/lib/x86",
    "xen/arch/x86/lib/cpu-policy",
    "xen/include/public",
    "xen/include/acpi",
    "xen/include/xen/lib",
    "xen/include/xen/libelf.h",
    "xen/include/xen/elfstructs.h",
    "xen/arch/x86/include/asm/msr-index.h",
    "xen/arch/x86/include/asm/x86-defns.h",
    "xen/arch/x86/include/asm/x86-vendors.h",
];
const TOOLS_RULES: [&str; 8] = [
    "configure",
    "configure.ac",
    "m4",
    "config",
    "Config.mk",
    "xen/Makefile",
    "tools/configure",
    "tools/configure.ac",
];
/// Where these differ between two commits, one set of tools cannot stand for both.
const TOOLS_AND_THEIR_INTERFACE: [&str; 3] = [
    "tools",
    "xen/include/public/domctl.h",
    "xen/include/public/sysctl.h",
];

/// One commit, built.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Built {
    /// With `xen-syms` beside it.
    pub hypervisor: PathBuf,
    pub tools: Option<PathBuf>,
    pub compiler: String,
    pub text_bytes: u64,
    /// Builds that share this run the same instructions.
    pub code: String,
}

/// The right to build from one repository. Only one process has a cache's workshop at a time.
pub struct BuildCache<'a> {
    objects: &'a Objects,
    cache: &'a Path,
    lock: fs::File,
}

impl<'a> BuildCache<'a> {
    pub fn open(objects: &'a Objects, cache: &'a Path) -> Result<Self> {
        fs::create_dir_all(cache.join("source/builds"))
            .context("cannot make the cache; set XPTIBENCH_CACHE")?;
        let lock = fs::File::create(cache.join("source/lock"))?;
        let mut said = false;
        while let Err(why) = lock.file().try_lock() {
            if let std::fs::TryLockError::Error(error) = why {
                return Err(error).context("cannot lock the cache; set XPTIBENCH_CACHE");
            }
            if !std::mem::replace(&mut said, true) {
                say!("Waiting for another build of Xen to end");
            }
            interrupt::check()?;
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(Self {
            objects,
            cache,
            lock,
        })
    }

    /// Whether these commits must each run with their own tools. `at_hand` says whether there are
    /// tools of a release already. It also checks for every package that the answer calls for.
    pub fn needs_tools(
        &self,
        commits: &[&Commit],
        at_hand: impl Fn(Release) -> bool,
    ) -> Result<bool> {
        let (mut listings, mut needed) = (Vec::new(), false);
        for commit in commits {
            let makefile = self.objects.file(self.cache, commit, "xen/Makefile")?;
            needed |= !stable_release(&makefile).is_some_and(&at_hand);
            listings.push(self.listing(commit, &TOOLS_AND_THEIR_INTERFACE)?);
        }
        needed |= !listings.iter().all_equal();
        match commits.first().filter(|_| needed) {
            Some(commit) => self.check_tools_packages(commit)?,
            None => packages::check_hypervisor_packages()?,
        }
        Ok(needed)
    }

    fn check_tools_packages(&self, commit: &Commit) -> Result<()> {
        let checks = self.objects.file(self.cache, commit, "tools/configure.ac");
        packages::check_all_packages(packages::ToolsTree {
            has_configure: !self.listing(commit, &["configure"])?.is_empty(),
            takes_json_c: checks.is_ok_and(|text| text.contains("json-c")),
        })
    }

    /// It is a release build unless `config` sets `CONFIG_DEBUG`.
    pub fn build(
        &self,
        commit: &Commit,
        config: Option<&str>,
        with_tools: bool,
    ) -> Result<Built, BuildError> {
        packages::check_hypervisor_packages()?;
        let compiler = packages::version_of("gcc")?;
        let toolchain = format!("{compiler}\n{}", packages::toolchain()?);
        let config = &kconfig::release_unless_set(config.unwrap_or_default());
        let part = Part {
            name: "hypervisor",
            inputs: &HYPERVISOR_INPUTS,
            rules: self.listing(commit, &HYPERVISOR_RULES)?,
            setting: &format!("{toolchain}\n{config}"),
        };
        let folder = self.obtain(commit, &part, |make, into| {
            make.hypervisor(config)?;
            for name in ["xen", "xen-syms"] {
                fs::copy(make.checkout.tree().join("xen").join(name), into.join(name))?;
            }
            Ok(())
        })?;
        let code = Code::of(&fs::read(folder.join("xen-syms"))?)
            .with_context(|| format!("cannot read the xen-syms of {}", commit.short()))?;
        let tools = (with_tools.then(|| self.tools(commit, &toolchain))).transpose()?;
        let tools_seal = tools.as_ref().map(|tools| fs::read(tools.join(SEAL)));
        Ok(Built {
            hypervisor: folder.join("xen"),
            code: digest([
                code.digest.into_bytes(),
                tools_seal.transpose()?.unwrap_or_default(),
            ]),
            tools,
            compiler,
            text_bytes: code.text_bytes,
        })
    }

    fn tools(&self, commit: &Commit, toolchain: &str) -> Result<PathBuf, BuildError> {
        let part = Part {
            name: "tools",
            inputs: &TOOLS_INPUTS,
            // Unlike the hypervisor's, their objects are not made again when only the flags change.
            rules: self.listing(commit, &TOOLS_RULES)?
                + &self.objects.makefiles(self.cache, commit, "tools")?,
            setting: toolchain,
        };
        self.obtain(commit, &part, |make, into| {
            self.check_tools_packages(commit)?;
            let installed = make.checkout.tree().join("dist/install");
            absent(fs::remove_dir_all(&installed))?;
            make.tools(&installed)?;
            Ok(Toolset::find(&installed)?.copy_to(into)?)
        })
    }

    fn listing(&self, commit: &Commit, paths: &[&str]) -> Result<String> {
        self.objects.listing(self.cache, commit, paths)
    }

    fn obtain(
        &self,
        commit: &Commit,
        part: &Part,
        fill: impl FnOnce(&Make, &Path) -> Result<(), BuildError>,
    ) -> Result<PathBuf, BuildError> {
        let (root, name) = (self.cache.join("source"), part.name);
        let inputs = (self.objects).listing_through_links(self.cache, commit, part.inputs)?;
        let key = digest([name, part.setting, &inputs]);
        let folder = root.join("builds").join(key);
        let seal = fs::read_to_string(folder.join(SEAL));
        if seal.is_ok_and(|seal| seal_of(&folder).is_ok_and(|now| now == seal)) {
            std::fs::File::open(&folder)?.set_modified(SystemTime::now())?;
            return Ok(folder);
        }
        say!("Building the {name} of {}", commit.short());
        let began = Instant::now();
        let setting = digest([part.setting, &part.rules]);
        let source = (self.objects, self.cache);
        let checkout = Checkout::of(root.join(name), source, commit, part.inputs, &setting)?;
        absent(fs::remove_dir_all(&folder))?;
        fs::create_dir(&folder)?;
        let make = Make {
            checkout: &checkout,
            lock: &self.lock,
        };
        if let Err(error) = fill(&make, &folder) {
            say!("The build's log is {}", checkout.log().display());
            fs::remove_dir_all(&folder)?;
            return Err(error);
        }
        fs::write(folder.join(SEAL), seal_of(&folder)?)?;
        say!("Built in {} s", began.elapsed().as_secs());
        prune(&root.join("builds"))?;
        Ok(folder)
    }
}

/// The hypervisor or the tools.
struct Part<'a> {
    name: &'a str,
    /// The paths that it is built from.
    inputs: &'a [&'a str],
    /// A listing of the files after whose change nothing that was built before can be trusted.
    rules: String,
    /// All else that decides what is built.
    setting: &'a str,
}

fn seal_of(folder: &Path) -> Result<String> {
    let mut parts = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() && entry.file_name() != SEAL {
            parts.push(entry.file_name().as_encoded_bytes().to_vec());
            parts.push(fs::read(entry.path())?);
        }
    }
    Ok(digest(parts))
}

/// Removes those that were used longest ago.
fn prune(builds: &Path) -> Result<()> {
    let mut all = Vec::new();
    for entry in fs::read_dir(builds)? {
        let entry = entry?;
        all.push((entry.metadata()?.modified()?, entry.path()));
    }
    for (_, folder) in all.into_iter().sorted().rev().skip(BUILDS_KEPT) {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

/// Nothing before a release is out, when the interface to its tools can still change.
fn stable_release(makefile: &str) -> Option<Release> {
    let value = |name: &str| {
        makefile.lines().find_map(|line| {
            let (left, value) = line.split_once('=')?;
            let left = left
                .trim_start_matches("export")
                .trim_matches([' ', '\t', '?', ':']);
            (left == name).then(|| value.trim())
        })
    };
    let extra = value("XEN_EXTRAVERSION")?;
    if extra.contains("unstable") || extra.contains("-rc") {
        return None;
    }
    Release::parse(&format!(
        "{}.{}",
        value("XEN_VERSION")?,
        value("XEN_SUBVERSION")?
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_released_xen_can_use_packaged_tools() {
        let release = |extra: &str| {
            stable_release(&format!(
                "export XEN_VERSION       = 4\nexport XEN_SUBVERSION    = 21\n\
                 export XEN_EXTRAVERSION ?= {extra}$(XEN_VENDORVERSION)\n"
            ))
        };
        assert_eq!(release(".1-pre"), Release::parse("4.21"));
        assert_eq!([release("-unstable"), release(".0-rc")], [None, None]);
        assert_eq!(stable_release("all:\n"), None);
    }
}
