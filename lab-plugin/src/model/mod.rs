//! What QEMU does not emulate of a CPU: its TLB, and when it takes an exception or begins a string
//! instruction. Nothing here calls QEMU, so it is tested without it.

mod block;
mod cpu;
mod page_tables;
#[cfg(test)]
mod tests;
mod tlb;

#[cfg(any(qemu, clippy))]
pub use block::Instruction;
pub use block::{Block, Blocks};
pub use cpu::Cpu;
pub use page_tables::PageTableCode;
