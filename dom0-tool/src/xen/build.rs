//! Reads the build id, release and Kconfig settings from a hypervisor binary.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::sys::elf;

/// The size limit for a hypervisor. Xen with all its debug symbols is about 40 MB.
const MAX_BYTES: u64 = 512 << 20;
const GZIP: &[u8] = b"\x1f\x8b\x08";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub id: String,
    pub release: Option<Release>,
    /// The Kconfig settings, without the `CONFIG_` prefix. It is empty if the build embeds none.
    pub config: BTreeMap<String, String>,
}

/// The origin of a hypervisor that xptibench built from source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuiltFrom {
    pub repository: String,
    pub commit: String,
    pub compiler: String,
}

/// A Xen release, such as 4.17. A toolstack works only with a hypervisor of the same release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release(pub u32, pub u32);

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Release {
    /// Parses text that starts with a release number, such as `4.17.5-pre`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, rest) = text.split_once('.')?;
        let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }

    pub fn running() -> Option<Self> {
        let part = |name| fs::read_to_string(format!("/sys/hypervisor/version/{name}")).ok();
        Self::parse(&format!("{}.{}", part("major")?.trim(), part("minor")?))
    }

    pub fn debian_folder(self) -> PathBuf {
        format!("/usr/lib/xen-{self}/bin").into()
    }
}

impl Build {
    pub fn read(file: &Path) -> Result<Self> {
        let bytes = Self::unpack(file)?;
        let id = elf::build_id(&bytes).with_context(|| {
            format!(
                "{} has no build id, so there is no way to verify that it is the one that boots; \
                 link Xen with an ld that has --build-id",
                file.display()
            )
        })?;
        let config = embedded_config(&bytes).unwrap_or_default();
        let heading = config
            .lines()
            .find_map(|line| line.strip_prefix("# Xen/x86 "));
        let settings = config.lines().filter_map(|line| {
            let (name, value) = line.strip_prefix("CONFIG_")?.split_once('=')?;
            Some((name.to_owned(), value.to_owned()))
        });
        Ok(Self {
            id,
            release: heading
                .and_then(Release::parse)
                .or_else(|| efi_banner(&bytes)),
            config: settings.collect(),
        })
    }

    /// Reads and, if necessary, decompresses a hypervisor. It must be a multiboot ELF file.
    pub fn unpack(file: &Path) -> Result<Vec<u8>> {
        let limited = |reader: &mut dyn Read| {
            let mut bytes = Vec::new();
            reader
                .take(MAX_BYTES)
                .read_to_end(&mut bytes)
                .map(|_| bytes)
        };
        let bytes = File::open(file)
            .and_then(|mut file| limited(&mut file))
            .and_then(|bytes| match bytes.starts_with(GZIP) {
                true => limited(&mut GzDecoder::new(&bytes[..])),
                false => Ok(bytes),
            })
            .with_context(|| format!("cannot read {}", file.display()))?;
        let multiboot = 0x1bad_b002_u32.to_le_bytes();
        let has_multiboot_header = bytes.chunks(4).take(2048).any(|word| word == multiboot);
        ensure!(
            bytes.starts_with(elf::MAGIC)
                && has_multiboot_header
                && (bytes.len() as u64) < MAX_BYTES,
            "{} is no hypervisor that can be booted; use the build's xen.gz or xen, \
             not xen.efi or xen-syms",
            file.display()
        );
        Ok(bytes)
    }
}

/// Finds the gzipped `.config` that Xen embeds for hypfs.
fn embedded_config(bytes: &[u8]) -> Option<String> {
    let starts = memmem::find_iter(bytes, GZIP);
    starts.take(1000).find_map(|at| {
        let mut text = String::new();
        let mut reader = GzDecoder::new(&bytes[at..]).take(1 << 20);
        reader.read_to_string(&mut text).ok()?;
        text.contains("CONFIG_X86").then_some(text)
    })
}

/// Reads the release from the EFI entry point's banner, such as "Xen 4.17.7" in UTF-16.
fn efi_banner(bytes: &[u8]) -> Option<Release> {
    bytes.windows(32).find_map(|window| {
        let rest = window.strip_prefix(b"X\0e\0n\0 \0")?;
        let ascii = rest.iter().step_by(2).map(|&byte| char::from(byte));
        Release::parse(&String::from_iter(ascii))
    })
}
