//! Builds Xen's hypervisor and tools, and caches each build under the digest of its inputs.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use fs_err as fs;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::checkout::Checkout;
use super::code::CodeFingerprint;
use super::git::{Commit, Objects};
use super::make::{BuildError, Make};
use super::{digest, kconfig, packages};
use crate::sys::{files, say};
use crate::xen::Release;
use crate::xen::toolset::Toolset;

const BUILDS_KEPT: usize = 256;
/// The file in a finished build that holds the digest of its other files.
const DIGEST_FILE: &str = "seal";

/// The paths in Xen's tree from which the hypervisor is built.
const HYPERVISOR_INPUTS: [&str; 3] = ["xen", "config", "Config.mk"];
/// The paths whose change forces a clean build of the hypervisor.
const HYPERVISOR_RULES: [&str; 5] = [
    "xen/Makefile",
    "xen/Rules.mk",
    "xen/build.mk",
    "config",
    "Config.mk",
];
/// The paths from which the tools are built. They take their version, the public headers and a few
/// libraries from the hypervisor's tree.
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
/// The paths whose change forces a clean build of the tools.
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
/// If any of these differ between two commits, the commits cannot share one build of the tools.
const TOOLS_AND_INTERFACE: [&str; 3] = [
    "tools",
    "xen/include/public/domctl.h",
    "xen/include/public/sysctl.h",
];

/// The result of building one commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Built {
    /// The hypervisor's file. Its `xen-syms` is in the same folder.
    pub hypervisor: PathBuf,
    pub tools: Option<PathBuf>,
    pub compiler: String,
    pub text_bytes: u64,
    /// A digest of the machine code. Builds with the same digest run the same instructions.
    pub code: String,
}

/// Builds commits of one repository. It holds a lock, so only one process builds in a cache at a
/// time.
pub struct BuildCache<'a> {
    objects: &'a Objects,
    cache: &'a Path,
    lock: fs::File,
}

impl<'a> BuildCache<'a> {
    pub fn open(objects: &'a Objects, cache: &'a Path) -> Result<Self> {
        fs::create_dir_all(cache.join("source/builds"))
            .context("cannot make the cache; set XPTIBENCH_CACHE")?;
        let notice = "Waiting for another build of Xen to end";
        let lock = files::lock_cache(&cache.join("source/lock"), notice)?;
        Ok(Self {
            objects,
            cache,
            lock,
        })
    }

    /// Whether the tools must be built for these commits. `has_tools_for` says whether tools for a given
    /// Xen release are already available. This also checks that the packages for the build are
    /// installed.
    pub fn needs_tools(
        &self,
        commits: &[&Commit],
        has_tools_for: impl Fn(Release) -> bool,
    ) -> Result<bool> {
        let (mut listings, mut needed) = (Vec::new(), false);
        for commit in commits {
            let makefile = self.objects.file(self.cache, commit, "xen/Makefile")?;
            needed |= !stable_release(&makefile).is_some_and(&has_tools_for);
            listings.push(self.listing(commit, &TOOLS_AND_INTERFACE)?);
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
            supports_json_c: checks.is_ok_and(|text| text.contains("json-c")),
        })
    }

    /// Builds a commit, or finds it in the cache. The result is a release build unless `config`
    /// sets `CONFIG_DEBUG`.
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
        let target = BuildTarget {
            name: "hypervisor",
            inputs: &HYPERVISOR_INPUTS,
            rules: self.listing(commit, &HYPERVISOR_RULES)?,
            environment: &format!("{toolchain}\n{config}"),
        };
        let folder = self.obtain(commit, &target, |make, into| {
            make.hypervisor(config)?;
            for name in ["xen", "xen-syms"] {
                fs::copy(make.checkout.tree().join("xen").join(name), into.join(name))?;
            }
            Ok(())
        })?;
        let code = CodeFingerprint::of(&fs::read(folder.join("xen-syms"))?)
            .with_context(|| format!("cannot read the xen-syms of {}", commit.short()))?;
        let tools = (with_tools.then(|| self.tools(commit, &toolchain))).transpose()?;
        let tools_digest = tools
            .as_ref()
            .map(|tools| fs::read(tools.join(DIGEST_FILE)));
        Ok(Built {
            hypervisor: folder.join("xen"),
            code: digest([
                code.digest.into_bytes(),
                tools_digest.transpose()?.unwrap_or_default(),
            ]),
            tools,
            compiler,
            text_bytes: code.text_bytes,
        })
    }

    fn tools(&self, commit: &Commit, toolchain: &str) -> Result<PathBuf, BuildError> {
        let target = BuildTarget {
            name: "tools",
            inputs: &TOOLS_INPUTS,
            // Unlike the hypervisor's, the tools' objects are not rebuilt when only compiler flags
            // change, so any change to a makefile forces a clean build.
            rules: self.listing(commit, &TOOLS_RULES)?
                + &self.objects.makefiles(self.cache, commit, "tools")?,
            environment: toolchain,
        };
        self.obtain(commit, &target, |make, into| {
            self.check_tools_packages(commit)?;
            let installed = make.checkout.tree().join("dist/install");
            files::remove(&installed)?;
            make.tools(&installed)?;
            Ok(Toolset::find(&installed)?.copy_to(into)?)
        })
    }

    fn listing(&self, commit: &Commit, paths: &[&str]) -> Result<String> {
        self.objects.listing(self.cache, commit, paths)
    }

    /// Returns the cached build of `target`. If it is missing or damaged, `fill` first builds it.
    fn obtain(
        &self,
        commit: &Commit,
        target: &BuildTarget,
        fill: impl FnOnce(&Make, &Path) -> Result<(), BuildError>,
    ) -> Result<PathBuf, BuildError> {
        let (root, name) = (self.cache.join("source"), target.name);
        let inputs = (self.objects).listing_through_links(self.cache, commit, target.inputs)?;
        let key = digest([name, target.environment, &inputs]);
        let folder = root.join("builds").join(key);
        let recorded = fs::read_to_string(folder.join(DIGEST_FILE));
        if recorded
            .is_ok_and(|recorded| digest_of_build(&folder).is_ok_and(|found| found == recorded))
        {
            files::prune_cache(&folder, BUILDS_KEPT)?;
            return Ok(folder);
        }
        say!("Building the {name} of {}", commit.short());
        let began = Instant::now();
        let environment = digest([target.environment, &target.rules]);
        let source = (self.objects, self.cache);
        let checkout = Checkout::of(root.join(name), source, commit, target.inputs, &environment)?;
        files::remove(&folder)?;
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
        fs::write(folder.join(DIGEST_FILE), digest_of_build(&folder)?)?;
        say!("Built in {} s", began.elapsed().as_secs());
        files::prune_cache(&folder, BUILDS_KEPT)?;
        Ok(folder)
    }
}

/// Something to build: the hypervisor or the tools.
struct BuildTarget<'a> {
    name: &'a str,
    /// The paths that it is built from.
    inputs: &'a [&'a str],
    /// A git listing of the files whose change forces a clean build.
    rules: String,
    /// The other inputs of the build: the toolchain and the configuration.
    environment: &'a str,
}

fn digest_of_build(folder: &Path) -> Result<String> {
    let mut parts = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() && entry.file_name() != DIGEST_FILE {
            parts.push(entry.file_name().as_encoded_bytes().to_vec());
            parts.push(fs::read(entry.path())?);
        }
    }
    Ok(digest(parts))
}

/// Reads the release from `xen/Makefile`. Returns `None` for an unstable or release-candidate tree,
/// whose interface to the tools can still change.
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
