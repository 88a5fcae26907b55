//! Parses the output of `xl info`.

use std::str::FromStr;

use anyhow::{Context, Result};

use crate::units::Mebibytes;

#[derive(Clone, Debug, PartialEq)]
pub struct XlInfo {
    pub pcpus: u32,
    /// The highest CPU id plus one. It exceeds `pcpus` if some CPUs are parked.
    pub cpu_ids: u32,
    pub threads_per_core: u32,
    pub numa_nodes: u32,
    pub cpu_mhz: f64,
    /// Whether CPUID has the hypervisor bit, which means that Xen itself runs in a virtual machine.
    pub is_nested: bool,
    /// Whether the CPU has both PCID and INVPCID. Xen uses PCID only if it has both.
    pub has_pcid: bool,
    pub is_x86: bool,
    pub runs_pv: bool,
    pub runs_hvm: bool,
    pub total_memory: Option<Mebibytes>,
    pub free_memory: Mebibytes,
    pub version: String,
    pub scheduler: String,
    pub command_line: String,
    pub build_id: String,
    /// The git commit of the build, with any `-dirty` suffix. Packaged builds seldom report one.
    pub commit: Option<String>,
    pub compiler: Option<String>,
}

impl XlInfo {
    pub fn parse(text: &str) -> Result<Self> {
        let words = |key| field::<String>(text, key).unwrap_or_default();
        let has_bit = |word: usize, bit: u32| {
            let word = words("hw_caps")
                .split(':')
                .nth(word)
                .map(|w| u32::from_str_radix(w, 16));
            word.is_some_and(|word| word.is_ok_and(|word| word >> bit & 1 == 1))
        };
        Ok(Self {
            pcpus: field(text, "nr_cpus")?,
            cpu_ids: field::<u32>(text, "max_cpu_id")?.saturating_add(1),
            threads_per_core: field(text, "threads_per_core")?,
            cpu_mhz: field(text, "cpu_mhz")?,
            numa_nodes: field(text, "nr_nodes").unwrap_or(1),
            is_nested: has_bit(1, 31),
            has_pcid: has_bit(1, 17) && has_bit(5, 10),
            is_x86: !["arm", "aarch64", "riscv", "ppc"]
                .iter()
                .any(|it| words("xen_caps").contains(it)),
            runs_pv: words("xen_caps").contains("xen-3.0-x86_64"),
            runs_hvm: words("xen_caps").contains("hvm-3.0-x86_64"),
            total_memory: field(text, "total_memory").ok().map(Mebibytes),
            free_memory: Mebibytes(field(text, "free_memory")?),
            version: field(text, "xen_version").or_else(|_| {
                let [major, minor] = ["xen_major", "xen_minor"].map(|key| field::<u32>(text, key));
                anyhow::Ok(format!("{}.{}{}", major?, minor?, words("xen_extra")))
            })?,
            scheduler: field(text, "xen_scheduler")?,
            command_line: field(text, "xen_commandline")?,
            build_id: words("build_id"),
            commit: (words("xen_changeset").split_once("git:"))
                .and_then(|(_, rest)| Some(rest.split_whitespace().next()?.into())),
            compiler: Some(words("cc_compiler")).filter(|it| !it.is_empty()),
        })
    }
}

/// Parses the value of the first `key : value` line that has this key.
pub(super) fn field<T: FromStr>(text: &str, key: &str) -> Result<T> {
    let value = text.lines().find_map(|line| {
        let (name, value) = line.split_once(':')?;
        (name.trim() == key).then(|| value.trim().parse().ok())?
    });
    value.with_context(|| format!("`xl info` gives no {key}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../tests/samples/xl-info.txt");

    #[test]
    fn reads_a_real_listing() {
        let info = XlInfo::parse(SAMPLE).unwrap();
        assert_eq!((info.pcpus, info.cpu_ids, info.cpu_mhz), (2, 2, 2445.406));
        assert_eq!(info.free_memory, Mebibytes(2014));
        assert!(info.runs_pv && info.runs_hvm && !info.has_pcid);
        assert!(info.command_line.ends_with("dom0_max_vcpus=2 xpti=true"));
        assert_eq!(info.build_id, "151b373fd64b321593bf987fd923cd10dabadac4");
    }

    #[test]
    fn pcid_needs_invpcid_too() {
        let with = |caps| {
            let text = SAMPLE.replace("80002001:20100800:00000007:00000000:00000000", caps);
            XlInfo::parse(&text).unwrap().has_pcid
        };
        assert!(with("80022001:20100800:00000007:00000000:00000400"));
        assert!(!with("80022001:20100800:00000007:00000000:00000000"));
    }

    #[test]
    fn the_version_can_come_from_its_parts_and_a_nested_xen_is_known() {
        let info = XlInfo::parse(SAMPLE).unwrap();
        let other = SAMPLE
            .replace("xen_version", "x")
            .replace(":80002001:", ":00002001:");
        let other = XlInfo::parse(&other).unwrap();
        assert_eq!(other.version, info.version);
        assert!(info.is_nested && !other.is_nested);
    }

    #[test]
    fn reads_the_commit_of_a_developers_build() {
        let line = "xen_changeset : Mon Mar 2 10:00:00 2026 +0100 git:0123abcd-dirty\n";
        let info = XlInfo::parse(&format!("{line}{SAMPLE}")).unwrap();
        assert_eq!(info.commit.as_deref(), Some("0123abcd-dirty"));
        assert!(info.compiler.unwrap().contains("gcc"));
        assert_eq!(XlInfo::parse(SAMPLE).unwrap().commit, None);
    }

    #[test]
    fn names_a_missing_key() {
        let error = XlInfo::parse(&SAMPLE.replace("cpu_mhz", "x")).unwrap_err();
        assert_eq!(error.to_string(), "`xl info` gives no cpu_mhz");
    }
}
