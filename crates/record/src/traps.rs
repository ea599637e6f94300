//! The table in which the debugger lists its traps, so that the probe can remove them if it dies.
//!
//! The first word is not 0 once a debugger has come. An entry follows for each trap.

pub const SYMBOL: &str = "rankscope_traps";
pub const MOST: usize = 1024;
/// `int3`
pub const INSTRUCTION: u8 = 0xcc;

pub const fn entry(address: u64, original: u8) -> u64 {
    address << 8 | original as u64
}

/// The byte that the trap at `address` has replaced, if the entry is that trap's.
pub fn original(entry: u64, address: u64) -> Option<u8> {
    (entry >> 8 == address).then_some(entry as u8)
}
