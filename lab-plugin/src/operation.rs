//! Tells, from its bytes, an instruction that costs hardware far more or less than most.

/// The numbers are stored in recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Operation {
    Ordinary = 0,
    Cr3Write = 1,
    Cr4Write = 2,
    /// INVLPG, INVLPGA or INVPCID.
    Invlpg = 3,
    MsrWrite = 4,
    Verw = 5,
    /// LFENCE, MFENCE or SFENCE.
    Fence = 6,
    /// SYSCALL, SYSENTER or `int $0x80`. From a PV guest's kernel, that is a hypercall.
    Syscall = 7,
    /// VMCALL or VMMCALL.
    Vmcall = 8,
    /// A string instruction with REP. QEMU executes it once for each element.
    StringStep = 9,
}

const REX_R: u8 = 4;

impl Operation {
    pub const ALL: [Self; 10] = [
        Self::Ordinary,
        Self::Cr3Write,
        Self::Cr4Write,
        Self::Invlpg,
        Self::MsrWrite,
        Self::Verw,
        Self::Fence,
        Self::Syscall,
        Self::Vmcall,
        Self::StringStep,
    ];

    /// `instruction` is one whole instruction.
    pub fn decode(instruction: &[u8]) -> Self {
        let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
        let (prefixes, rest) =
            instruction.split_at(instruction.iter().take_while(is_prefix).count());
        let repeats = prefixes.iter().any(|byte| matches!(byte, 0xf2 | 0xf3));
        let high_register = matches!(prefixes.last(), Some(rex @ 0x40..=0x4f) if rex & REX_R != 0);
        // The fields of a ModRM byte.
        let reg = |modrm: u8| (modrm >> 3) & 7;
        let in_memory = |modrm: u8| modrm < 0xc0;
        match *rest {
            [0x0f, 0x22, modrm] if reg(modrm) == 3 && !high_register => Self::Cr3Write,
            [0x0f, 0x22, modrm] if reg(modrm) == 4 && !high_register => Self::Cr4Write,
            [0x0f, 0x01, modrm, ..] if reg(modrm) == 7 && in_memory(modrm) => Self::Invlpg,
            [0x0f, 0x01, 0xdf] | [0x0f, 0x38, 0x82, ..] => Self::Invlpg,
            [0x0f, 0x30] => Self::MsrWrite,
            [0x0f, 0x00, modrm, ..] if reg(modrm) == 5 => Self::Verw,
            [0x0f, 0xae, 0xe8..=0xff] if prefixes.is_empty() => Self::Fence,
            [0x0f, 0x05 | 0x34] | [0xcd, 0x80] => Self::Syscall,
            [0x0f, 0x01, 0xc1 | 0xd9] => Self::Vmcall,
            [0x6c..=0x6f | 0xa4..=0xa7 | 0xaa..=0xaf] if repeats => Self::StringStep,
            _ => Self::Ordinary,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::{self, *};

    #[test]
    fn instructions_are_told_from_their_neighbours_in_the_opcode_map() {
        let cases: [(&str, &[u8], Operation); 24] = [
            ("mov %rax,%cr3", b"\x0f\x22\xd8", Cr3Write),
            ("mov %r9,%cr3", b"\x41\x0f\x22\xd9", Cr3Write),
            ("mov %cr3,%rax", b"\x0f\x20\xd8", Ordinary),
            ("mov %rdi,%cr4", b"\x0f\x22\xe7", Cr4Write),
            ("mov %rax,%cr0", b"\x0f\x22\xc0", Ordinary),
            ("invlpg (%rdi)", b"\x0f\x01\x3f", Invlpg),
            ("invpcid (%rcx),%rax", b"\x66\x0f\x38\x82\x01", Invlpg),
            ("swapgs", b"\x0f\x01\xf8", Ordinary),
            ("rdtscp", b"\x0f\x01\xf9", Ordinary),
            ("wrmsr", b"\x0f\x30", MsrWrite),
            ("rdmsr", b"\x0f\x32", Ordinary),
            ("verw 8(%rsp)", b"\x0f\x00\x6c\x24\x08", Verw),
            ("verr (%rax)", b"\x0f\x00\x20", Ordinary),
            ("lfence", b"\x0f\xae\xe8", Fence),
            ("sfence", b"\x0f\xae\xf8", Fence),
            ("incsspq %rax", b"\xf3\x48\x0f\xae\xe8", Ordinary),
            ("clflush (%rax)", b"\x0f\xae\x38", Ordinary),
            ("syscall", b"\x0f\x05", Syscall),
            ("int $0x80", b"\xcd\x80", Syscall),
            ("vmmcall", b"\x0f\x01\xd9", Vmcall),
            ("rep movsq", b"\xf3\x48\xa5", StringStep),
            ("movsq", b"\x48\xa5", Ordinary),
            ("pause", b"\xf3\x90", Ordinary),
            ("dec %eax, in 32-bit code", b"\x48", Ordinary),
        ];
        for (name, bytes, operation) in cases {
            assert_eq!(Operation::decode(bytes), operation, "{name}");
        }
    }
}
