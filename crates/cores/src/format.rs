//! The layout of the kernel's structures in a core, shared by the reader and the writer.

/// `elf_prstatus`: one thread's signal and registers.
pub mod status {
    pub const SIZE: usize = HAS_FLOATS + 8;
    pub const SIGNAL: usize = 12;
    pub const TID: usize = 32;
    pub const REGISTERS: usize = 112;
    pub const HAS_FLOATS: usize = REGISTERS + 8 * crate::arch::STATUS_WORDS;
}

/// `elf_prpsinfo`: the process.
pub mod process {
    pub const SIZE: usize = 136;
    pub const PID: usize = 24;
    pub const NAME: std::ops::Range<usize> = 40..56;
    pub const ARGUMENTS: std::ops::Range<usize> = 56..136;
}

/// Keys of the auxiliary vector.
pub mod auxiliary {
    pub const PROGRAM_HEADERS: u64 = 3;
    pub const PAGE_SIZE: u64 = 6;
    pub const RANDOM_BYTES: u64 = 25;
    pub const PROGRAM_NAME: u64 = 31;
    pub const VDSO: u64 = 33;
}

pub fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn int(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|chunk| u64::from_le_bytes(*chunk))
}

pub fn word_array<const COUNT: usize>(bytes: &[u8], at: usize) -> Option<[u64; COUNT]> {
    words(bytes.get(at..)?).take(COUNT).collect::<Vec<_>>().try_into().ok()
}

/// The start of a `siginfo_t`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignalInfo {
    pub number: i32,
    pub code: i32,
    /// The address of a fault, or in its low half the sender of a signal.
    pub detail: u64,
}

impl SignalInfo {
    const SIZE: usize = 128;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self { number: int(bytes, 0)?, code: int(bytes, 8)?, detail: word(bytes, 16)? })
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..4].copy_from_slice(&self.number.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.code.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.detail.to_le_bytes());
        bytes
    }

    /// The process that sent it, if one did: by `kill`, `sigqueue` or `tgkill`.
    pub fn sender(self) -> Option<i32> {
        matches!(self.code, 0 | -1 | -6).then_some(self.detail as i32)
    }
}
