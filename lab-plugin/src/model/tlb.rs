//! Models a set-associative second-level TLB. An access that misses it costs a page walk.

/// Broadwell and Skylake have 1,536 entries. The size matters little, since flushes cause most misses.
const SETS: usize = 256;
const WAYS: usize = 6;

/// A virtual page to look up in the TLB.
#[derive(Clone, Copy)]
pub struct TlbPage {
    /// The virtual address divided by the page size.
    pub number: u64,
    /// A global entry matches under every PCID, and survives a write of CR3.
    pub is_global: bool,
    pub pcid: u8,
}

#[derive(Clone, Copy, Default)]
struct TlbEntry {
    key: u64,
    /// The entry is valid while this equals the TLB's `local_generation` or `global_generation`.
    generation: u64,
}

pub struct Tlb {
    /// The most recently used entry of a set comes first.
    sets: Box<[[TlbEntry; WAYS]; SETS]>,
    /// A flush only advances a generation. Local generations are even, and global ones are odd.
    local_generation: u64,
    global_generation: u64,
}

impl Tlb {
    pub fn new() -> Self {
        Self {
            sets: Box::new([[TlbEntry::default(); WAYS]; SETS]),
            local_generation: 2,
            global_generation: 1,
        }
    }

    /// Looks up the page, and inserts it if it is absent. Returns true on a miss.
    pub fn misses(&mut self, page: TlbPage) -> bool {
        let (local, global) = (self.local_generation, self.global_generation);
        let (key, generation) = match page.is_global {
            true => (page.number << 8, global),
            false => (page.number << 8 | u64::from(page.pcid), local),
        };
        let set = &mut self.sets[page.number as usize % SETS];
        let hit = set
            .iter()
            .position(|entry| entry.key == key && entry.generation == generation);
        let is_flushed = |entry: &TlbEntry| entry.generation != local && entry.generation != global;
        let way = hit.or_else(|| set.iter().position(is_flushed));
        set.copy_within(..way.unwrap_or(WAYS - 1), 1);
        set[0] = TlbEntry { key, generation };
        hit.is_none()
    }

    pub fn flush_local(&mut self) {
        self.local_generation += 2;
    }

    pub fn flush_all(&mut self) {
        self.flush_local();
        self.global_generation += 2;
    }
}
