//! The file format in which the plugin stores one run's counts.
//!
//! The file starts with a line that names the format and a line that names the boot. The rest is
//! LEB128 numbers: the run's index, the number of sites, three numbers for each site, and the sum
//! of all counts as a checksum. A site's numbers are the increase in address, the operation, and
//! the change in count (zigzag-encoded). Adjacent instructions usually have the same count, so the
//! file compresses well.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Layer, Operation};

const FORMAT: &[u8] = b"xptibench profile 2\n";
/// Format 1 has the same layout, but uses only the first ten operations.
const FORMAT_1: &[u8] = b"xptibench profile 1\n";

/// One operation at one address of the lab machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CountKey {
    /// The virtual address. All user addresses are recorded as 0, because many programs share them.
    pub address: u64,
    pub operation: Operation,
}

impl CountKey {
    pub fn new(address: u64, operation: Operation) -> Self {
        let is_user = Layer::of(address) == Layer::User;
        Self {
            address: if is_user { 0 } else { address },
            operation,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recording {
    /// The boot's label, from the plugin's `boot=` argument.
    pub boot: String,
    pub run: usize,
    /// The count at each site. `decode` guarantees that the sum of the counts fits in 64 bits.
    pub counts: BTreeMap<CountKey, u64>,
}

/// A reason why a recording cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    OtherFormat,
    CutShort,
    Inconsistent,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherFormat => "it is not in a profile format that this xptibench can read",
            Self::CutShort => "it is cut short",
            Self::Inconsistent => "its counts do not add up",
        })
    }
}

impl std::error::Error for Damage {}

impl Recording {
    pub fn file_name(run: usize) -> String {
        format!("run-{run}.profile")
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [FORMAT, self.boot.as_bytes(), b"\n"].concat();
        let mut put = |mut number: u64| {
            while number >= 0x80 {
                bytes.push(number as u8 | 0x80);
                number >>= 7;
            }
            bytes.push(number as u8);
        };
        put(self.run as u64);
        put(self.counts.len() as u64);
        let (mut address, mut last, mut total) = (0, 0, 0_u64);
        for (site, &count) in &self.counts {
            let change = count.wrapping_sub(last) as i64;
            put(site.address - address);
            put(site.operation as u64);
            put(((change << 1) ^ (change >> 63)) as u64);
            (address, last, total) = (site.address, count, total.wrapping_add(count));
        }
        put(total);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        let rest = bytes
            .strip_prefix(FORMAT)
            .or(bytes.strip_prefix(FORMAT_1))
            .ok_or(match FORMAT.starts_with(bytes) {
                true => Damage::CutShort,
                false => Damage::OtherFormat,
            })?;
        let line = rest.iter().position(|&byte| byte == b'\n');
        let (boot, numbers) = rest.split_at(line.ok_or(Damage::CutShort)?);
        let mut numbers = numbers.iter().skip(1);
        let mut take = || {
            let mut number = 0;
            for shift in (0..64).step_by(7) {
                let byte = numbers.next().ok_or(Damage::CutShort)?;
                number |= u64::from(byte & 0x7f) << shift;
                if byte & 0x80 == 0 {
                    return Ok(number);
                }
            }
            Err(Damage::Inconsistent)
        };
        let (run, sites) = (take()? as usize, take()?);
        let mut counts = Vec::new();
        let (mut address, mut count, mut total) = (0_u64, 0_u64, 0_u64);
        for _ in 0..sites {
            address = address.checked_add(take()?).ok_or(Damage::Inconsistent)?;
            let code = take()?;
            let operation = Operation::ALL.iter().copied().find(|&it| it as u64 == code);
            let operation = operation.ok_or(Damage::Inconsistent)?;
            let zigzag = take()?;
            count = count.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
            total = total.checked_add(count).ok_or(Damage::Inconsistent)?;
            counts.push((CountKey { address, operation }, count));
        }
        let in_order = counts.is_sorted_by(|a, b| a.0 < b.0);
        if take()? != total || numbers.next().is_some() || !in_order {
            return Err(Damage::Inconsistent);
        }
        Ok(Self {
            boot: String::from_utf8_lossy(boot).into_owned(),
            run,
            counts: counts.into_iter().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn recordings() -> impl Strategy<Value = Recording> {
        let site = (any::<u64>(), select(Operation::ALL))
            .prop_map(|(address, operation)| CountKey { address, operation });
        (any::<usize>(), btree_map(site, 0..1_u64 << 56, 0..40)).prop_map(|(run, counts)| {
            Recording {
                boot: "c39860-0001".into(),
                run,
                counts,
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_is_read_back(recording in recordings()) {
            prop_assert_eq!(Recording::decode(&recording.encode()), Ok(recording));
        }

        #[test]
        fn a_cut_anywhere_is_noticed(recording in recordings(), at: Index) {
            let bytes = recording.encode();
            prop_assert_eq!(Recording::decode(&bytes[..at.index(bytes.len())]), Err(Damage::CutShort));
        }

        #[test]
        fn a_changed_byte_never_changes_the_total(recording in recordings(), at: Index, byte: u8) {
            let mut bytes = recording.encode();
            *at.get_mut(&mut bytes) = byte;
            if let Ok(read) = Recording::decode(&bytes) {
                prop_assert_eq!(read.counts.values().sum::<u64>(), recording.counts.values().sum());
            }
        }
    }
}
