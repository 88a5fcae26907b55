//! Lowers `CONFIG_XEN_MEMORY_HOTPLUG_LIMIT` in the lab's kernel.
//!
//! As it starts, a PV Linux walks a p2m entry for every page that could ever be plugged in. At
//! Debian's 512 GiB that is most of the instructions of its boot, and no option shortens it. The
//! limit is one constant in code that is freed before anything is measured.

use itertools::Itertools;

use crate::profile::kallsyms;
use crate::sys::elf;

const FUNCTION: &str = "xen_vmalloc_p2m_tree";
const PAGES_IN_A_GIB: u32 = 1 << 18;
const DEBIANS_PAGES: u32 = 512 * PAGES_IN_A_GIB;
/// A domain with more memory than this still gets a p2m entry for all of its own.
const LAB_PAGES: u32 = 32 * PAGES_IN_A_GIB;

/// A kernel that is laid out otherwise stays as it is, and only boots more slowly.
pub fn lower_limit(kernel: &mut [u8]) {
    let function = kallsyms::read(kernel).and_then(|symbols| symbols.map.extent_of(FUNCTION));
    if let Some(code) = function.and_then(|addresses| elf::loaded_at(kernel, addresses)) {
        replace_constant(code);
    }
}

fn replace_constant(code: &mut [u8]) {
    // `mov $imm32, %r32`
    let loads_it =
        |bytes: &[u8]| matches!(bytes[0], 0xb8..=0xbf) && bytes[1..] == DEBIANS_PAGES.to_le_bytes();
    let place = code.windows(5).positions(loads_it).exactly_one().ok();
    if let Some(at) = place {
        code[at + 1..at + 5].copy_from_slice(&LAB_PAGES.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_constant_is_replaced_only_where_it_stands_once() {
        let (load, lowered) = (b"\x52\xba\0\0\0\x08", b"\x52\xba\0\0\x80\0");
        let replaced = |mut code: Vec<u8>| {
            replace_constant(&mut code);
            code
        };
        assert_eq!(replaced(load.to_vec()), lowered);
        assert_eq!(replaced(load.repeat(2)), load.repeat(2));
    }
}
