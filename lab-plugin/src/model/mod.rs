//! Models the parts of a CPU that QEMU does not expose: TLB misses, exception delivery and the
//! start of a string instruction. This module never calls QEMU, so it can be tested without it.

mod block;
mod cpu;
mod page_tables;
#[cfg(test)]
mod tests;
mod tlb;

#[cfg(any(qemu, clippy))]
pub use block::Instruction;
pub use block::{CodeBlock, CodeBlocks};
pub use cpu::Cpu;
pub use page_tables::PageTableCode;
