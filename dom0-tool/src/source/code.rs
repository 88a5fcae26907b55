//! Fingerprints a hypervisor's machine code, to tell whether two builds are the same even if their
//! sources differ.

use anyhow::{Context, Result};
use itertools::Itertools;
use object::elf::{SHF_ALLOC, SHT_NOTE};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use super::digest;

pub struct CodeFingerprint {
    /// A digest of all loaded sections. It leaves out the build id and the table of `BUG()` and
    /// `WARN()` sites, whose line numbers change whenever a comment is added.
    pub digest: String,
    /// The size of the code in `.text`. Init code, which is freed after boot, is not included.
    pub text_bytes: u64,
}

impl CodeFingerprint {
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
        let inside = file
            .symbols()
            .filter(|it| it.section_index() == Some(text.index()));
        let symbols = inside.map(|it| (it.address().wrapping_sub(text.address()), it.size()));
        Ok(Self {
            digest: digest(parts),
            text_bytes: without_padding(text.data()?, symbols),
        })
    }
}

/// Returns the size of `.text` without alignment padding. Xen aligns parts of `.text` to a page, so
/// the section's size hides most changes. Each symbol is an offset and a size; assembly code often
/// leaves the size at zero.
fn without_padding(text: &[u8], symbols: impl Iterator<Item = (u64, u64)>) -> u64 {
    const FILL: [u8; 2] = [0x90, 0xcc];
    let ends = [(0, 0), (text.len() as u64, 0)];
    let sizes = symbols.chain(ends).into_grouping_map().max();
    let function_sizes =
        sizes
            .into_iter()
            .sorted()
            .tuple_windows()
            .map(|((start, size), (end, _))| {
                let bytes = text.get(start as usize..end as usize).unwrap_or_default();
                match size {
                    0 => (bytes.iter().rposition(|it| !FILL.contains(it)))
                        .map_or(0, |last| last as u64 + 1),
                    size => size.min(bytes.len() as u64),
                }
            });
    function_sizes.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_that_grows_into_padding_is_counted() {
        let size =
            |text: &[u8], first| without_padding(text, [(0, first), (4, 0), (7, 0)].into_iter());
        assert_eq!(size(&[1, 1, 0x66, 0x90, 1, 0x90, 0x90, 0xcc], 2), 3);
        assert_eq!(size(&[1, 1, 1, 0x90, 1, 1, 0x90, 0xcc], 3), 5);
    }
}
