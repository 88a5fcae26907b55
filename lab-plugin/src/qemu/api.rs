//! The few functions of QEMU's plugin API that are needed, behind one face for all its versions.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{mem, ptr, slice};

/// QEMU's own structures, which a plugin only hands back.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Block(*mut c_void);
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Instruction(*mut c_void);
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Scoreboard(usize);

/// `qemu_plugin_u64`.
#[repr(C)]
struct Entry {
    scoreboard: Scoreboard,
    offset: usize,
}

/// The start of `qemu_info_t`.
#[repr(C)]
pub struct Info {
    target: *const c_char,
    oldest_version: c_int,
    pub version: c_int,
}

pub type OnTranslation = extern "C" fn(u64, Block);
pub type OnExecution = extern "C" fn(c_uint, usize);

const INLINE_ADD_U64: c_uint = 0;
const CB_NO_REGS: c_uint = 0;
const LONGEST_INSTRUCTION: usize = 15;
/// Counters are made this many at a time, and never move.
const PAGE: usize = 4096;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

fn address_of(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: a null handle is RTLD_DEFAULT, and `name` ends in NUL.
    Some(unsafe { dlsym(ptr::null_mut(), name.as_ptr()) }).filter(|found| !found.is_null())
}

/// # Safety
/// `F` must be a pointer to a function of the type that QEMU gives `name`.
unsafe fn function<F>(name: &CStr) -> Result<F, String> {
    let found = address_of(name).ok_or(format!("this QEMU has no {}", name.to_string_lossy()))?;
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&found) })
}

pub fn has_scoreboards() -> bool {
    address_of(c"qemu_plugin_scoreboard_new").is_some()
}

/// `qemu_plugin_insn_data`, which has copied since version 3.
enum Data {
    Lends(extern "C" fn(Instruction) -> *const u8),
    Copies(extern "C" fn(Instruction, *mut u8, usize) -> usize),
}

pub struct Api {
    pub on_translation: extern "C" fn(u64, OnTranslation),
    on_execution: extern "C" fn(Instruction, OnExecution, c_uint, usize),
    length: extern "C" fn(Block) -> usize,
    instruction: extern "C" fn(Block, usize) -> Instruction,
    pub address: extern "C" fn(Instruction) -> u64,
    size: extern "C" fn(Instruction) -> usize,
    data: Data,
}

impl Api {
    pub fn find(version: c_int) -> Result<Self, String> {
        // SAFETY: each field has the type that qemu-plugin.h declares in that version.
        unsafe {
            Ok(Self {
                on_translation: function(c"qemu_plugin_register_vcpu_tb_trans_cb")?,
                on_execution: function(c"qemu_plugin_register_vcpu_insn_exec_cb")?,
                length: function(c"qemu_plugin_tb_n_insns")?,
                instruction: function(c"qemu_plugin_tb_get_insn")?,
                address: function(c"qemu_plugin_insn_vaddr")?,
                size: function(c"qemu_plugin_insn_size")?,
                data: match version {
                    ..3 => Data::Lends(function(c"qemu_plugin_insn_data")?),
                    _ => Data::Copies(function(c"qemu_plugin_insn_data")?),
                },
            })
        }
    }

    pub fn instructions(&self, block: Block) -> impl Iterator<Item = Instruction> {
        (0..(self.length)(block)).map(move |index| (self.instruction)(block, index))
    }

    pub fn with_bytes<T>(&self, instruction: Instruction, read: impl FnOnce(&[u8]) -> T) -> T {
        let size = (self.size)(instruction).min(LONGEST_INSTRUCTION);
        match self.data {
            // SAFETY: QEMU keeps that many bytes there until the translation is over.
            Data::Lends(data) => read(unsafe { slice::from_raw_parts(data(instruction), size) }),
            Data::Copies(data) => {
                let mut bytes = [0; LONGEST_INSTRUCTION];
                let copied = data(instruction, bytes.as_mut_ptr(), size);
                read(&bytes[..copied.min(size)])
            }
        }
    }

    pub fn call_at(&self, instruction: Instruction, callback: OnExecution, argument: usize) {
        (self.on_execution)(instruction, callback, CB_NO_REGS, argument);
    }
}

/// Numbered counters that translated code raises with no callback.
///
/// The instruction clock runs every emulated CPU on one thread, so no count is ever torn.
pub struct Counters(Storage);

enum Storage {
    /// Our own memory, shared by all CPUs.
    Plain {
        add: extern "C" fn(Block, c_uint, *mut u64, u64),
        pages: Vec<usize>,
    },
    /// QEMU's memory, with a copy for each CPU.
    Scoreboards {
        add: extern "C" fn(Block, c_uint, Entry, u64),
        make: extern "C" fn(usize) -> Scoreboard,
        find: extern "C" fn(Scoreboard, c_uint) -> *const u64,
        cpus: extern "C" fn() -> c_int,
        pages: Vec<Scoreboard>,
    },
}

impl Counters {
    pub fn find() -> Result<Self, String> {
        // SAFETY: each field has the type that qemu-plugin.h declares.
        unsafe {
            Ok(Self(match has_scoreboards() {
                false => Storage::Plain {
                    add: function(c"qemu_plugin_register_vcpu_tb_exec_inline")?,
                    pages: Vec::new(),
                },
                true => Storage::Scoreboards {
                    add: function(c"qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu")?,
                    make: function(c"qemu_plugin_scoreboard_new")?,
                    find: function(c"qemu_plugin_scoreboard_find")?,
                    cpus: function(c"qemu_plugin_num_vcpus")?,
                    pages: Vec::new(),
                },
            }))
        }
    }

    /// Has every execution of `block` add one to `counter`.
    pub fn attach(&mut self, block: Block, counter: usize) {
        let (page, offset) = (counter / PAGE, counter % PAGE * size_of::<u64>());
        match &mut self.0 {
            Storage::Plain { add, pages } => {
                let fresh = || vec![0_u64; PAGE].leak().as_mut_ptr() as usize;
                pages.resize_with(pages.len().max(page + 1), fresh);
                add(block, INLINE_ADD_U64, (pages[page] + offset) as *mut u64, 1);
            }
            Storage::Scoreboards {
                add, make, pages, ..
            } => {
                pages.resize_with(pages.len().max(page + 1), || make(size_of::<[u64; PAGE]>()));
                let scoreboard = pages[page];
                add(block, INLINE_ADD_U64, Entry { scoreboard, offset }, 1);
            }
        }
    }

    pub fn read(&self) -> Vec<u64> {
        let mut sums = Vec::new();
        let mut add_page = |copies: &mut dyn Iterator<Item = *const u64>| {
            let start = sums.len();
            sums.resize(start + PAGE, 0);
            for copy in copies {
                // SAFETY: each copy holds a page of counters, and no CPU runs during a callback.
                let counts = unsafe { slice::from_raw_parts(copy, PAGE) };
                (sums[start..].iter_mut().zip(counts)).for_each(|(sum, count)| *sum += count);
            }
        };
        match &self.0 {
            Storage::Plain { pages, .. } => {
                for &page in pages {
                    add_page(&mut [page as *const u64].into_iter());
                }
            }
            Storage::Scoreboards {
                find, cpus, pages, ..
            } => {
                for &page in pages {
                    add_page(&mut (0..cpus() as c_uint).map(|cpu| find(page, cpu)));
                }
            }
        }
        sums
    }
}
