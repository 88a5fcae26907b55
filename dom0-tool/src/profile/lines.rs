//! Looks up source lines in a build's DWARF debug information.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::Lines;

/// Returns the source line of each address that has one. `build` is `xen-syms` or `vmlinux`.
pub fn read(build: &Path, addresses: &BTreeSet<u64>) -> Result<Lines> {
    let dwarf = addr2line::Loader::new(build)
        .map_err(|error| anyhow!("cannot read the DWARF of {}: {error}", build.display()))?;
    let line = |&address: &u64| {
        let location = dwarf.find_location(address).ok()??;
        let file = location.file?.replace("/./", "/").replace('\n', " ");
        Some((address, (file.into(), location.line?)))
    };
    Ok(Lines(addresses.iter().filter_map(line).collect()))
}
