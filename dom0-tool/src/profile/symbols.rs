//! Names for addresses, as a results folder keeps them: plain text that needs no build at hand.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;

use super::{Layer, Recording};

/// The last 16 MiB of the GiB that holds Xen's image end in its per-CPU stubs.
const XEN_STUBS: u64 = 0x3f00_0000;
/// Without KASLR, Linux's own image ends below this. Modules and BPF programs come after it.
const LINUX_MODULES: u64 = 0xffff_ffff_a000_0000;
/// No function is this long. The longest are Xen's instruction emulator and Linux's BPF verifier.
const LONGEST_IN_XEN: u64 = 512 << 10;
const LONGEST_IN_LINUX: u64 = 64 << 10;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its line {0} is damaged")]
pub struct MapError(usize);

/// Gives `entry` each line's address and the two fields after it. A line without its end is cut.
pub(super) fn parse_lines<T>(
    text: &str,
    entry: impl Fn(&str, &str) -> Option<T>,
) -> Result<Vec<(u64, T)>, MapError> {
    let one = |line: &str| {
        let (address, rest) = line
            .strip_suffix('\n')?
            .trim_end_matches('\r')
            .split_once(' ')?;
        let (first, second) = rest.split_once(' ')?;
        Some((
            u64::from_str_radix(address, 16).ok()?,
            entry(first, second)?,
        ))
    };
    let lines = text.split_inclusive('\n').zip(1..);
    lines
        .map(|(line, number)| one(line).ok_or(MapError(number)))
        .collect()
}

/// A name without the `.cold`, `.part.0` or `.isra.0` that GCC adds, which differ between builds.
pub(super) fn source_name(symbol: &str) -> &str {
    let stem = symbol.split('.').next().filter(|stem| !stem.is_empty());
    stem.unwrap_or(symbol)
}

/// The functions of one image by their starts, read and written as `nm` prints them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map(BTreeMap<u64, Arc<str>>);

impl Map {
    /// From each symbol's address, `nm` type and name. Only code is kept.
    pub(super) fn of(symbols: impl IntoIterator<Item = (u64, (char, String))>) -> Self {
        let mut map = BTreeMap::<u64, Arc<str>>::new();
        for (address, (kind, name)) in symbols {
            // Xen puts a static function's file before its name.
            let name = name.rsplit('#').next().unwrap_or(&name);
            let is_bound = |name: &str| {
                matches!(name, "_stext" | "_stextentry" | "_etextentry")
                    || name.ends_with("_text_start")
                    || name.ends_with("_text_end")
            };
            let is_first = map.get(&address).is_none_or(|alias| is_bound(alias));
            if "tTwW".contains(kind) && is_first {
                map.insert(address, name.into());
            }
        }
        Self(map)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn at(&self, address: u64) -> Option<(u64, Arc<str>)> {
        let (&start, name) = self.0.range(..=address).next_back()?;
        Some((start, name.clone()))
    }

    /// Each function, from its start to the next one's.
    pub(super) fn extents(&self) -> impl Iterator<Item = (Range<u64>, &str)> {
        let neighbours = self.0.iter().tuple_windows();
        neighbours.map(|((&start, name), (&end, _))| (start..end, &**name))
    }

    pub fn extent_of(&self, function: &str) -> Option<Range<u64>> {
        let found = self.extents().find(|(_, name)| *name == function);
        found.map(|(extent, _)| extent)
    }

    /// The least map that names `addresses` as this one does.
    pub fn cut_to(&self, addresses: &BTreeSet<u64>) -> Self {
        Self(addresses.iter().filter_map(|&it| self.at(it)).collect())
    }
}

impl FromStr for Map {
    type Err = MapError;

    fn from_str(text: &str) -> Result<Self, MapError> {
        let symbol = |kind: &str, name: &str| Some((kind.parse().ok()?, name.to_owned()));
        parse_lines(text, symbol).map(Self::of)
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0.iter()).try_for_each(|(start, name)| writeln!(f, "{start:016x} t {name}"))
    }
}

/// A source file, and a line of it.
pub type Line = (Arc<str>, u32);

/// Read and written as `ADDRESS LINE FILE`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lines(pub BTreeMap<u64, Line>);

impl FromStr for Lines {
    type Err = MapError;

    fn from_str(text: &str) -> Result<Self, MapError> {
        let line = |number: &str, file: &str| Some((file.into(), number.parse().ok()?));
        Ok(Self(parse_lines(text, line)?.into_iter().collect()))
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0.iter()).try_for_each(|(at, (file, line))| writeln!(f, "{at:016x} {line} {file}"))
    }
}

/// What names the addresses of one boot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Symbols {
    pub xen: Map,
    pub linux: Map,
    pub lines: Lines,
}

impl Symbols {
    /// Whether the layer's map names what ran there, as a whole map of the right build does. A few
    /// instructions run in trampolines, which no map has.
    pub fn cover(&self, recording: &Recording, layer: Layer) -> bool {
        let (mut all, mut unnamed) = (0_u128, 0_u128);
        for (site, &count) in &recording.counts {
            let (map, longest) = match Layer::of(site.address) {
                other if other != layer => continue,
                Layer::Xen if site.address & XEN_STUBS != XEN_STUBS => (&self.xen, LONGEST_IN_XEN),
                Layer::Linux if site.address < LINUX_MODULES => (&self.linux, LONGEST_IN_LINUX),
                _ => continue,
            };
            let start = map.0.range(..=site.address).next_back();
            all += u128::from(count);
            if start.is_none_or(|(start, _)| site.address - start > longest) {
                unnamed += u128::from(count);
            }
        }
        unnamed * 100 <= all
    }

    /// The start and the name of the function that holds `address`.
    pub(super) fn function_at(&self, address: u64) -> (u64, Arc<str>) {
        let unknown = |start| (start, "[unknown]".into());
        match Layer::of(address) {
            Layer::User => (0, "[user]".into()),
            Layer::Xen if address & XEN_STUBS == XEN_STUBS => {
                (address & !0xff_ffff, "[stubs]".into())
            }
            Layer::Xen => (self.xen.at(address)).unwrap_or_else(|| unknown(0xffff_8000_0000_0000)),
            Layer::Linux if address >= LINUX_MODULES => (LINUX_MODULES, "[modules]".into()),
            Layer::Linux => {
                (self.linux.at(address)).unwrap_or_else(|| unknown(0xffff_8800_0000_0000))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, btree_set};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_function_wins_over_data_and_over_the_bound_of_its_section() {
        let text = "10 T __entry_text_start\n10 T entry\n10 t alias\n20 D jiffies\n30 t a.c#f\n";
        let map: Map = text.parse().unwrap();
        assert_eq!(map.at(0x2f), Some((0x10, "entry".into())));
        assert_eq!(map.at(0x30), Some((0x30, "f".into())));
        assert_eq!(map.at(0xf), None);
        assert_eq!(text.replace('\n', "\r\n").parse(), Ok(map));
        assert_eq!("10 T whole\n20 T cu".parse::<Map>(), Err(MapError(2)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cut_and_stored_map_names_its_addresses_as_before(
            functions in btree_map(0..500_u64, "[a-z_.]{1,9}", 0..40),
            addresses in btree_set(0..600_u64, 0..20),
        ) {
            let whole = Map::of(functions.into_iter().map(|(at, name)| (at, ('T', name))));
            let cut: Map = whole.cut_to(&addresses).to_string().parse().unwrap();
            for address in addresses {
                prop_assert_eq!(cut.at(address), whole.at(address));
            }
        }

        #[test]
        fn any_text_is_refused_or_survives_storing(text in "([0-9a-f]{1,17} [tD7] [a-z#é ]{0,5}\n?){0,4}") {
            if let Ok(map) = text.parse::<Map>() {
                prop_assert_eq!(map.to_string().parse(), Ok(map));
            }
            if let Ok(lines) = text.parse::<Lines>() {
                prop_assert_eq!(lines.to_string().parse(), Ok(lines));
            }
        }
    }
}
