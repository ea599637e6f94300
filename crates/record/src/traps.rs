//! The table in which the debugger lists its traps, so that the probe can remove them if it dies.
//!
//! The first word is not 0 once a debugger has come. An entry follows for each trap.

pub use crate::arch::is_trap;

pub const SYMBOL: &str = "rankscope_traps";
/// Two words with the addresses of areas for copies of instructions, or 0.
pub const AREAS_SYMBOL: &str = "rankscope_areas";
pub const AREA: usize = 64 << 10;
pub const MOST: usize = 1024;
pub const INSTRUCTION: Bytes = crate::arch::TRAP;
pub const ENTRY_WORDS: usize = if LENGTH == 1 { 1 } else { 2 };
pub const LENGTH: usize = crate::arch::TRAP.len();

/// A trap, or what it has replaced.
pub type Bytes = [u8; LENGTH];

/// Those bytes, and then the address.
pub fn entry(address: u64, original: Bytes) -> [u8; 8 * ENTRY_WORDS] {
    let mut bytes = original.into_iter().chain(address.to_le_bytes());
    core::array::from_fn(|_| bytes.next().unwrap_or(0))
}

/// What the trap at `address` has replaced, if the entry is that trap's.
pub fn original(words: [u64; ENTRY_WORDS], address: u64) -> Option<Bytes> {
    let bytes = bytemuck::bytes_of(&words);
    bytes.first_chunk().copied().filter(|&original| entry(address, original) == *bytes)
}
