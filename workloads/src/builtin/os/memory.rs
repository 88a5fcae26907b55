//! Bandwidth tests that read, write and copy memory. They make no system calls, so they serve as
//! controls.

use std::hint::black_box;
use std::io;

use super::TestInput;

/// The default buffer size, which is larger than most caches.
pub const LARGE_BYTES: usize = 16 << 20;

pub fn filled(bytes: usize) -> Vec<u64> {
    vec![1; bytes / size_of::<u64>()]
}

pub fn sum(words: &[u64]) {
    black_box(
        black_box(words)
            .iter()
            .fold(0, |sum: u64, &word| sum.wrapping_add(word)),
    );
}

fn bandwidth(input: &TestInput, pass: impl Fn(&[u64], &mut [u64])) -> io::Result<f64> {
    let bytes = input.bytes_or(LARGE_BYTES);
    let (from, mut to) = (filled(bytes), filled(bytes));
    let time = input.time(|| {
        pass(black_box(&from), black_box(&mut to));
        Ok(())
    })?;
    Ok(bytes as f64 / time)
}

/// The write is volatile, so that the compiler cannot replace the loop with `memcpy` or `memset`.
fn store(place: &mut u64, word: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { std::ptr::write_volatile(place, word) };
}

pub fn copy_libc(input: &TestInput) -> io::Result<f64> {
    bandwidth(input, |from, to| to.copy_from_slice(from))
}

pub fn copy_loop(input: &TestInput) -> io::Result<f64> {
    bandwidth(input, |from, to| {
        to.iter_mut()
            .zip(from)
            .for_each(|(place, &word)| store(place, word))
    })
}

pub fn read(input: &TestInput) -> io::Result<f64> {
    bandwidth(input, |from, _| sum(from))
}

pub fn write(input: &TestInput) -> io::Result<f64> {
    bandwidth(input, |_, to| {
        to.iter_mut().for_each(|place| store(place, 2))
    })
}
