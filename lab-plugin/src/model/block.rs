//! Holds the counters for each block of translated code and for each instruction in it.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashMap};

use crate::{CountKey, Layer, Operation};

pub const PAGE_SIZE: u64 = 4096;
const BLOCKS_PER_ALLOCATION: usize = 1 << 16;

/// The events that the CPU model counts per instruction. Their codes must be consecutive and in
/// order.
const OBSERVATIONS: [Operation; 8] = [
    Operation::StringStart,
    Operation::Exception,
    Operation::TlbMiss,
    Operation::NestedTlbMiss,
    Operation::TlbMissWithPcid,
    Operation::NestedTlbMissWithPcid,
    Operation::FlushOfOneAddress,
    Operation::FlushOfAllAddresses,
];

pub struct Instruction {
    pub address: u64,
    pub operation: Operation,
    observations: [Cell<u64>; OBSERVATIONS.len()],
}

impl Instruction {
    /// Counts one event at this instruction. `observation` must be in `OBSERVATIONS`.
    pub(super) fn count(&self, observation: Operation) {
        let counter = &self.observations[observation as usize - OBSERVATIONS[0] as usize];
        counter.set(counter.get() + 1);
    }
}

/// The counters of one QEMU translation block: a straight-line run of one or more instructions.
pub struct CodeBlock {
    pub(super) executions: Cell<u64>,
    // These fields are copies, so that the per-block callback need not load from `instructions`.
    pub(super) layer: Layer,
    pub(super) first_address: u64,
    pub(super) last_address: u64,
    pub(super) last_operation: Operation,
    pub instructions: Box<[Instruction]>,
}

/// All blocks translated so far. They are never freed, because translated code points to them.
#[derive(Default)]
pub struct CodeBlocks {
    in_order: Vec<&'static CodeBlock>,
    /// Space for future blocks. Allocating blocks contiguously avoids many cache misses on the
    /// host.
    unused: &'static [OnceCell<CodeBlock>],
    /// Finds an existing block by its code, so that a retranslated block keeps its counters.
    by_code: HashMap<Vec<(u64, Operation)>, &'static CodeBlock>,
    /// The MSR that each WRMSR is known to write, by address. QEMU may later start a block between
    /// the load of ECX and the WRMSR, and the MSR could not be identified from that block alone.
    msr_writes: HashMap<u64, Operation>,
}

impl CodeBlocks {
    /// Returns the block with these instruction addresses and bytes, or `None` if there are none.
    pub fn find_or_add(
        &mut self,
        addresses: &[u64],
        bytes: &[Vec<u8>],
    ) -> Option<&'static CodeBlock> {
        let code = addresses.iter().zip(Operation::decode_block(bytes));
        let code: Vec<_> = code
            .map(|(&address, operation)| self.counter_key(address, operation))
            .collect();
        if let Some(known) = self.by_code.get(&code) {
            return Some(known);
        }
        let (&(first_address, _), &(last_address, last_operation)) = (code.first()?, code.last()?);
        let instructions = code.iter().map(|&(address, operation)| Instruction {
            address,
            operation,
            observations: Default::default(),
        });
        if self.unused.is_empty() {
            self.unused =
                Vec::from_iter((0..BLOCKS_PER_ALLOCATION).map(|_| OnceCell::new())).leak();
        }
        let block = self.unused.split_off_first()?.get_or_init(|| CodeBlock {
            executions: Cell::new(0),
            layer: Layer::of(first_address),
            first_address,
            last_address,
            last_operation,
            instructions: instructions.collect(),
        });
        self.in_order.push(block);
        self.by_code.insert(code, block);
        Some(block)
    }

    /// Returns the address and operation under which an instruction is counted.
    fn counter_key(&mut self, address: u64, operation: Operation) -> (u64, Operation) {
        match operation {
            Operation::SpecCtrlWrite | Operation::Ibpb => {
                self.msr_writes.insert(address, operation);
                (address, operation)
            }
            Operation::MsrWrite => (
                address,
                *self.msr_writes.get(&address).unwrap_or(&operation),
            ),
            // User code is not profiled by address, so similar blocks in a page can share counters.
            _ if Layer::of(address) == Layer::User && operation.element_size().is_none() => {
                (address & !(PAGE_SIZE - 1), operation)
            }
            _ => (address, operation),
        }
    }

    /// Returns the value of every counter. New blocks only append to this list.
    pub fn read(&self) -> Vec<u64> {
        let mut values = Vec::new();
        for block in &self.in_order {
            values.push(block.executions.get());
            for instruction in &block.instructions {
                values.extend(instruction.observations.iter().map(Cell::get));
            }
        }
        values
    }

    /// Sums counter values by address and operation. `values` must be in the order of
    /// [`Self::read`].
    pub fn by_site(&self, values: &[u64]) -> BTreeMap<CountKey, u64> {
        let mut counts = BTreeMap::new();
        let mut values = values.iter().copied();
        for block in &self.in_order {
            let executions = values.next().unwrap_or(0);
            for instruction in &block.instructions {
                let observations = OBSERVATIONS.into_iter().zip(&mut values);
                let all = observations.chain([(instruction.operation, executions)]);
                for (operation, count) in all.filter(|&(_, count)| count > 0) {
                    let site = CountKey::new(instruction.address, operation);
                    *counts.entry(site).or_default() += count;
                }
            }
        }
        counts
    }
}
