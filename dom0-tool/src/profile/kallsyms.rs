//! Reads the tables behind `/proc/kallsyms` out of a kernel image, which need have no symbol table.
//!
//! Asking the running kernel would cost seconds of emulation in every boot. Nothing points to the
//! tables, so they are found by their shape. `scripts/kallsyms.c` writes them in this order, each
//! aligned to 8 bytes:
//!
//! ```text
//! before Linux 6.4:  offsets, base, count, names, markers, [order], tokens, token index
//! since:             count, names, markers, tokens, token index, offsets, base, order
//! ```
//!
//! A name is a length and that many tokens, and starts with its `nm` type. A marker is the place of
//! every 256th name, which proves that a guess at `count` is right.

use super::Map;

/// Each digit is its own token.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const ALIGN: usize = 8;
const KERNEL_TEXT: u64 = 0xffff_ffff_8000_0000;
/// More than any kernel's names take.
const FURTHEST: usize = 16 << 20;

/// `image` is an unpacked x86-64 kernel. `None` if it was built without `CONFIG_KALLSYMS`.
pub fn read(image: &[u8]) -> Option<Map> {
    memchr::memmem::find_iter(image, DIGITS).find_map(|digits| {
        let tokens = Tokens::around(image, digits)?;
        let places = (tokens.start.saturating_sub(FURTHEST)..=tokens.start).rev();
        let (count_at, names) = (places.step_by(ALIGN))
            .find_map(|at| Some((at, names(image.get(at..tokens.start)?)?)))?;
        let size = (4 * names.len()).next_multiple_of(ALIGN);
        let addresses = [Some(tokens.end), count_at.checked_sub(size + 8)]
            .into_iter()
            .find_map(|at| addresses(image.get(at?..)?, names.len()))?;
        let symbols = addresses.into_iter().zip(names).filter_map(|(at, name)| {
            let text = name
                .iter()
                .flat_map(|&token| tokens.text[usize::from(token)]);
            let mut text = text.map(|&byte| char::from(byte));
            Some((at, (text.next()?, text.collect())))
        });
        Some(Map::of(symbols))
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
    fn around(image: &'a [u8], digits: usize) -> Option<Self> {
        let rest = image[digits..].split_inclusive(|&byte| byte == 0);
        let rest: usize = rest.take(256 - usize::from(b'0')).map(<[u8]>::len).sum();
        let index = (digits + rest).next_multiple_of(ALIGN);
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
fn names(tables: &[u8]) -> Option<Vec<&[u8]>> {
    let count = usize::try_from(u64::from_le_bytes(word(tables, 0)?)).ok()?;
    (257..tables.len() / 2).contains(&count).then_some(())?;
    let (mut names, mut markers, mut at) = (Vec::new(), Vec::new(), 0);
    let packed = &tables[ALIGN..];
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
    let after = packed.get(at.next_multiple_of(ALIGN)..)?;
    after.starts_with(&markers).then_some(names)
}

/// If `tables` starts with the offsets, and their base follows.
fn addresses(tables: &[u8], count: usize) -> Option<Vec<u64>> {
    let base = u64::from_le_bytes(word(tables, (4 * count).next_multiple_of(ALIGN))?);
    let offsets = tables.as_chunks().0.iter().take(count);
    let offsets: Vec<i64> = offsets.map(|&it| i32::from_le_bytes(it).into()).collect();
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
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BASE: u64 = 0xffff_ffff_8100_0000;

    /// The tables of `count` functions, and the map that they stand for.
    fn kernel(count: i32, since_6_4: bool, absolute_percpu: bool) -> (Vec<u8>, Map) {
        let name = |index| format!("f{index}{}", "x".repeat(if index == 7 { 200 } else { 0 }));
        let (mut offsets, mut names, mut markers) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..count {
            let offset = 16 * index;
            offsets.extend(if absolute_percpu { -1 - offset } else { offset }.to_le_bytes());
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
        let mut tables = [
            offsets,
            BASE.to_le_bytes().into(),
            count.to_le_bytes().into(),
            names,
            markers,
            tokens,
            index,
        ];
        tables.rotate_left(if since_6_4 { 2 } else { 0 });
        let mut image = DIGITS.to_vec();
        for table in tables {
            image.resize(image.len().next_multiple_of(ALIGN), 0);
            image.extend(table);
        }
        let functions = (0..count).map(|it| (BASE + 16 * it as u64, ('T', name(it))));
        (image, Map::of(functions))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_layout_is_read(count in 257..600, since_6_4: bool, absolute_percpu: bool) {
            let (image, map) = kernel(count, since_6_4, absolute_percpu);
            prop_assert_eq!(read(&image), Some(map));
        }

        #[test]
        fn a_cut_kernel_has_no_symbols_and_damage_is_survived(since_6_4: bool, at: Index, byte: u8) {
            let (mut image, _) = kernel(300, since_6_4, true);
            prop_assert_eq!(read(&image[..at.index(image.len())]), None);
            *at.get_mut(&mut image) = byte;
            read(&image);
        }
    }
}
