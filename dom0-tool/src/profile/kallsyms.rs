//! Reads the tables behind `/proc/kallsyms` out of a kernel image, which need have no symbol table.
//!
//! Asking the running kernel would cost seconds of emulation in every boot. Nothing points to the
//! tables, so they are found by their shape. `scripts/kallsyms.c` writes them in this order, each
//! aligned to 8 bytes, or to 4 in later releases of Linux 7:
//!
//! ```text
//! before Linux 6.4:  offsets, base, count, names, markers, [order], tokens, token index
//! since 6.4:         count, names, markers, tokens, token index, offsets, base, order
//! since 7.0:         count, names, markers, tokens, token index, offsets, order
//! ```
//!
//! A name is a length and that many tokens, and starts with its `nm` type. A marker is the place of
//! every 256th name, which proves that a guess at `count` is right. Where there is no base, each
//! offset counts from its own address.

use std::ops::Range;

use itertools::Itertools;

use super::Map;
use crate::sys::elf;

/// Each digit is its own token.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const ALIGNMENTS: [usize; 2] = [8, 4];
const KERNEL_TEXT: u64 = 0xffff_ffff_8000_0000;
/// More than any kernel's names take.
const FURTHEST: usize = 16 << 20;

#[derive(Debug, PartialEq)]
pub struct KernelSymbols {
    pub map: Map,
    /// The code that enters and leaves the kernel. A CR3 write there belongs to KPTI.
    pub entry_text: Range<u64>,
}

/// `image` is an unpacked x86-64 kernel. `None` if it was built without `CONFIG_KALLSYMS`.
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

/// Each symbol's address, type and name. `address_of` gives the address of an offset in the image.
fn symbols(
    image: &[u8],
    address_of: impl Fn(usize) -> Option<u64>,
) -> Option<Vec<(u64, (char, String))>> {
    let mut guesses = memchr::memmem::find_iter(image, DIGITS).cartesian_product(ALIGNMENTS);
    guesses.find_map(|(digits, align)| {
        let tokens = Tokens::around(image, digits, align)?;
        let places = (tokens.start.saturating_sub(FURTHEST)..=tokens.start).rev();
        let (count_at, names) = (places.step_by(align))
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
    /// All 256.
    text: Vec<&'a [u8]>,
    start: usize,
    /// Of the index that follows them.
    end: usize,
}

impl<'a> Tokens<'a> {
    fn around(image: &'a [u8], digits: usize, align: usize) -> Option<Self> {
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
            (offset(token)? == expected).then_some(())?;
            expected += text.get(usize::from(token))?.len() + 1;
        }
        let end = index + 512;
        Some(Self { text, start, end })
    }
}

/// Each name's tokens, if `tables` starts with the count.
fn names(tables: &[u8], align: usize) -> Option<Vec<&[u8]>> {
    let count = usize::try_from(u32::from_le_bytes(word(tables, 0)?)).ok()?;
    (257..tables.len() / 2).contains(&count).then_some(())?;
    let (mut names, mut markers, mut at) = (Vec::new(), Vec::new(), 0);
    let packed = &tables[align..];
    tables[4..align]
        .iter()
        .all(|&padding| padding == 0)
        .then_some(())?;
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

/// With the padding before the base.
fn size_of_offsets(count: usize) -> usize {
    (4 * count).next_multiple_of(8)
}

fn offsets(tables: &[u8], count: usize) -> Option<Vec<i64>> {
    let words = tables.as_chunks().0.get(..count)?.iter();
    Some(words.map(|&it| i32::from_le_bytes(it).into()).collect())
}

/// If `tables` starts with offsets that each count from their own place, the first being at `start`.
fn relative_addresses(tables: &[u8], count: usize, start: u64) -> Option<Vec<u64>> {
    let places = (0..).map(|index| start.checked_add(4 * index));
    let each = offsets(tables, count)?.into_iter().zip(places);
    let addresses = each.map(|(offset, place)| place?.checked_add_signed(offset));
    let addresses: Vec<u64> = addresses.collect::<Option<_>>()?;
    // The code comes before the tables. Offsets from a base would put it at or after them.
    let is_plausible =
        (KERNEL_TEXT..start.saturating_sub(4 * count as u64)).contains(addresses.first()?);
    (is_plausible && addresses.is_sorted()).then_some(addresses)
}

/// If `tables` starts with the offsets, and their base follows.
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
    enum Layout {
        Before6_4 { absolute_percpu: bool },
        Since6_4 { absolute_percpu: bool },
        Since7 { align: usize },
    }

    fn layouts() -> impl Strategy<Value = Layout> {
        prop_oneof![
            any::<bool>().prop_map(|absolute_percpu| Layout::Before6_4 { absolute_percpu }),
            any::<bool>().prop_map(|absolute_percpu| Layout::Since6_4 { absolute_percpu }),
            select(&ALIGNMENTS).prop_map(|align| Layout::Since7 { align }),
        ]
    }

    fn map_in(image: &[u8]) -> Option<Map> {
        symbols(image, |offset| Some(IMAGE + offset as u64)).map(Map::of)
    }

    /// The tables of `count` functions, and the map that they stand for.
    fn kernel(count: i32, layout: Layout) -> (Vec<u8>, Map) {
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
            Layout::Before6_4 { absolute_percpu } => ([from_base(absolute_percpu), naming], 8),
            Layout::Since6_4 { absolute_percpu } => ([naming, from_base(absolute_percpu)], 8),
            Layout::Since7 { align } => ([naming, Vec::new()], align),
        };
        let mut image = DIGITS.to_vec();
        for table in tables.concat() {
            image.resize(image.len().next_multiple_of(align), 0);
            image.extend(table);
        }
        if let Layout::Since7 { .. } = layout {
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
        fn a_cut_kernel_has_no_symbols_and_damage_is_survived(layout in layouts(), at: Index, byte: u8) {
            let (mut image, _) = kernel(300, layout);
            prop_assert_eq!(map_in(&image[..at.index(image.len())]), None);
            *at.get_mut(&mut image) = byte;
            map_in(&image);
        }
    }
}
