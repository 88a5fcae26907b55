//! The counters of translated code.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashMap};

use crate::{Layer, Operation, Site};

pub const PAGE_SIZE: u64 = 4096;
const BLOCKS_AT_A_TIME: usize = 1 << 16;

/// What the model can count at an instruction, in the order of their codes.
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
    /// `observation` is an operation that is no instruction.
    pub(super) fn count(&self, observation: Operation) {
        let counter = &self.observations[observation as usize - OBSERVATIONS[0] as usize];
        counter.set(counter.get() + 1);
    }
}

/// A straight run of one or more instructions, which QEMU translates as one.
pub struct Block {
    pub(super) executions: Cell<u64>,
    // What every execution reads is copied here, so that it touches no `Instruction`.
    pub(super) layer: Layer,
    pub(super) first_address: u64,
    pub(super) last_address: u64,
    pub(super) last_operation: Operation,
    pub instructions: Box<[Instruction]>,
}

/// Every block that has been translated. Translated code points to them, so they are never freed.
#[derive(Default)]
pub struct Blocks {
    in_order: Vec<&'static Block>,
    /// Room for the next blocks. Keeping them side by side spares the host many cache misses.
    unused: &'static [OnceCell<Block>],
    /// A block that is translated again keeps its counters.
    by_code: HashMap<Vec<(u64, Operation)>, &'static Block>,
    /// What each WRMSR was found to write. QEMU may later begin a block just before one, where the
    /// load of ECX cannot be seen.
    msr_writes: HashMap<u64, Operation>,
}

impl Blocks {
    /// From each instruction's address and bytes. Nothing, for no instructions.
    pub fn find_or_add(&mut self, addresses: &[u64], bytes: &[Vec<u8>]) -> Option<&'static Block> {
        let code = addresses.iter().zip(Operation::decode_block(bytes));
        let code: Vec<_> = code
            .map(|(&address, operation)| self.identify(address, operation))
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
            self.unused = Vec::from_iter((0..BLOCKS_AT_A_TIME).map(|_| OnceCell::new())).leak();
        }
        let block = self.unused.split_off_first()?.get_or_init(|| Block {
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

    fn identify(&mut self, address: u64, operation: Operation) -> (u64, Operation) {
        match operation {
            Operation::SpecCtrlWrite | Operation::Ibpb => {
                self.msr_writes.insert(address, operation);
                (address, operation)
            }
            Operation::MsrWrite => (
                address,
                *self.msr_writes.get(&address).unwrap_or(&operation),
            ),
            // User code is counted as a whole, so blocks of one page and shape can share counters.
            _ if Layer::of(address) == Layer::User && operation.element_size().is_none() => {
                (address & !(PAGE_SIZE - 1), operation)
            }
            _ => (address, operation),
        }
    }

    /// The value of every counter. Those of later blocks come later.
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

    /// Sums values that are laid out as [`Self::read`] gives them.
    pub fn by_site(&self, values: &[u64]) -> BTreeMap<Site, u64> {
        let mut counts = BTreeMap::new();
        let mut values = values.iter().copied();
        for block in &self.in_order {
            let executions = values.next().unwrap_or(0);
            for instruction in &block.instructions {
                let observations = OBSERVATIONS.into_iter().zip(&mut values);
                let all = observations.chain([(instruction.operation, executions)]);
                for (operation, count) in all.filter(|&(_, count)| count > 0) {
                    let site = Site::new(instruction.address, operation);
                    *counts.entry(site).or_default() += count;
                }
            }
        }
        counts
    }
}
