//! Parses, transforms and encodes traces for tests, without using any of the product's code.

pub const IDLE: u32 = 32767;
pub const RUNNING: u32 = 0;

#[derive(Clone, Debug)]
pub struct Record {
    pub id: u32,
    pub tsc: Option<u64>,
    pub words: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Window {
    pub pcpu: u32,
    pub records: Vec<Record>,
}

impl Record {
    /// The old and new states, if this is a runstate change.
    pub fn states(&self) -> Option<(u32, u32)> {
        (self.id & !0x330 == 0x21001).then_some((self.id >> 8 & 3, self.id >> 4 & 3))
    }

    /// Whether Xen writes this record under `mask`.
    pub fn passes(&self, mask: u32) -> bool {
        let meets = |bits: u32| self.id & mask & bits != 0;
        self.id >> 16 == 1 || (meets(0xfff_0000) && meets(0xf000))
    }

    /// Replaces each (domain, vCPU) that a scheduler record names.
    pub fn rename(&mut self, rename: impl Fn(u32, u32) -> (u32, u32)) {
        let pairs = match self.id {
            0x2800a => 2,
            0x28003..=0x28011 => 1,
            _ => 0,
        };
        for pair in self.words.chunks_mut(2).take(pairs) {
            (pair[0], pair[1]) = rename(pair[0], pair[1]);
        }
        if self.id >> 12 == 0x21 {
            let (domain, vcpu) = rename(self.words[0] >> 16, self.words[0] & 0xffff);
            self.words[0] = domain << 16 | vcpu;
        }
    }

    fn encode(&self) -> impl Iterator<Item = u32> {
        let header =
            self.id | (self.words.len() as u32) << 28 | u32::from(self.tsc.is_some()) << 31;
        let tsc = self
            .tsc
            .into_iter()
            .flat_map(|tsc| [tsc as u32, (tsc >> 32) as u32]);
        [header]
            .into_iter()
            .chain(tsc)
            .chain(self.words.iter().copied())
    }
}

pub fn encode(windows: &[Window]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for window in windows {
        let body: Vec<_> = window.records.iter().flat_map(Record::encode).collect();
        for word in [0x2001_f003, window.pcpu, body.len() as u32 * 4]
            .iter()
            .chain(&body)
        {
            bytes.extend_from_slice(&word.to_le_bytes());
        }
    }
    bytes
}

pub fn parse(bytes: &[u8]) -> Vec<Window> {
    let words: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect();
    let (mut rest, mut windows) = (&words[..], Vec::new());
    while let [0x2001_f003, pcpu, length, after @ ..] = rest {
        let mut body;
        (body, rest) = after.split_at(*length as usize / 4);
        let mut records = Vec::new();
        while let [header, after @ ..] = body {
            let (tsc, after) = after.split_at(*header as usize >> 31 << 1);
            let words;
            (words, body) = after.split_at(*header as usize >> 28 & 7);
            records.push(Record {
                id: header & 0xfff_ffff,
                tsc: tsc
                    .first()
                    .map(|low| u64::from(*low) | u64::from(tsc[1]) << 32),
                words: words.to_vec(),
            });
        }
        windows.push(Window {
            pcpu: *pcpu,
            records,
        });
    }
    assert!(rest.is_empty(), "not a whole trace");
    windows
}

/// Returns the trace that Xen would have written with a narrower mask.
pub fn masked(windows: &[Window], mask: u32) -> Vec<Window> {
    let mut windows = windows.to_vec();
    for window in &mut windows {
        window.records.retain(|record| record.passes(mask));
    }
    windows.retain(|window| !window.records.is_empty());
    windows
}

/// Combines copies of a two-pCPU trace into the trace of one larger host. Each copy gets separate
/// pCPUs and a separate guest, and starts `stagger` cycles after the previous copy.
pub fn side_by_side(windows: &[Window], copies: u32, stagger: u64) -> Vec<Window> {
    let mut wide = Vec::new();
    for round in windows.chunk_by(|one, next| one.pcpu < next.pcpu) {
        for copy in 0..copies {
            wide.extend(round.iter().cloned().map(|mut window| {
                window.pcpu += 2 * copy;
                for record in &mut window.records {
                    record.tsc = record.tsc.map(|tsc| tsc + stagger * u64::from(copy));
                    record.rename(|domain, vcpu| match domain {
                        0 | IDLE => (domain, vcpu + 2 * copy),
                        _ => (domain + copy, vcpu),
                    });
                }
                window
            }));
        }
    }
    wide
}
