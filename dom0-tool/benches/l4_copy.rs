//! Times XPTI's copy of the top page table in user mode, with the tables at each level of the cache.
//! The high price of a string instruction's bytes comes from here.

use std::arch::asm;
use std::arch::x86_64::{_mm_clflush, _mm_lfence, _mm_mfence, _rdtsc};
use std::hint::black_box;
use std::ops::Range;

const SAMPLES: usize = 2001;
/// The slots that `restore_all_guest` copies: all but Xen's sixteen.
const GUEST_SLOTS: [Range<usize>; 2] = [0..256, 272..512];
const CACHE_LINE: usize = 64;

#[repr(align(4096))]
struct Table([u64; 512]);

struct Tables(Table, Table);

impl Tables {
    fn copy(&mut self) {
        for slots in GUEST_SLOTS {
            let (from, to) = (&self.0.0[slots.clone()], &mut self.1.0[slots]);
            // SAFETY: both slices have that many elements.
            unsafe {
                asm!("rep movsq", inout("rsi") from.as_ptr() => _, inout("rdi") to.as_mut_ptr() => _, inout("rcx") from.len() => _);
            }
        }
    }

    fn flush(&self) {
        for slot in self.0.0.iter().chain(&self.1.0).step_by(CACHE_LINE / 8) {
            // SAFETY: the address is that of a live slot.
            unsafe { _mm_clflush(std::ptr::from_ref(slot).cast()) };
        }
    }
}

/// The median TSC ticks of `timed`, each time after `prepare`.
fn ticks<T>(state: &mut T, prepare: impl Fn(&mut T), timed: impl Fn(&mut T)) -> f64 {
    // SAFETY: fences and RDTSC touch no memory.
    let now = || unsafe {
        _mm_mfence();
        _mm_lfence();
        let ticks = _rdtsc();
        _mm_lfence();
        ticks
    };
    let sample = |_| {
        prepare(state);
        let start = now();
        timed(state);
        now() - start
    };
    let mut samples: Vec<u64> = (0..SAMPLES).map(sample).collect();
    samples.sort_unstable();
    samples[SAMPLES / 2] as f64
}

/// Each of these additions waits for the last, and so takes one cycle.
fn add_in_a_chain(count: u64) {
    // SAFETY: it changes only the two registers and the flags.
    unsafe {
        asm!("2: add {0}, {0}", "dec {1}", "jnz 2b", inout(reg) 1_u64 => _, inout(reg) count => _);
    }
}

fn main() {
    const CHAIN: u64 = 100_000;
    let overhead = ticks(&mut (), |()| {}, |()| {});
    let cycles_per_tick = CHAIN as f64 / ticks(&mut (), |()| {}, |()| add_in_a_chain(CHAIN));
    let other_data = vec![1_u8; 4 << 20];
    let read_other_data = |bytes: usize| {
        for byte in other_data[..bytes].iter().step_by(CACHE_LINE) {
            black_box(*byte);
        }
    };
    let mut tables = Tables(Table([1; 512]), Table([2; 512]));
    let mut report = |state: &str, prepare: &dyn Fn(&mut Tables)| {
        let cycles = (ticks(&mut tables, prepare, Tables::copy) - overhead) * cycles_per_tick;
        println!("{state:32} {cycles:6.0} cycles");
    };
    report("After nothing else", &|_| {});
    report("After reading 128 KiB", &|_| read_other_data(128 << 10));
    report("After reading 4 MiB", &|_| read_other_data(4 << 20));
    report("Flushed from every cache", &|tables| tables.flush());
}
