//! Tells whether two builds are the same code, whatever their source looks like.

use anyhow::{Context, Result};
use object::elf::{SHF_ALLOC, SHT_NOTE};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};
use serde::{Deserialize, Serialize};

use super::digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    /// Of all that is loaded, but for the build id and the table of `BUG()` and `WARN()` sites,
    /// whose line numbers move with every comment.
    pub digest: String,
    /// Of `.text`, which leaves out what is freed after boot.
    pub text_bytes: u64,
}

impl Code {
    pub fn of(xen_syms: &[u8]) -> Result<Self> {
        let file = ElfFile64::<LE>::parse(xen_syms)?;
        let addresses = |prefix: &'static str| {
            let named = move |name: &str| name.starts_with(prefix);
            let symbols = file.symbols().filter(move |it| it.name().is_ok_and(named));
            symbols.map(|symbol| symbol.address())
        };
        let start = addresses("__start_bug_frames").min();
        let bug_frames = start.zip(addresses("__stop_bug_frames").max());
        let mut parts = Vec::new();
        for section in file.sections() {
            let header = section.elf_section_header();
            if header.sh_flags(LE).contains(SHF_ALLOC) && header.sh_type(LE) != SHT_NOTE {
                let (at, mut bytes) = (section.address(), section.data()?.to_vec());
                let inside = |address: u64| usize::try_from(address.checked_sub(at)?).ok();
                let frames = bug_frames.and_then(|(start, end)| Some(inside(start)?..inside(end)?));
                if let Some(frames) = frames.and_then(|frames| bytes.get_mut(frames)) {
                    frames.fill(0);
                }
                parts.extend([[at, section.size()].map(u64::to_le_bytes).concat(), bytes]);
            }
        }
        let text = file.section_by_name(".text").context("it has no .text")?;
        Ok(Self {
            digest: digest(parts),
            text_bytes: text.size(),
        })
    }
}
