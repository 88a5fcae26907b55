//! Patches Debian's kernel where its code is very slow to emulate and no boot option avoids it.
//!
//! No patch changes the number or the price of the instructions that a workload executes. They do
//! shorten the boot, so a guest whose start is timed does not get them, and nor does a real host's.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use itertools::Itertools;

use super::ImageRequirements;
use crate::profile::{Activity, Layer, Map, kallsyms};
use crate::sys::elf;

const PAGES_IN_A_GIB: u32 = 1 << 18;
const DEBIAN_LIMIT_PAGES: u32 = 512 * PAGES_IN_A_GIB;
/// A domain with more memory than this still gets p2m entries for all of its memory.
const LAB_LIMIT_PAGES: u32 = 32 * PAGES_IN_A_GIB;

const PAUSE: [u8; 2] = [0xf3, 0x90];
const TWO_BYTE_NOP: [u8; 2] = [0x66, 0x90];
/// `xor %eax, %eax; ret`
const RETURN_ZERO: [u8; 3] = [0x31, 0xc0, 0xc3];

/// Applies the patches that suit the lab machine. Returns false if the kernel's code is not as
/// expected for one of them, which is then left out.
#[must_use]
pub fn apply(kernel: &mut [u8], requirements: &ImageRequirements) -> bool {
    let Some(map) = kallsyms::read(kernel).map(|symbols| symbols.map) else {
        return false;
    };
    let mut is_complete = lower_hotplug_limit(kernel, &map);
    if requirements.pv_on_one_pcpu {
        is_complete &= remove_pauses(kernel, &map);
        skip_calibration(kernel, &map);
    }
    is_complete
}

fn code_of<'a>(kernel: &'a mut [u8], map: &Map, function: &str) -> Option<&'a mut [u8]> {
    elf::loaded_at(kernel, map.extent_of(function)?)
}

/// Lowers `CONFIG_XEN_MEMORY_HOTPLUG_LIMIT`. At boot, PV Linux walks a p2m entry for every page that
/// could ever be hot-plugged, which with Debian's 512 GiB takes most of the boot's instructions.
fn lower_hotplug_limit(kernel: &mut [u8], map: &Map) -> bool {
    code_of(kernel, map, "xen_vmalloc_p2m_tree").is_some_and(replace_constant)
}

/// Turns each PAUSE in the spinning functions into a NOP. QEMU leaves its translated code at a
/// PAUSE to let another pCPU run, which is of no use when there is only one.
fn remove_pauses(kernel: &mut [u8], map: &Map) -> bool {
    let spins = |(_, name): &(_, &str)| Activity::of(Layer::Linux, name) == Activity::Spinning;
    let replaced = (map.extents().filter(spins))
        .map(|(addresses, _)| elf::loaded_at(kernel, addresses).map_or(0, replace_pauses));
    replaced.sum::<usize>() > 0
}

/// Returns how many instructions it replaced.
fn replace_pauses(code: &mut [u8]) -> usize {
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let pauses =
        instructions.filter(|it| it.mnemonic() == Mnemonic::Pause && it.len() == PAUSE.len());
    let offsets = pauses.map(|it| it.ip() as usize).collect_vec();
    for &offset in &offsets {
        code[offset..offset + PAUSE.len()].copy_from_slice(&TWO_BYTE_NOP);
    }
    offsets.len()
}

/// Skips the timing of the CPU against the PIT. A PV domain takes its frequency from Xen, and the
/// timing fails anyway, after 100,000 port reads that each trap. Only GCC's split of the function
/// is patched, because Linux itself patches the start of a whole function.
fn skip_calibration(kernel: &mut [u8], map: &Map) {
    if let Some(code) = code_of(kernel, map, "native_calibrate_cpu_early.part.0") {
        return_zero(code);
    }
}

/// Makes a function return at once, unless that would overwrite a call, a jump or a NOP. Linux may
/// patch those at boot, and it panics if one is not as it was built.
fn return_zero(code: &mut [u8]) {
    let may_be_patched = (Decoder::new(64, code, DecoderOptions::NONE).into_iter())
        .take_while(|it| it.ip() < RETURN_ZERO.len() as u64)
        .any(|it| {
            matches!(
                it.mnemonic(),
                Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Nop
            )
        });
    if let Some(start) = code.first_chunk_mut().filter(|_| !may_be_patched) {
        *start = RETURN_ZERO;
    }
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
    fn a_pause_is_replaced_but_not_the_same_bytes_in_an_operand() {
        let mut code = *b"\xb8\xf3\x90\0\0\xf3\x90\xc3";
        assert_eq!(replace_pauses(&mut code), 1);
        assert_eq!(code, *b"\xb8\xf3\x90\0\0\x66\x90\xc3");
    }

    #[test]
    fn a_return_overwrites_pushes_but_not_a_call_that_linux_patches() {
        let mut pushes = *b"\x41\x57\x55\x53";
        return_zero(&mut pushes);
        assert_eq!(pushes, *b"\x31\xc0\xc3\x53");
        let built = *b"\x55\x53\xff\x15\0\0\0\0";
        let mut call = built;
        return_zero(&mut call);
        assert_eq!(call, built);
    }

    #[test]
    fn the_constant_is_replaced_only_if_it_occurs_once() {
        let (load, lowered) = (b"\x52\xba\0\0\0\x08", b"\x52\xba\0\0\x80\0");
        let replaced = |mut code: Vec<u8>| (replace_constant(&mut code), code);
        assert_eq!(replaced(load.to_vec()), (true, lowered.to_vec()));
        assert_eq!(replaced(load.repeat(2)), (false, load.repeat(2)));
    }
}
