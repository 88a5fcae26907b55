//! Lowers `CONFIG_XEN_MEMORY_HOTPLUG_LIMIT` in the lab's kernel.
//!
//! At boot, PV Linux walks a p2m entry for every page that could ever be hot-plugged. With Debian's
//! limit of 512 GiB, that takes most of the boot's instructions, and no boot option shortens it.
//! The limit is a single constant in init code, which is freed before anything is measured.

use itertools::Itertools;

use crate::profile::kallsyms;
use crate::sys::elf;

const FUNCTION: &str = "xen_vmalloc_p2m_tree";
const PAGES_IN_A_GIB: u32 = 1 << 18;
const DEBIAN_LIMIT_PAGES: u32 = 512 * PAGES_IN_A_GIB;
/// A domain with more memory than this still gets p2m entries for all of its memory.
const LAB_LIMIT_PAGES: u32 = 32 * PAGES_IN_A_GIB;

/// Patches the limit. Returns false, and leaves the kernel unchanged, if its code is not as expected.
#[must_use]
pub fn lower_limit(kernel: &mut [u8]) -> bool {
    let function = kallsyms::read(kernel).and_then(|symbols| symbols.map.extent_of(FUNCTION));
    let code = function.and_then(|addresses| elf::loaded_at(kernel, addresses));
    code.is_some_and(replace_constant)
}

fn replace_constant(code: &mut [u8]) -> bool {
    // The instruction is `mov $imm32, %r32`.
    let loads_limit = |bytes: &[u8]| {
        matches!(bytes[0], 0xb8..=0xbf) && bytes[1..] == DEBIAN_LIMIT_PAGES.to_le_bytes()
    };
    let Ok(at) = code.windows(5).positions(loads_limit).exactly_one() else {
        return false;
    };
    code[at + 1..at + 5].copy_from_slice(&LAB_LIMIT_PAGES.to_le_bytes());
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_constant_is_replaced_only_if_it_occurs_once() {
        let (load, lowered) = (b"\x52\xba\0\0\0\x08", b"\x52\xba\0\0\x80\0");
        let replaced = |mut code: Vec<u8>| (replace_constant(&mut code), code);
        assert_eq!(replaced(load.to_vec()), (true, lowered.to_vec()));
        assert_eq!(replaced(load.repeat(2)), (false, load.repeat(2)));
    }
}
