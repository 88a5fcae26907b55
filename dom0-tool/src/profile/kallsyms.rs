//! Extracts the tables behind `/proc/kallsyms` from a kernel image, which may be stripped.
//!
//! Reading `/proc/kallsyms` would cost seconds of emulation in every boot. Nothing in the image
//! points to the tables, so they are located by their structure. `scripts/kallsyms.c` writes them
//! in the order below, each aligned to 8 bytes, or to 4 in later releases of Linux 7:
//!
//! ```text
//! before Linux 6.4:  offsets, base, count, names, markers, [order], tokens, token index
//! since 6.4:         count, names, markers, tokens, token index, offsets, base, order
//! since 7.0:         count, names, markers, tokens, token index, offsets, order
//! ```
//!
//! Each name is a length followed by that many token numbers, and its first character is the
//! symbol's `nm` type. The markers give the offset of every 256th name, so they confirm that a
//! candidate for `count` is right. In the layout without a base, each offset is relative to its own
//! address.

use std::ops::Range;

use itertools::Itertools;

use super::Map;
use crate::sys::elf;

/// Every digit is a one-character token, so the token table always contains this sequence.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const ALIGNMENTS: [usize; 2] = [8, 4];
const KERNEL_TEXT: u64 = 0xffff_ffff_8000_0000;
/// How far before the token table to search for `count`. No kernel's names are this large.
const MAX_NAMES_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq)]
pub struct KernelSymbols {
    pub map: Map,
    /// The code that enters and leaves the kernel. A CR3 write there belongs to KPTI.
    pub entry_text: Range<u64>,
}

/// Reads the symbols of a decompressed x86-64 kernel. Returns `None` if it lacks `CONFIG_KALLSYMS`.
pub fn read(image: &[u8]) -> Option<KernelSymbols> {
    let symbols = symbols(image, |offset| elf::address_of_offset(image, offset))?;
    let [start, end] = ["__entry_text_start", "__entry_text_end"].map(|bound| {
        let found = symbols.iter().find(|(_, (_, name))| name == bound);
        found.map(|&(address, _)| address)
    });
    Some(KernelSymbols {
        entry_text: start?..end?,
        map: Map::of(symbols),
    })
}

/// Returns each symbol's address, type and name. `address_of` converts an offset in the image to a
/// virtual address.
fn symbols(
    image: &[u8],
    address_of: impl Fn(usize) -> Option<u64>,
) -> Option<Vec<(u64, (char, String))>> {
    let mut guesses = memchr::memmem::find_iter(image, DIGITS).cartesian_product(ALIGNMENTS);
    guesses.find_map(|(digits, align)| {
        let tokens = Tokens::find(image, digits, align)?;
        let positions = (tokens.start.saturating_sub(MAX_NAMES_BYTES)..=tokens.start).rev();
        let (count_at, names) = (positions.step_by(align))
            .find_map(|at| Some((at, names(image.get(at..tokens.start)?, align)?)))?;
        let count = names.len();
        let addresses = [
            Some(tokens.end),
            count_at.checked_sub(size_of_offsets(count) + 8),
        ]
        .into_iter()
        .find_map(|at| addresses_from_base(image.get(at?..)?, count))
        .or_else(|| relative_addresses(image.get(tokens.end..)?, count, address_of(tokens.end)?))?;
        let symbols = addresses.into_iter().zip(names).filter_map(|(at, name)| {
            let text = name
                .iter()
                .flat_map(|&token| tokens.text[usize::from(token)]);
            let mut text = text.map(|&byte| char::from(byte));
            Some((at, (text.next()?, text.collect())))
        });
        Some(symbols.collect())
    })
}

fn word<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

struct Tokens<'a> {
    /// The text of each of the 256 tokens.
    text: Vec<&'a [u8]>,
    start: usize,
    /// The offset of the end of the token index, which follows the tokens.
    end: usize,
}

impl<'a> Tokens<'a> {
    /// Parses the token table around the `DIGITS` at offset `digits`, if the token index confirms
    /// it.
    fn find(image: &'a [u8], digits: usize, align: usize) -> Option<Self> {
        let rest = image[digits..].split_inclusive(|&byte| byte == 0);
        let rest: usize = rest.take(256 - usize::from(b'0')).map(<[u8]>::len).sum();
        let index = (digits + rest).next_multiple_of(align);
        let offset = |token: u8| {
            word(image, index + 2 * usize::from(token))
                .map(|it| usize::from(u16::from_le_bytes(it)))
        };
        let start = digits.checked_sub(offset(b'0')?)?;
        let table = &image[start..digits + rest];
        let text: Vec<&[u8]> = table.split(|&byte| byte == 0).take(256).collect();
        let mut expected = 0;
        for token in 0..=u8::MAX {
            if offset(token)? != expected {
                return None;
            }
            expected += text.get(usize::from(token))?.len() + 1;
        }
        let end = index + 512;
        Some(Self { text, start, end })
    }
}

/// Returns each name's token numbers, or `None` unless `tables` starts with count, names and
/// markers.
fn names(tables: &[u8], align: usize) -> Option<Vec<&[u8]>> {
    let count = usize::try_from(u32::from_le_bytes(word(tables, 0)?)).ok()?;
    if !(257..tables.len() / 2).contains(&count) {
        return None;
    }
    let (mut names, mut markers, mut at) = (Vec::new(), Vec::new(), 0);
    let packed = &tables[align..];
    if !tables[4..align].iter().all(|&padding| padding == 0) {
        return None;
    }
    for index in 0..count {
        if index % 256 == 0 {
            markers.extend((at as u32).to_le_bytes());
        }
        let (length, skip) = match *packed.get(at..)? {
            [short @ 1..0x80, ..] => (usize::from(short), 1),
            [low @ 0x80..=0xff, high, ..] => (usize::from(low & 0x7f) | usize::from(high) << 7, 2),
            _ => return None,
        };
        names.push(packed.get(at + skip..at + skip + length)?);
        at += skip + length;
    }
    let after = packed.get(at.next_multiple_of(align)..)?;
    after.starts_with(&markers).then_some(names)
}

/// Returns the size of the table of offsets, including the padding before the base.
fn size_of_offsets(count: usize) -> usize {
    (4 * count).next_multiple_of(8)
}

fn offsets(tables: &[u8], count: usize) -> Option<Vec<i64>> {
    let words = tables.as_chunks().0.get(..count)?.iter();
    Some(words.map(|&it| i32::from_le_bytes(it).into()).collect())
}

/// Decodes self-relative offsets from the start of `tables`, whose virtual address is `start`.
/// Returns `None` if the result is implausible.
fn relative_addresses(tables: &[u8], count: usize, start: u64) -> Option<Vec<u64>> {
    let positions = (0..).map(|index| start.checked_add(4 * index));
    let symbols = offsets(tables, count)?.into_iter().zip(positions);
    let addresses = symbols.map(|(offset, position)| position?.checked_add_signed(offset));
    let addresses: Vec<u64> = addresses.collect::<Option<_>>()?;
    // The kernel's code precedes the tables. Base-relative offsets, misread as self-relative, would
    // place it at or after them.
    let is_plausible =
        (KERNEL_TEXT..start.saturating_sub(4 * count as u64)).contains(addresses.first()?);
    (is_plausible && addresses.is_sorted()).then_some(addresses)
}

/// Decodes offsets that are followed by their base address, from the start of `tables`. Returns
/// `None` if the result is implausible.
fn addresses_from_base(tables: &[u8], count: usize) -> Option<Vec<u64>> {
    let base = u64::from_le_bytes(word(tables, size_of_offsets(count))?);
    let offsets = offsets(tables, count)?;
    // CONFIG_KALLSYMS_ABSOLUTE_PERCPU keeps positive offsets for per-CPU data.
    let absolute_percpu = *offsets.last()? < 0;
    let address = |offset: i64| match (absolute_percpu, offset) {
        (true, 0..) => Some(offset as u64),
        (true, _) => base.checked_add_signed(-1 - offset),
        (false, _) => base.checked_add_signed(offset),
    };
    let addresses: Vec<u64> = offsets.into_iter().map(address).collect::<Option<_>>()?;
    (base >= KERNEL_TEXT && addresses.is_sorted()).then_some(addresses)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    const BASE: u64 = 0xffff_ffff_8100_0000;

    /// Where the made-up image is loaded.
    const IMAGE: u64 = 0xffff_ffff_8200_0000;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum TableOrder {
        Before6_4 { absolute_percpu: bool },
        Since6_4 { absolute_percpu: bool },
        Since7 { align: usize },
    }

    fn layouts() -> impl Strategy<Value = TableOrder> {
        prop_oneof![
            any::<bool>().prop_map(|absolute_percpu| TableOrder::Before6_4 { absolute_percpu }),
            any::<bool>().prop_map(|absolute_percpu| TableOrder::Since6_4 { absolute_percpu }),
            select(&ALIGNMENTS).prop_map(|align| TableOrder::Since7 { align }),
        ]
    }

    fn map_in(image: &[u8]) -> Option<Map> {
        symbols(image, |offset| Some(IMAGE + offset as u64)).map(Map::of)
    }

    /// Builds an image with the tables for `count` functions, and the map that it should yield.
    fn kernel(count: i32, layout: TableOrder) -> (Vec<u8>, Map) {
        let name = |index| format!("f{index}{}", "x".repeat(if index == 7 { 200 } else { 0 }));
        let (mut names, mut markers) = (Vec::new(), Vec::new());
        for index in 0..count {
            if index % 256 == 0 {
                markers.extend((names.len() as u32).to_le_bytes());
            }
            match name(index).len() + 1 {
                short @ ..0x80 => names.push(short as u8),
                long => names.extend([long as u8 | 0x80, (long >> 7) as u8]),
            }
            names.extend(format!("T{}", name(index)).bytes());
        }
        let tokens = (0..=u8::MAX).flat_map(|token| [token.max(1), 0]).collect();
        let index = (0..256_u16).flat_map(|it| (2 * it).to_le_bytes()).collect();
        let naming = vec![count.to_le_bytes().into(), names, markers, tokens, index];
        let offsets = |offset: &dyn Fn(i32) -> i32| -> Vec<u8> {
            (0..count).flat_map(|it| offset(it).to_le_bytes()).collect()
        };
        let from_base = |absolute_percpu| {
            let offset = |index| {
                if absolute_percpu {
                    -1 - 16 * index
                } else {
                    16 * index
                }
            };
            vec![offsets(&offset), BASE.to_le_bytes().into()]
        };
        let (tables, align) = match layout {
            TableOrder::Before6_4 { absolute_percpu } => ([from_base(absolute_percpu), naming], 8),
            TableOrder::Since6_4 { absolute_percpu } => ([naming, from_base(absolute_percpu)], 8),
            TableOrder::Since7 { align } => ([naming, Vec::new()], align),
        };
        let mut image = DIGITS.to_vec();
        for table in tables.concat() {
            image.resize(image.len().next_multiple_of(align), 0);
            image.extend(table);
        }
        if let TableOrder::Since7 { .. } = layout {
            let first = BASE.wrapping_sub(IMAGE + image.len() as u64) as i32;
            image.extend(offsets(&|index| first + 16 * index - 4 * index));
        }
        let functions = (0..count).map(|it| (BASE + 16 * it as u64, ('T', name(it))));
        (image, Map::of(functions))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_layout_is_read(count in 257..600, layout in layouts()) {
            let (image, map) = kernel(count, layout);
            prop_assert_eq!(map_in(&image), Some(map));
        }

        #[test]
        fn a_truncated_kernel_has_no_symbols_and_corruption_causes_no_panic(layout in layouts(), at: Index, byte: u8) {
            let (mut image, _) = kernel(300, layout);
            prop_assert_eq!(map_in(&image[..at.index(image.len())]), None);
            *at.get_mut(&mut image) = byte;
            map_in(&image);
        }
    }
}
