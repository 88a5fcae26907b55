//! Source lines, from a build's DWARF.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::Lines;

/// The lines of those `addresses` that `build`, such as `xen-syms` or `vmlinux`, has any for.
pub fn read(build: &Path, addresses: &BTreeSet<u64>) -> Result<Lines> {
    let dwarf = addr2line::Loader::new(build)
        .map_err(|error| anyhow!("cannot read the DWARF of {}: {error}", build.display()))?;
    let line = |&address: &u64| {
        let place = dwarf.find_location(address).ok()??;
        let file = place.file?.replace("/./", "/").replace('\n', " ");
        Some((address, (file.into(), place.line?)))
    };
    Ok(Lines(addresses.iter().filter_map(line).collect()))
}
